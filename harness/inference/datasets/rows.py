"""Reading the rows of a stored array, a few at a time."""

import io
import math
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from harness.errors import Failure
from harness.inference.datasets.inputs import Array

MAX_SAMPLE_BYTES = 2**31


@contextmanager
def reading(source: str, expected: str) -> Iterator[None]:
    """Turn what libraries raise on a damaged file into our own error."""
    try:
        yield
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        raise Failure(f"{source}: cannot be read as {expected}: {error}") from None


class Rows:
    """A C-ordered array at `offset` in a stream, which may be decompressing. It owns the stream.

    Rows are read rather than mapped, because every mapped page that was touched stays resident.
    """

    def __init__(
        self, source: str, stream: io.BufferedIOBase, offset: int, dtype: np.dtype[Any], shape: Sequence[int]
    ) -> None:
        weakref.finalize(self, stream.close)
        self._source = source
        self._stream = stream
        self._offset = offset
        self.dtype = dtype
        self.shape = tuple(shape)
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if min(shape) < 0 or not 0 < self._row_bytes <= MAX_SAMPLE_BYTES:
            raise Failure(f"{source}: the shape {list(shape)} gives samples that are empty or above 2 GiB")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def end(self) -> int:
        return self._offset + len(self) * self._row_bytes

    def __getitem__(self, indices: Sequence[int]) -> Array:
        buffer = np.empty((len(indices), self._row_bytes), np.uint8)
        with reading(self._source, "an array"):
            for row in sorted(range(len(indices)), key=indices.__getitem__):
                self._stream.seek(self._offset + indices[row] * self._row_bytes)
                if self._stream.readinto(buffer[row].data) != self._row_bytes:
                    raise Failure(f"{self._source}: the file is cut short, in sample {indices[row]}")
            return buffer.view(self.dtype).reshape(len(indices), *self.shape[1:])
