"""npz, image_bin, idx and tensor_lines, and what all formats share."""

import os
import struct

import numpy as np
import psutil
import pytest
from support.datasets import idx_bytes, image_bin_bytes, model_input, read_all, write

from pytest_model_matrix.datasets import dataset_digest, open_dataset
from pytest_model_matrix.datasets.idx import Idx
from pytest_model_matrix.datasets.image_bin import ImageBin
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.samples import batches, one_class_note
from pytest_model_matrix.datasets.tensor_lines import TensorLines
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import KeyProblem
from pytest_model_matrix.store.cache import Cache

PIXELS = np.arange(5 * 3 * 2 * 4, dtype=np.uint8).reshape(5, 3, 2, 4)
LABELS = [0, 1, 2, 1, 0]
IMAGE = model_input("x", "float32", None, 3, 2, 4)


def npz(folder, save=np.savez, keys=None, **arrays):
    save(folder / "data.npz", **arrays)
    return Npz(path=str(folder / "data.npz"), **(keys or {}))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("stored", [PIXELS, np.asfortranarray(PIXELS), PIXELS.astype(">f8")])
def test_npz_gives_the_same_rows_however_it_was_saved(tmp_path, save, stored):
    samples = open_dataset(npz(tmp_path, save, images=stored, labels=np.float32(LABELS)[:, None]))
    assert samples.labels.tolist() == LABELS
    for indices in ([3, 4], [2, 0, 2]):
        feed = samples.batch(indices, [IMAGE])["x"]
        assert feed.dtype == np.float32
        assert np.array_equal(feed, PIXELS[indices])


def test_npz_binds_by_name_and_ignores_arrays_that_no_input_wants(tmp_path):
    keys = npz(tmp_path, keys={"labels": "y"}, b=[[1], [2]], a=[[3], [4]], y=[1, 0], names=["p", "q", "r"])
    a, b, labels = read_all(keys, model_input("a", "int32"), model_input("b", "int64"))
    assert (a.tolist(), b.tolist(), labels) == ([[3], [4]], [[1], [2]], [1, 0])


@pytest.mark.parametrize(
    ("arrays", "target", "message"),
    [
        ({"x": PIXELS[:0], "labels": []}, IMAGE, "empty"),
        ({"x": PIXELS, "labels": [*LABELS, 1]}, IMAGE, "more labels than samples: 6 labels for 5"),
        ({"x": PIXELS, "labels": LABELS[1:]}, IMAGE, "fewer labels than samples"),
        ({"x": PIXELS, "labels": [0, 1, 0.5, 1, 0]}, IMAGE, "sample 2 is 0.5"),
        ({"x": PIXELS, "labels": [0, -1, 0, 1, 0]}, IMAGE, "sample 1 is -1"),
        ({"x": PIXELS, "labels": np.ones((5, 5))}, IMAGE, "one class number a sample"),
        ({"a": PIXELS, "b": PIXELS}, IMAGE, "no array for the model's input 'x'.*holds a, b"),
        ({"x": PIXELS[:4], "z": PIXELS, "labels": LABELS}, IMAGE, r"'x' has shape \[4, 3, 2, 4\]"),
        ({"x": PIXELS.transpose(0, 2, 3, 1)}, IMAGE, "channels are at the other end"),
        ({"x": [[0.5]]}, model_input("x", "int64"), "0.5 does not fit"),
        ({"x": [[2**31]]}, model_input("x", "int32"), "2147483648 does not fit"),
        ({"x": [[1e6]]}, model_input("x", "float16"), "1000000.0 does not fit"),
    ],
)
def test_a_faulty_npz_fails_and_says_why(tmp_path, arrays, target, message):
    with pytest.raises(SetupError, match=rf"data\.npz.*{message}"):
        read_all(npz(tmp_path, **arrays), target)


