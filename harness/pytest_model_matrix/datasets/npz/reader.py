"""Reading the format `npz`."""

import io
import math
import struct
import tokenize
import zipfile
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
from numpy.lib import format as npy

from pytest_model_matrix.datasets.inputs import Array, ModelInput, by_name
from pytest_model_matrix.datasets.labels import LABEL_NAMES, StoredLabels
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.rows import Rows, normalize
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError, suggest

# A zip member's local header ends with the lengths of the two fields that come before its data.
_LOCAL_HEADER = struct.Struct("<26xHH")
_SMALL_BYTES = 1 << 22


class NpzSamples(Samples):
    def __init__(self, keys: Npz, archive: zipfile.ZipFile) -> None:
        self._keys = keys
        members = {it.filename[:-4]: it for it in archive.infolist() if it.filename.endswith(".npy")}
        labels_name = keys.labels or "labels"
        if keys.labels and keys.labels not in members:
            raise SetupError(f"{keys.path}: no array named {keys.labels!r}{suggest(keys.labels, members)}")
        stored = members.pop(labels_name, None)
        labels = StoredLabels(keys.path, partial(_open_labels, keys.path, stored)) if stored else None
        if not members:
            raise SetupError(f"{keys.path}: the dataset is empty: it holds no array of samples")
        self._arrays = {name: _open_array(keys.path, archive, it) for name, it in members.items()}

        # Arrays of another length, such as a list of class names, matter only if a model asks for them.
        lengths = [len(array) if array.shape else 0 for array in self._arrays.values()]
        count = max(lengths)
        if labels is not None and len(set(lengths)) > 1 and len(labels) in lengths:
            count = len(labels)
        self.class_names = keys.classes
        super().__init__(keys.path, count, labels)
        if labels is None and len(members) > 1:
            named = (name for name in members if name.lower() in LABEL_NAMES)
            self.likely_labels = next((f"labels: {name}" for name in named), None)

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        keys = self._keys
        if len(inputs) > 1 and (keys.scale or keys.mean or keys.std):
            raise SetupError(f"{keys.path}: 'scale', 'mean' and 'std' are for a model with one input")
        asked = {it.name for it in inputs}
        usable = {
            name: it for name, it in self._arrays.items() if name in asked or it.shape[:1] == (len(self),)
        }
        names = by_name(usable or self._arrays, inputs, keys.path)
        for name in names:
            shape = self._arrays[name].shape
            if shape[:1] != (len(self),):
                raise SetupError(
                    f"{keys.path}: the array {name!r} has shape {list(shape)}, "
                    f"but the dataset has {len(self)} samples"
                )
        rows = [self._arrays[name][list(indices)] for name in names]
        return [normalize(array, keys, it) for array, it in zip(rows, inputs, strict=True)]


def open_samples(keys: Npz) -> Samples:
    with reading(keys.path, "an .npz archive"), zipfile.ZipFile(keys.path) as archive:
        return NpzSamples(keys, archive)


def _open_labels(path: str, member: zipfile.ZipInfo) -> Rows | Array:
    with reading(path, "an .npz archive"), zipfile.ZipFile(path) as archive:
        # Masks are read a sample at a time, like pictures.
        return _open_array(path, archive, member, whole=member.file_size < _SMALL_BYTES)


def _open_array(
    path: str, archive: zipfile.ZipFile, member: zipfile.ZipInfo, whole: bool = False
) -> Rows | Array:
    source = f"{path}: the array {member.filename[:-4]!r}"
    stream = archive.open(member)
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream)[0] == 1 else npy.read_array_header_2_0
    try:
        shape, fortran_order, dtype = read_header(stream)
    except (SyntaxError, TypeError, tokenize.TokenError):
        raise SetupError(f"{source} has a damaged header") from None
    if dtype.kind not in "biufU":
        raise SetupError(
            f"{source} holds {dtype} values, not plain numbers (pickled objects are never loaded); "
            "save it with one shape and a numeric type"
        )
    offset = stream.tell()
    if offset + math.prod(shape) * dtype.itemsize != member.file_size:
        raise SetupError(
            f"{source} has {member.file_size} bytes, which does not match its shape {list(shape)}"
        )
    if whole or fortran_order or not shape or 0 in shape:
        with stream:
            return np.frombuffer(stream.read(), dtype).reshape(shape, order="F" if fortran_order else "C")
    if member.compress_type != zipfile.ZIP_STORED:
        return Rows(source, cast(io.BufferedIOBase, stream), offset, dtype, shape)

    # zipfile would seek by reading all that lies before.
    stream.close()
    file = open(path, "rb")  # noqa: SIM115
    file.seek(member.header_offset)
    header_bytes = _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
    return Rows(source, file, member.header_offset + header_bytes + offset, dtype, shape)
