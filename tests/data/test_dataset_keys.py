"""The keys that fit a dataset to a model, whatever its format."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support.datasets import VOCABULARY, model_input, read_all, write, write_vocabulary

from pytest_model_matrix.datasets import dataset_digest, open_dataset
from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.keys import Fill
from pytest_model_matrix.datasets.npy import Npy
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.cache import Cache

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)
X = model_input("x", "float32", None, 2)
COLOUR = model_input("x", "float32", None, 3, None, None)
DEEP = np.array([[0, 1], [300, 4095]], np.uint16)


def npz(folder, arrays=None, **keys):
    np.savez(folder / "d.npz", **(arrays or {"x": ROWS, "labels": [0, 1, 2]}))
    return Npz(path=str(folder / "d.npz"), **keys)


def deep_colour_png():
    def chunk(contents):
        return struct.pack(">I", len(contents) - 4) + contents + struct.pack(">I", zlib.crc32(contents))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    chunks = [header, b"IDAT" + zlib.compress(b"\0" + b"\xff" * 6), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("scale", [4095, 1, None])
def test_scale_divides_the_stored_16_bit_values(tmp_path, name, scale):
    Image.fromarray(DEEP).save(tmp_path / name)
    pixels, _ = read_all(Images(path=str(tmp_path), scale=scale, resize=[4], interpolation="nearest"), COLOUR)
    assert np.allclose(pixels[0, :, ::2, ::2], [DEEP / (scale or 65535)] * 3)


@pytest.mark.parametrize(
    ("name", "contents"),
    [("a.png", deep_colour_png()), ("a.pgm", b"P5 1 1 4095\n\x0f\xff")],
    ids=["png", "pgm"],
)
def test_scale_is_refused_where_the_stored_values_cannot_be_had(tmp_path, name, contents):
    write(tmp_path / name, contents)
    for scale in (None, 255):
        assert read_all(Images(path=str(tmp_path), scale=scale), COLOUR)[0].ravel().tolist() == [1, 1, 1]
    with pytest.raises(SetupError, match="'scale' cannot divide them"):
        read_all(Images(path=str(tmp_path), scale=4095), COLOUR)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_bgr_swaps_the_channels_before_the_mean(tmp_path, layout):
    Image.new("RGB", (1, 1), (10, 20, 30)).save(tmp_path / "a.png")
    keys = Images(path=str(tmp_path), channels="BGR", scale=1, mean=[3, 2, 1], layout=layout)
    assert read_all(keys, model_input("x", "float32"))[0].ravel().tolist() == [27, 18, 9]


def test_labels_are_shifted(tmp_path):
    assert read_all(npz(tmp_path, label_offset=1), X)[1] == [1, 2, 3]
    assert open_dataset(npz(tmp_path, label_offset=1)).stored_labels[0] == 1


def test_states_and_scalars_are_filled_and_do_not_fix_the_batch(tmp_path):
    fills = {"state": Fill(fill=0.5), "rate": Fill(fill=16000), "past": Fill(fill=0, shape=["batch", 0])}
    inputs = [
        model_input("state", "float32", 2, None, 4),
        model_input("rate", "int64"),
        model_input("past", "float32", None, None),
        X,
    ]
    [batch] = batches(open_dataset(npz(tmp_path, inputs=fills)), range(3), inputs, 8)
    shapes = {name: it.shape for name, it in batch.feed.items()}
    assert shapes == {"x": (3, 2), "state": (2, 3, 4), "rate": (), "past": (3, 0)}
    assert (batch.feed["state"].mean(), batch.feed["rate"], batch.feed["rate"].dtype) == (
        0.5,
        16000,
        np.int64,
    )


def test_inputs_name_a_split_among_other_arrays(tmp_path):
    arrays = {"x": ROWS, "test_x": ROWS[1:], "test_y": [7, 8], "files": np.array(["a"] * 9, object)}
    values, labels = read_all(npz(tmp_path, arrays, inputs={"x": "test_x"}, labels="test_y"), X)
    assert (values.tolist(), labels) == (ROWS[1:].tolist(), [7, 8])
    assert open_dataset(npz(tmp_path, arrays, inputs={"x": "test_x"})).likely_labels == "labels: test_y"


def test_inputs_name_what_a_tokenizer_gives(tmp_path):
    vocabulary = write(tmp_path / "vocab.txt", "".join(f"{token} \r\n" for token in VOCABULARY))
    sources = {"a": "attention_mask", "b": "input_ids"}
    keys = Text(path=write(tmp_path / "d.tsv", "text\ngood\n"), tokenizer=vocabulary, inputs=sources)
    mask, ids, _ = read_all(keys, model_input("a", "int64"), model_input("b", "int64"))
    assert (mask.tolist(), ids.tolist()) == ([[1, 1, 1]], [[2, 4, 3]])


@pytest.mark.parametrize(
    ("keys", "other_input", "message"),
    [
        ({"label_offset": -1}, None, "makes the label of sample 0 -1"),
        ({"channels": "BGR"}, None, "needs three channels"),
        ({"inputs": {"x": "z"}}, None, "no array named 'z'"),
        ({"inputs": {"y": "x"}}, None, "'inputs' names 'y'.* inputs are x"),
        ({"inputs": {"x": Fill(fill=0)}}, None, "no sample would reach the model"),
        ({}, ("int64",), r"no array for the model's input 's'.*\{fill: VALUE\}"),
        ({"inputs": {"s": Fill(fill=0.5)}}, ("int64",), "0.5 does not fit"),
        ({"inputs": {"s": Fill(fill=0)}}, ("float32", None, None), "add 'shape'"),
        ({"inputs": {"s": Fill(fill=0, shape=[3])}}, ("float32", 2), r"'shape' \[3\] does not fit"),
    ],
)
def test_a_key_that_cannot_hold_is_refused(tmp_path, keys, other_input, message):
    others = [model_input("s", *other_input)] if other_input else []
    with pytest.raises(SetupError, match=message):
        read_all(npz(tmp_path, **keys), X, *others)


def npy(folder, labels, classes):
    np.save(folder / "x.npy", ROWS)
    files = {"labels": write(folder / "y.txt", labels), "classes": write(folder / "classes.txt", classes)}
    return Npy(path=str(folder / "x.npy"), **files)


def test_an_npy_takes_labels_from_another_or_from_text(tmp_path):
    keys = npy(tmp_path, "great dane\ncat\n3\n", "\ufeffcat\r\ncrane\r\ngreat dane \r\ncrane\r\n\r\n")
    values, labels = read_all(keys, X)
    assert (values.tolist(), labels) == (ROWS.tolist(), [2, 0, 3])
    np.save(tmp_path / "y.npy", [2, 1, 0])
    assert read_all(Npy(path=keys.path, labels=str(tmp_path / "y.npy")), X)[1] == [2, 1, 0]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("cat\n\ncrane\n", "classes.txt:2: an empty line"),
        ("crane\ncat\ncrane\n", "y.txt:2: .* name of several"),
    ],
)
def test_an_ambiguous_file_of_classes_is_refused(tmp_path, classes, message):
    with pytest.raises(SetupError, match=message):
        read_all(npy(tmp_path, "cat\ncrane\ncat\n", classes), X)


def test_whatever_changes_values_changes_the_digest(tmp_path):
    cache = Cache(tmp_path / "cache")
    settings = [
        {},
        {"channels": "BGR"},
        {"label_offset": 1},
        *({"inputs": {"s": Fill(fill=n)}} for n in (0, 1)),
    ]
    path = npz(tmp_path).path
    digests = [dataset_digest(Npz(path=path, **it), cache) for it in settings]
    for names in ("a\nb\n", "b\na\n\n"):
        digests.append(dataset_digest(Npz(path=path, classes=write(tmp_path / "c.txt", names)), cache))
    assert len(set(digests)) == len(digests)


def test_a_git_lfs_pointer_is_never_read_as_data(tmp_path):
    pointer = write(tmp_path / "a.png", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    for keys in Corpus(path=pointer, tokenizer=write_vocabulary(tmp_path)), Images(path=str(tmp_path)):
        with pytest.raises(SetupError, match=r"a\.png: .*Git LFS pointer"):
            read_all(keys, COLOUR)