def test_npz_never_unpickles(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(SetupError, match="pickled objects are never loaded"):
        open_dataset(npz(tmp_path, x=np.array([MakesFolder()])))
    assert not (tmp_path / "unpickled").exists()


def test_a_missing_file_is_a_setup_error_that_names_its_key(tmp_path):
    with pytest.raises(SetupError, match=r"gone: no such file .*'labels'"):
        open_dataset(Idx(path=write(tmp_path / "images", idx_bytes(PIXELS)), labels=str(tmp_path / "gone")))


@pytest.mark.parametrize(("fixed", "fed", "real"), [(None, [2, 2, 1], [2, 2, 1]), (3, [3, 3], [3, 2])])
def test_every_sample_is_in_one_batch_of_a_size_that_the_model_takes(tmp_path, fixed, fed, real):
    samples = open_dataset(npz(tmp_path, x=PIXELS))
    walked = list(batches(samples, range(5), [model_input("x", "float32", fixed, 3, 2, 4)], 2))
    assert [len(batch.feed["x"]) for batch in walked] == fed
    assert [batch.rows for batch in walked] == real
    assert np.array_equal(np.concatenate([batch.feed["x"][: batch.rows] for batch in walked]), PIXELS)


def test_a_subset_of_one_class_is_remarked_on(tmp_path):
    samples = open_dataset(npz(tmp_path, x=PIXELS, labels=[4, 4, 4, 7, 7]))
    assert "all 3 samples are of class 4" in one_class_note(samples, range(3), "the subset")
    assert one_class_note(samples, range(4), "the subset") is None


def test_the_digest_follows_contents_and_settings_but_not_the_place(tmp_path):
    cache = Cache(tmp_path / "cache")

    def digest(folder, labels=LABELS, **settings):
        images = write(tmp_path / folder / "images", idx_bytes(PIXELS))
        keys = Idx(path=images, labels=write(tmp_path / folder / "labels", idx_bytes(labels)), **settings)
        return dataset_digest(keys, cache)

    assert digest("a") == digest("b")
    assert len({digest("a"), digest("a", labels=[1] * 5), digest("a", scale=2)}) == 3
    cache.close()


def test_image_bin_is_normalized_and_laid_out(tmp_path):
    path = write(tmp_path / "data.bin", image_bin_bytes(PIXELS, LABELS))
    keys = ImageBin(path=path, shape=[3, 2, 4], scale=2, mean=[1, 2, 3], std=[4], layout="NHWC")
    images, labels = read_all(keys, model_input("x", "float32", None, 2, 4, 3))
    assert np.array_equal(images, (PIXELS.transpose(0, 2, 3, 1) / 2 - [1, 2, 3]) / 4)
    assert labels == LABELS


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (image_bin_bytes([], []), "empty"),
        (image_bin_bytes(PIXELS, LABELS)[:301], "cut short"),
        (image_bin_bytes(PIXELS, [*LABELS, 1]), r"more labels than samples \(6 for 5\)"),
        (image_bin_bytes(np.zeros((5, 3, 8, 8)), LABELS), "fits images of 192 values"),
        (b"<html>not found</html>", "another format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_image_bin_fails_and_says_why(tmp_path, contents, message):
    with pytest.raises(SetupError, match=message):
        open_dataset(ImageBin(path=write(tmp_path / "data.bin", contents), shape=[3, 2, 4]))


def sparse_image_bin(folder, count):
    with open(folder / "data.bin", "wb") as file:
        file.write(struct.pack("<q", count))
        file.truncate(8 + count * (3 * 224 * 224 * 4 + 8))
    return ImageBin(path=file.name)


def large_npz(folder, count):
    return npz(folder, np.savez_compressed, x=np.broadcast_to(np.float32(0), (count, 3, 224, 224)))


@pytest.mark.parametrize("make", [sparse_image_bin, large_npz])
def test_memory_does_not_grow_with_the_dataset(tmp_path, make):
    keys = make(tmp_path, 200)  # 120 MB
    process = psutil.Process()
    before = process.memory_info().rss
    samples = open_dataset(keys)
    growth = [process.memory_info().rss - before for _ in batches(samples, range(200), [model_input()], 4)]
    assert len(growth) == 50
    assert max(growth) < 30e6


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("shape", [(1, 2, 4), (2, 4), (8,), (2, 4, 1)])
def test_idx_feeds_models_with_or_without_a_channel_axis(tmp_path, compressed, shape):
    keys = Idx(
        path=write(tmp_path / "images", idx_bytes(PIXELS[:, 0], compressed=compressed)),
        labels=write(tmp_path / "labels", idx_bytes(LABELS, compressed=compressed)),
    )
    images, labels = read_all(keys, model_input("x", "float32", None, *shape))
    assert np.array_equal(images, np.float32(PIXELS[:, 0]).reshape(5, *shape) / 255)
    assert labels == LABELS


def test_a_model_that_takes_bytes_gets_pixels_unscaled(tmp_path):
    keys = Idx(path=write(tmp_path / "images", idx_bytes(PIXELS)))
    assert np.array_equal(read_all(keys, model_input("x", "uint8"))[0], PIXELS)


def test_a_mean_in_pixel_values_needs_the_scale_spelled_out():
    with pytest.raises(KeyProblem, match="add 'scale: 1'"):
        Idx(path="images", mean=[127.5])


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (idx_bytes(LABELS), "swapped"),
        (idx_bytes(PIXELS)[:-1], "cut short"),
        (idx_bytes(PIXELS, compressed=True)[:-30], "ended before"),
        (b"PK\3\4", "not an IDX file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_idx_fails_and_says_why(tmp_path, contents, message):
    with pytest.raises(SetupError, match=message):
        read_all(Idx(path=write(tmp_path / "images", contents)), model_input())


TOKENS = [model_input("ids", "int64", None, None), model_input("input_mask", "float32", None, None, 1)]
LINES = "1 3 1:5 9 9007199254740993;1 3 1:1.0 1 1;1 1:7\n1 3 1:4 2 0;1 3 1:1 1 0;1 1:7\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n").rstrip(),
    ],
)
def test_tensor_lines_feed_inputs_by_position_however_they_were_saved(tmp_path, save):
    keys = TensorLines(
        path=write(tmp_path / "x", save(LINES)), labels=write(tmp_path / "y", save("1\n0.0\n"))
    )
    samples = open_dataset(keys)
    [batch] = batches(samples, range(2), TOKENS, 2)
    assert batch.feed["ids"].tolist() == [[5, 9, 9007199254740993], [4, 2, 0]]
    assert batch.mask.tolist() == [[True, True, True], [True, True, False]]
    assert samples.labels.tolist() == [1, 0]


