"""ONNX's test_data_set_N folders: input_0.pb and so on, and output_0.pb and so on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from harness.errors import Failure, SetupError
from harness.inference.graphs.tensors import read_proto


def find_data_sets(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise SetupError(f"'data' must be a folder, and {folder} is not one")
    found = sorted(folder.glob("test_data_set_*/"), key=lambda it: (len(it.name), it.name))
    if any(folder.glob("output_*.pb")):
        return [folder, *found]
    if not found:
        raise Failure(f"nothing was compared: {folder} has no output_0.pb and no test_data_set_N folder")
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
