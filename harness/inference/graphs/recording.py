"""Writing tensors to the files that golden tests read."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from harness.errors import SetupError
from harness.inference.graphs.tensors import Array, family, read_arrays, suffix_of
from harness.store.cache import Cache
from harness.store.files import NEVER, replace_contents
from harness.store.locks import locked


class Recording:
    """The outputs to write, once they have passed every check that does not depend on the old files."""

    def __init__(self) -> None:
        self.files: dict[Path, dict[str, Array]] = {}
        self.kept: dict[Path, list[str]] = {}  # what stays of a .npz file; by default, everything else

    def add(self, file: Path, name: str, array: Array) -> None:
        if name in self.files.setdefault(file, {}):
            raise SetupError(f"two outputs would be recorded as {name!r} in {file}")
        self.files[file][name] = array

    def write(self, cache: Cache, lock: Path) -> None:
        for file in self.files:
            if any(file.resolve().is_relative_to(it) for it in (cache.root, cache.computed_root)):
                raise SetupError(f"cannot record {file}: it is in the cache. Name a file of your project")
        # Tests that run at once may each own some arrays of one .npz file.
        with locked(lock, NEVER):
            contents = {
                file: encoded(file, self._others(file) | arrays) for file, arrays in self.files.items()
            }
            for file, data in contents.items():
                try:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    replace_contents(file.resolve(), data)
                except OSError as error:
                    raise SetupError(f"cannot record {file}: {error.strerror}") from None

    def _others(self, file: Path) -> dict[str, Array]:
        if suffix_of(file) != ".npz" or not file.exists():
            return {}
        return {
            name: array for name, array in read_arrays(file).items() if name in self.kept.get(file, [name])
        }


def encoded(file: Path, arrays: Mapping[str, Array]) -> bytes:
    """The contents for a file of this name. Equal arrays give equal bytes, for version control."""
    if suffix_of(file) == ".npz":
        return _npz(arrays)
    if len(arrays) != 1:
        raise SetupError(f"{file} cannot hold {len(arrays)} tensors: use a .npz file, or one file for each")
    ((name, array),) = arrays.items()
    if suffix_of(file) == ".pb":
        return numpy_helper.from_array(array, name).SerializeToString()
    return _npy(array)


def _npz(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    # numpy's savez takes names as keyword arguments, and so not a tensor called "file".
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(arrays):
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(arrays[name]))
    return buffer.getvalue()


def _npy(array: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array.astype(str) if family(array.dtype) == "text" else array, allow_pickle=False)
    return buffer.getvalue()
