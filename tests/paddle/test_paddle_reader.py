"""Paddle's file layouts, and files that are cut or damaged."""

import contextlib
import shutil

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support.paddle import converted

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.paddle import is_paddle_model, paddle_files
from pytest_model_matrix.models.paddle.reader import read_program

PROPERTY = settings(max_examples=60, deadline=None, database=None)


@pytest.fixture(scope="module")
def originals(paddle_models):
    return {
        name: (paddle_models / "resnet_channelwise" / name).read_bytes() for name in ("__model__", "params")
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


def write(folder, files):
    for name, contents in files.items():
        (folder / name).write_bytes(contents)


@pytest.mark.parametrize(
    ("program", "params"),
    [("__model__", "__params__"), ("model", "params"), ("net.v2.pdmodel", "net.v2.pdiparams")],
)
def test_each_layout_gives_the_same_model_by_its_folder_or_its_file(
    paddle_models, originals, tmp_path, program, params
):
    write(tmp_path, {program: originals["__model__"], params: originals["params"], f"._{program}": b"junk"})
    expected = converted(paddle_models / "resnet_channelwise", tmp_path).read_bytes()
    for path in (tmp_path, tmp_path / program):
        assert is_paddle_model(str(path))
        assert converted(path, tmp_path).read_bytes() == expected


def test_other_folders_and_files_are_left_alone(tmp_path):
    write(tmp_path, {"model": b"", "config.json": b"{}"})
    assert not any(is_paddle_model(str(it)) for it in (tmp_path, tmp_path / "model", tmp_path / "absent"))


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.pdmodel": b"", "b.pdmodel": b""}, "several Paddle models, a.pdmodel and b.pdmodel"),
        ({"a.json": b"{}", "a.pdiparams": b""}, "Paddle 3's JSON format"),
        ({"a.pdmodel": b"version https://git-lfs.github.com/spec/v1"}, "Git LFS pointer"),
        ({"a.pdmodel": b""}, "it is empty"),
    ],
)
def test_a_folder_that_cannot_be_read_says_why(tmp_path, files, words):
    write(tmp_path, files)
    with pytest.raises(SetupError, match=words):
        converted(tmp_path, tmp_path)


def test_a_missing_tensor_and_another_models_weights_are_named(paddle_models, originals, tmp_path):
    model = shutil.copytree(paddle_models / "resnet_fp32", tmp_path / "model")
    (model / "fc_0.w_0").unlink()
    with pytest.raises(SetupError, match=r"fc_0\.w_0: No such file"):
        converted(model, tmp_path)
    write(model, {"params": originals["params"]})
    with pytest.raises(SetupError, match="another model's"):
        converted(model, tmp_path)


@seed(1)
@PROPERTY
@given(name=st.sampled_from(["__model__", "params"]), place=st.floats(0, 0.99))
def test_a_cut_file_is_an_error_that_names_it(originals, folder, name, place):
    write(folder, originals | {name: originals[name][: int(place * len(originals[name]))]})
    with pytest.raises(SetupError, match=name):
        converted(folder, folder)


@seed(2)
@PROPERTY
@given(extra=st.binary(min_size=1))
def test_bytes_after_the_last_tensor_are_an_error(originals, folder, extra):
    write(folder, originals | {"params": originals["params"] + extra})
    with pytest.raises(SetupError, match="after its last tensor"):
        read_program(paddle_files(str(folder)))


@seed(3)
@PROPERTY
@given(
    name=st.sampled_from(["__model__", "params"]),
    places=st.randoms(use_true_random=True),
    count=st.integers(1, 3),
)
def test_changed_bytes_give_a_model_or_an_error_and_never_a_traceback(originals, folder, name, places, count):
    contents = bytearray(originals[name])
    for _ in range(count):
        contents[places.randrange(len(contents))] = places.randrange(256)
    write(folder, originals | {name: contents})
    with contextlib.suppress(SetupError):
        assert converted(folder, folder).stat().st_size
