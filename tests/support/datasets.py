"""Small datasets in every format, and a short way to read one whole."""

import gzip
import struct

import numpy as np

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.inputs import ModelInput
from pytest_model_matrix.datasets.samples import batches

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", "cafe", '"', ",", "##s"]


def model_input(name="x", dtype="float32", *shape):
    return ModelInput(name, np.dtype(dtype), shape)


def read_all(keys, *inputs, batch_size=1000):
    """The feed of every batch, joined, and the labels as a list."""
    samples = open_dataset(keys)
    walked = list(batches(samples, range(len(samples)), inputs, batch_size))
    arrays = [np.concatenate([batch.feed[it.name][: batch.rows] for batch in walked]) for it in inputs]
    return *arrays, None if samples.labels is None else samples.labels.tolist()


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return str(path)


def image_bin_bytes(images, labels):
    return (
        struct.pack("<q", len(images))
        + np.asarray(images, "<f4").tobytes()
        + np.asarray(labels, "<i8").tobytes()
    )


def idx_bytes(array, *, compressed=False):
    array = np.asarray(array, np.uint8)
    contents = bytes([0, 0, 8, array.ndim]) + np.asarray(array.shape, ">u4").tobytes() + array.tobytes()
    return gzip.compress(contents, mtime=0) if compressed else contents


def write_vocabulary(folder):
    return write(folder / "vocab.txt", "\n".join(VOCABULARY) + "\n")
