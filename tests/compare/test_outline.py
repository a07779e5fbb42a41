import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import models

from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model, load_outline
from pytest_model_matrix.models.proof import open_and_prove
from pytest_model_matrix.models.sessions import open_file, taking_turns

TAKING_TURNS = taking_turns(RuntimeKeys())
FEED = {"x": np.random.default_rng(0).integers(0, 600, 8)}


@pytest.fixture
def file(tmp_path):
    graph = "g (float[n, 300] x) => (float[n, 300] y) { p = MatMul(x, large)  y = Add(p, small) }"
    weights = {"large": np.ones((300, 300), np.float32), "small": np.ones(300, np.float32)}
    return models.save_text_model(tmp_path / "model.onnx", graph, **weights)


def test_an_outline_is_the_model_without_its_large_values(file):
    whole = load_model(file)
    next(it for it in whole.graph.initializer if it.name == "large").ClearField("raw_data")
    assert load_outline(file) == whole


@pytest.mark.parametrize(
    "damage",
    [lambda it: it[:-5000], lambda it: bytes(len(it)), lambda it: b"\xff" * len(it), lambda it: b"<p>" + it],
)
def test_a_damaged_file_is_refused(file, damage):
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(SetupError, match="is not an ONNX model"):
        load_outline(file)


@pytest.fixture
def large(tmp_path):
    """Of its weights, a lookup's and a product's may be mapped, and Einsum's may not."""
    layers = 'a = Gather(table, x)  b = MatMul(a, w)  c = Einsum<equation="ij,jk->">(b, v)  y = Add(b, c)'
    random = np.random.default_rng(0)
    weights = {name: random.normal(size=(600, 600)).astype(np.float32) for name in ("table", "w", "v")}
    graph = f"g (int64[n] x) => (float[n, 600] y) {{ {layers} }}"
    return models.save_text_model(tmp_path / "large.onnx", graph, **weights)


def behind_a_link(source, path):
    path.symlink_to(source)
    return path


def behind_a_link_to_a_name_in_latin_1(source, path):
    if sys.platform != "linux":
        pytest.skip("other file systems refuse the name")
    return behind_a_link(source.rename(source.with_name("caf\udce9.onnx")), path)


@pytest.mark.parametrize(
    "form",
    [
        lambda source, _: source,
        behind_a_link,
        behind_a_link_to_a_name_in_latin_1,
        models.quantize_dynamic,
        lambda source, path: models.quantize_static(source, path, FEED),
        models.with_external_weights,
    ],
)
def test_mapped_weights_give_the_same_bits_and_the_same_proof(large, tmp_path, form):
    (tmp_path / "other").mkdir()
    model = form(large, tmp_path / "other/form.onnx")
    session, proof = open_and_prove(model, TAKING_TURNS, 1, tmp_path)
    assert np.array_equal(session.run(FEED)["y"], models.plain_outputs(model, FEED))
    assert proof == open_and_prove(model, RuntimeKeys(), 1, tmp_path)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("runtime", "is_mapped"), [(TAKING_TURNS, True), (RuntimeKeys(), False)])
def test_only_sessions_that_take_turns_map_their_weights(large, runtime, is_mapped):
    session = open_file(large, runtime, 1)
    assert (str(large) in Path("/proc/self/maps").read_text()) == is_mapped
    assert session.name == "large.onnx"


@pytest.mark.skipif(sys.platform == "win32", reason="a mapped file cannot be replaced there")
def test_a_mapped_model_may_be_replaced_but_not_rewritten(large, tmp_path):
    replaced = open_file(large, TAKING_TURNS, 1)
    expected = replaced.run(FEED)["y"]
    Path(shutil.copy(large, tmp_path / "new")).replace(large)
    os.utime(large, (0, 0))
    rewritten = open_file(large, TAKING_TURNS, 1)
    with large.open("r+b") as file:
        file.seek(10_000)
        file.write(bytes(1_000_000))

    assert np.array_equal(replaced.run(FEED)["y"], expected)
    with pytest.raises(SetupError, match="changed while the test ran"):
        rewritten.run(FEED)


@pytest.mark.parametrize("change", [lambda it: it[:-4], lambda it: it + bytes(4)])
def test_a_weight_of_the_wrong_size_is_refused_as_it_is_in_the_file(large, tmp_path, change):
    model = load_model(large)
    model.graph.initializer[0].raw_data = change(model.graph.initializer[0].raw_data)
    large.write_bytes(model.SerializeToString())
    messages = []
    for runtime in (TAKING_TURNS, RuntimeKeys()):
        with pytest.raises(Failure, match="cannot load large") as caught:
            open_file(large, runtime, 1)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
