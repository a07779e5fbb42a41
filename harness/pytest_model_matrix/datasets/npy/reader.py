"""Reading the format `npy`, which is also how each array in an npz is stored."""

import io
import math
import os
import tokenize
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pytest_model_matrix.datasets.inputs import Array, ModelInput
from pytest_model_matrix.datasets.labels import Labels, StoredLabels, labels_in_lines, read_classes
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.npy import Npy
from pytest_model_matrix.datasets.rows import Rows, normalize, only_input
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError

PLAIN_KINDS = "biufU"
SMALL_BYTES = 1 << 22


class NpySamples(Samples):
    def __init__(self, keys: Npy) -> None:
        self._keys = keys
        self._rows = _open_file(keys.path)
        self.class_names = read_classes(keys.classes)
        labels: Labels | None = None
        if keys.labels and keys.labels.lower().endswith(".npy"):
            labels = StoredLabels(keys.labels, partial(_open_file, keys.labels))
        elif keys.labels:
            labels = labels_in_lines(keys.labels, self.class_names)
        super().__init__(keys.path, len(self._rows) if self._rows.shape else 0, labels)

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        return [normalize(self._rows[list(indices)], self._keys, only_input(inputs, self.source))]


def open_samples(keys: Npy) -> Samples:
    return NpySamples(keys)


def read_header(
    stream: IO[bytes] | io.BufferedIOBase, source: str
) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """The shape, whether it is in Fortran order, and the type."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    try:
        return read(stream)
    except (SyntaxError, TypeError, tokenize.TokenError):
        raise SetupError(f"{source} has a damaged header") from None


def open_array(stream: io.BufferedIOBase, size: int, source: str, *, whole: bool) -> Rows | Array:
    """The array in the next `size` bytes of a stream, which it takes over."""
    with ExitStack() as closing:
        closing.enter_context(stream)
        end = stream.tell() + size
        shape, fortran_order, dtype = read_header(stream, source)
        if dtype.kind not in PLAIN_KINDS:
            raise SetupError(
                f"{source} holds {dtype} values, not plain numbers (pickled objects are never loaded); "
                "save it with one shape and a numeric type"
            )
        offset = stream.tell()
        if offset + math.prod(shape) * dtype.itemsize != end:
            raise SetupError(f"{source} has {size} bytes, which does not match its shape {list(shape)}")
        if whole or fortran_order or not shape or 0 in shape:
            values = np.frombuffer(stream.read(end - offset), dtype)
            return values.reshape(shape, order="F" if fortran_order else "C")
        closing.pop_all()
    return Rows(source, stream, offset, dtype, shape)


def _open_file(path: str) -> Rows | Array:
    with reading(path, "an .npy file"):
        size = os.path.getsize(path)
        return open_array(open(path, "rb"), size, path, whole=size < SMALL_BYTES)
