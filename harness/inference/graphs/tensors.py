"""Tensors: their types, and reading them from files and from the matrix."""

import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import numpy_helper

from harness.errors import Failure, SetupError, suggest

Array = NDArray[Any]
Family = Literal["text", "bool", "integer", "float"]

FILE_SUFFIXES = (".npy", ".npz", ".pb")


def family(dtype: np.dtype[Any]) -> Family:
    if dtype.kind in "OSU":
        return "text"
    if dtype.kind == "b":
        return "bool"
    # By name, because numpy knows nothing of the kind of int4 or bfloat16.
    return "integer" if dtype.name.startswith(("int", "uint")) else "float"


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if family(dtype) == "text" else dtype.name


def element_type(info: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    """None for a sequence, a map, an optional, or an output whose type is left to inference."""
    number = info.type.tensor_type.elem_type
    return onnx.helper.tensor_dtype_to_np_dtype(number) if number else None


def leaves(name: str, value: Any) -> dict[str, Array]:
    """The tensors in one output. A sequence gives name[0] and so on; a map gives its values and name.keys."""
    if value is None:
        return {}
    if isinstance(value, list):
        parts = (leaves(f"{name}[{index}]", item) for index, item in enumerate(value))
        return {leaf: array for part in parts for leaf, array in part.items()}
    if isinstance(value, dict):
        keys = sorted(value)
        return {name: np.array([value[key] for key in keys]), f"{name}.keys": np.array(keys)}
    array = np.asarray(value)
    return {name: _as_text(array) if family(array.dtype) == "text" else array}


def typed(values: Any, dtype: np.dtype[Any], what: str) -> Array:
    """Values from the matrix as an array of `dtype`. Only the rounding of floats may be lost."""
    items = np.array(values, dtype=object)
    if any(isinstance(item, list) for item in items.flat):
        raise SetupError(f"{what}: the nested lists differ in length")
    kind = family(dtype)
    for item in items.flat:
        if not _is_of(kind, item):
            way_out = " (put it in quotes)" if kind == "text" else ""
            raise SetupError(f"{what}: {item!r} is not of the type {type_name(dtype)}{way_out}")
    if kind == "text":
        return items
    if kind == "float":
        return converted(items.astype(np.float64), dtype, what)
    try:
        return converted(items.astype(np.uint64 if dtype == np.uint64 else np.int64), dtype, what)
    except OverflowError:
        raise SetupError(f"{what}: a value does not fit the type {dtype.name}") from None


def converted(array: Array, dtype: np.dtype[Any], what: str) -> Array:
    """Cast, but refuse to truncate, wrap or overflow."""
    if (family(array.dtype) == "text") != (family(dtype) == "text"):
        raise SetupError(f"{what} holds {type_name(array.dtype)}, but the model takes {type_name(dtype)}")
    if family(dtype) == "text":
        return _as_text(array)
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        lost = np.isfinite(array) != np.isfinite(result) if family(dtype) == "float" else result != array
    if lost.any():
        raise SetupError(f"{what}: {array[lost][0]} does not fit the type {dtype.name}")
    return result


def read_tensor(file: Path, name: str, array: str | None = None) -> Array:
    """From a .npz file: `array`, else the one called `name`, else the only one if it has no name."""
    if suffix_of(file) == ".pb":
        return np.asarray(read_proto(file, onnx.TypeProto()))
    arrays = read_arrays(file)
    wanted = array or name
    if wanted in arrays:
        return arrays[wanted]
    if array is None and list(arrays) == ["arr_0"]:
        return arrays["arr_0"]
    raise Failure(f"{file} has no array {wanted!r}{suggest(wanted, arrays)}; it has: {', '.join(arrays)}")


def read_arrays(file: Path) -> dict[str, Array]:
    """The arrays of a .npz file. That of a .npy file is arr_0, as numpy calls one without a name."""
    try:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return {name: np.asarray(loaded[name]) for name in loaded.files}
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        cause = "it is damaged, in another format, or holds pickled objects"
        raise SetupError(f"{file} is not a file of numpy arrays: {cause}") from None


def read_proto(file: Path, kind: onnx.TypeProto) -> Any:
    """A .pb file does not say what it holds: the model's type for that input or output does."""
    try:
        contents = file.read_bytes()
        if kind.HasField("sequence_type"):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(contents))
        if kind.HasField("map_type"):
            return numpy_helper.to_dict(onnx.MapProto.FromString(contents))
        if kind.HasField("optional_type"):
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(contents))
        return numpy_helper.to_array(onnx.TensorProto.FromString(contents), str(file.parent))
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    except (DecodeError, TypeError, ValueError, KeyError) as error:
        raise SetupError(f"{file} does not hold an ONNX value of the model's type: {error}") from None


def suffix_of(file: Path) -> str:
    suffix = file.suffix.lower()
    if suffix not in FILE_SUFFIXES:
        raise SetupError(f"{file}: a file of tensors ends in {', '.join(FILE_SUFFIXES)}")
    return suffix


def _is_of(kind: Family, item: object) -> bool:
    if isinstance(item, str):
        return kind == "text" or (kind == "float" and item.lower() in ("nan", "inf", "-inf"))
    if isinstance(item, float) and kind != "float":
        return kind == "integer" and item.is_integer()
    if isinstance(item, bool):
        return kind == "bool"
    return isinstance(item, int | float) and kind != "text"


def _as_text(array: Array) -> Array:
    items = [it.decode(errors="surrogateescape") if isinstance(it, bytes) else str(it) for it in array.flat]
    return np.array(items, dtype=object).reshape(array.shape)