def test_tensor_lines_of_unequal_shape_are_not_padded_into_one_batch(tmp_path):
    samples = open_dataset(TensorLines(path=write(tmp_path / "x", "1 2:1 2\n1 2:3 4\n1 1:5\n")))
    fed = [batch.feed["ids"].tolist() for batch in batches(samples, range(3), TOKENS[:1], 3)]
    assert fed == [[[1, 2], [3, 4]], [[5]]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:1 2;1 3:1 1 1", r"tensor 1: the dims \[1, 3\] need 3 values, not 2"),
        ("1 1:1;1 1:one", "tensor 2: .*'one'"),
        ("2 1:1 1;1 1:1", "tensor 1: the first dim is the batch"),
        ("1 1:1", "the line holds 1 tensors, but the model takes 2"),
        ("5 9 2;1 1:1", "tensor 1: expected dims:values"),
    ],
)
def test_a_faulty_tensor_line_is_named_by_its_number(tmp_path, line, message):
    with pytest.raises(SetupError, match=f"data:3: {message}"):
        read_all(TensorLines(path=write(tmp_path / "data", f"1 1:1;1 1:1\n\n{line}\n")), *TOKENS)


def test_a_list_of_class_names_does_not_keep_the_lone_array_from_feeding_the_input(tmp_path):
    keys = npz(tmp_path, images=PIXELS, labels=LABELS, names=np.array(["cat", "dog", "fox"]))
    images, labels = read_all(keys, IMAGE)
    assert (images.tolist(), labels) == (PIXELS.tolist(), LABELS)
