"""The files of golden tests: those that `--record` writes, and ONNX's test_data_set_N folders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.graphs.tensors import encoded, read_arrays, read_proto, suffix_of
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.files import NEVER, replace_contents
from pytest_model_matrix.store.locks import locked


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


def find_data_sets(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise SetupError(f"'data' must be a folder, and {folder} is not one")
    found = sorted(folder.glob("test_data_set_*/"), key=lambda it: (len(it.name), it.name))
    if any(folder.glob("output_*.pb")):
        return [folder, *found]
    if not found:
        raise SetupError(f"nothing was compared: {folder} has no output_0.pb and no test_data_set_N folder")
    return found


def read_values(folder: Path, side: str, declared: Mapping[str, onnx.ValueInfoProto]) -> dict[str, Any]:
    """The values for one side, "input" or "output". A file that names its tensor overrules its number."""
    files = [folder / f"{side}_{index}.pb" for index in range(len(declared))]
    present = set(folder.glob(f"{side}_*.pb"))
    if present != set(files):
        listing = ", ".join(sorted(file.name for file in present)) or "none"
        raise Failure(f"the model has {len(declared)} {side}s, but the files in {folder} are: {listing}")
    names = list(declared)
    if all(info.type.HasField("tensor_type") for info in declared.values()) and len(files) > 1:
        stored = [_tensor_name(file) for file in files]
        names = stored if sorted(stored) == sorted(names) else names
    return {name: read_proto(file, declared[name].type) for name, file in zip(names, files, strict=True)}


def _tensor_name(file: Path) -> str:
    try:
        return onnx.TensorProto.FromString(file.read_bytes()).name
    except (OSError, DecodeError):
        return ""  # reading its values will say what is wrong
