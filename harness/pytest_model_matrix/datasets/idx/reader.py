"""Reading the format `idx`."""

import gzip
import io
import os
from functools import partial

import numpy as np

from pytest_model_matrix.datasets.idx import Idx
from pytest_model_matrix.datasets.labels import StoredLabels
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.rows import Rows, StoredImages
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError

_GZIP_MAGIC = b"\x1f\x8b"
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def open_samples(keys: Idx) -> Samples:
    rows = _open_rows(keys.path)
    if not 2 <= len(rows.shape) <= 4:
        hint = "; are 'path' and 'labels' swapped?" if len(rows.shape) == 1 else ""
        raise SetupError(f"{keys.path}: an array of shape {list(rows.shape)} does not hold images{hint}")
    labels = StoredLabels(keys.labels, partial(_open_rows, keys.labels)) if keys.labels else None
    channels_last = len(rows.shape) == 4 and rows.shape[3] <= 4 < rows.shape[1]
    return StoredImages(keys, rows, labels, channels_last)


def _open_rows(path: str) -> Rows:
    with reading(path, "IDX"):
        with open(path, "rb") as file:
            gzipped = file.read(2) == _GZIP_MAGIC

        def open_stream() -> io.BufferedIOBase:
            return gzip.open(path) if gzipped else open(path, "rb")

        with open_stream() as stream:
            magic = stream.read(4)
            if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES or not magic[3]:
                raise SetupError(f"{path}: not an IDX file: it starts with {magic!r}")
            sizes = stream.read(4 * magic[3])
            if len(sizes) < 4 * magic[3]:
                raise SetupError(f"{path}: the file is cut short, in its header")
        shape = np.frombuffer(sizes, ">u4").tolist()
        rows = Rows(path, open_stream(), len(magic) + len(sizes), np.dtype(_TYPES[magic[2]]), shape)
        if not gzipped and rows.end != (size := os.path.getsize(path)):
            cause = "it is cut short" if size < rows.end else "its header counts too few"
            raise SetupError(
                f"{path}: the shape {shape} takes {rows.end} bytes, but the file has {size}: {cause}"
            )
    return rows
