"""Reading the format `npz`."""

import io
import struct
import zipfile
from collections.abc import Sequence
from functools import partial
from typing import cast

from pytest_model_matrix.datasets.inputs import INPUTS_HINT, Array, ModelInput, by_name
from pytest_model_matrix.datasets.labels import LABEL_NAMES, StoredLabels, read_classes
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.npy.reader import PLAIN_KINDS, SMALL_BYTES, open_array, read_header
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.rows import Rows, normalize
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError, suggest

# A zip member's local header ends with the lengths of the two fields that come before its data.
_LOCAL_HEADER = struct.Struct("<26xHH")


class NpzSamples(Samples):
    """An array is opened only when something asks for it, so the others may be anything."""

    def __init__(self, keys: Npz, archive: zipfile.ZipFile) -> None:
        self._keys = keys
        members = {it.filename[:-4]: it for it in archive.infolist() if it.filename.endswith(".npy")}
        named = [name for name in keys.inputs.values() if isinstance(name, str)]
        for name in (*named, *filter(None, [keys.labels])):
            if name not in members:
                held = ", ".join(members)
                raise SetupError(
                    f"{keys.path}: no array named {name!r}{suggest(name, members)}; it holds {held}"
                )
        stored = members.get(keys.labels or "labels")
        labels = StoredLabels(keys.path, partial(_open_labels, keys.path, stored)) if stored else None
        self._members = {name: it for name, it in members.items() if it is not stored or name in named}
        if not self._members:
            raise SetupError(f"{keys.path}: the dataset is empty: it holds no array of samples")
        self._arrays: dict[str, Rows | Array] = {}

        lengths = {}
        for name in named or self._members:
            with archive.open(members[name]) as stream:
                shape, _, dtype = read_header(stream, _place(keys.path, members[name]))
            if shape and dtype.kind in PLAIN_KINDS:
                lengths[name] = shape[0]
        if not lengths:
            self._array(next(iter(named or self._members)))  # raises, unless it is a single value
        # Arrays of another length, such as a list of class names, matter only if a model asks for them.
        count = max(lengths.values(), default=0)
        if labels is not None and len(set(lengths.values())) > 1 and len(labels) in lengths.values():
            count = len(labels)
        self._of_samples = [name for name, length in lengths.items() if length == count]
        self.class_names = read_classes(keys.classes)
        super().__init__(keys.path, count, labels)
        if labels is None and len(members) > 1:
            alike = [name for name in members if not set(name.lower().split("_")).isdisjoint(LABEL_NAMES)]
            self.likely_labels = " or ".join(f"labels: {name}" for name in alike) or None

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        keys = self._keys
        if len(inputs) > 1 and (keys.scale or keys.mean or keys.std or keys.channels == "BGR"):
            raise SetupError(
                f"{keys.path}: 'scale', 'mean', 'std' and 'channels' are for a model with one input"
            )
        asked = {it.name for it in inputs}
        usable = {name: it for name, it in self._members.items() if name in asked or name in self._of_samples}
        names = by_name(usable or self._members, inputs, keys.path)
        for name in names:
            shape = self._array(name).shape
            if shape[:1] != (len(self),):
                raise SetupError(
                    f"{keys.path}: the array {name!r} has shape {list(shape)}, "
                    f"but the dataset has {len(self)} samples. {INPUTS_HINT}"
                )
        rows = [self._array(name)[list(indices)] for name in names]
        return [normalize(array, keys, it) for array, it in zip(rows, inputs, strict=True)]

    def _array(self, name: str) -> Rows | Array:
        if name not in self._arrays:
            self._arrays[name] = _open_array(self._keys.path, self._members[name])
        return self._arrays[name]


def open_samples(keys: Npz) -> Samples:
    if keys.path.lower().endswith(".npy"):
        raise SetupError(f"{keys.path} is one array and not an archive: say 'format: npy'")
    with reading(keys.path, "an .npz archive"), zipfile.ZipFile(keys.path) as archive:
        return NpzSamples(keys, archive)


def _place(path: str, member: zipfile.ZipInfo) -> str:
    return f"{path}: the array {member.filename[:-4]!r}"


def _open_labels(path: str, member: zipfile.ZipInfo) -> Rows | Array:
    # Masks are read a sample at a time, like pictures.
    return _open_array(path, member, whole=member.file_size < SMALL_BYTES)


def _open_array(path: str, member: zipfile.ZipInfo, whole: bool = False) -> Rows | Array:
    with reading(path, "an .npz archive"), zipfile.ZipFile(path) as archive:
        stream = cast(io.BufferedIOBase, archive.open(member))
        if member.compress_type == zipfile.ZIP_STORED and not whole:
            # zipfile would seek by reading all that lies before.
            stream.close()
            stream = open(path, "rb")  # noqa: SIM115
            stream.seek(member.header_offset)
            stream.seek(sum(_LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
        return open_array(stream, member.file_size, _place(path, member), whole=whole)
