"""Tensors: their types, their files, their values in a matrix, and how far one is from another."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from pytest_model_matrix.datasets.inputs import Array, Family, family
from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.store.files import describe_wrong_file

FILE_SUFFIXES = (".npy", ".npz", ".pb")
_DAMAGE = (ValueError, EOFError, SyntaxError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error)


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
    raise SetupError(f"{file} has no array {wanted!r}{suggest(wanted, arrays)}; it has: {', '.join(arrays)}")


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
    except _DAMAGE:
        cause = describe_wrong_file(file, archives=False)
        cause = cause or "it is damaged, in another format, or holds pickled objects"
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
        cause = describe_wrong_file(file) or error
        raise SetupError(f"{file} does not hold an ONNX value of the model's type: {cause}") from None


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


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0.0
    atol: float = 0.0

    def __str__(self) -> str:
        return f"rtol: {self.rtol:g}, atol: {self.atol:g}"


def distances(actual: Array, expected: Array, *, equal_nan: bool = False) -> Array:
    """|actual - expected| of two flat arrays. It is infinite where no tolerance could help, and never NaN."""
    if actual.shape != expected.shape:
        raise ValueError(f"comparing {actual.shape} with {expected.shape} would broadcast")
    kind = family(actual.dtype)
    if kind in ("text", "bool"):
        return np.where(actual == expected, 0.0, np.inf)
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    with np.errstate(all="ignore"):
        distance = np.abs(ours - theirs)
    if kind == "integer":  # beyond 2**53, unequal integers can be equal floats
        return np.where(actual == expected, 0.0, np.maximum(distance, 1.0))
    equal = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs) & equal_nan)
    return np.where(equal, 0.0, np.where(np.isnan(distance), np.inf, distance))


def magnitudes(array: Array) -> Array:
    """|array|, with 0 for what is not a finite number."""
    if family(array.dtype) == "text":
        return np.zeros(array.shape)
    return np.nan_to_num(np.abs(array.astype(np.float64)), nan=0.0, posinf=0.0)


def count_nan(array: Array) -> int:
    return int(np.isnan(array).sum()) if family(array.dtype) == "float" else 0


def passing_tolerances(distance: Array, scale: Array, given: Tolerance) -> list[Tolerance]:
    """The least rtol, and the least atol, that would pass if the other stayed as it is."""
    if not np.isfinite(distance).all():
        return []
    beyond = distance > given.atol + given.rtol * scale
    distance, scale = distance[beyond], scale[beyond]
    by_atol = Tolerance(given.rtol, rounded_up((distance - given.rtol * scale).max()))
    if not scale.all():
        return [by_atol]
    return [Tolerance(rounded_up(((distance - given.atol) / scale).max()), given.atol), by_atol]


def rounded_up(number: float) -> float:
    """To two digits, so that a suggested limit really passes."""
    return float(Context(prec=2, rounding=ROUND_UP).create_decimal(float(number)))


def element(name: str, shape: tuple[int, ...], position: int) -> str:
    """Such as logits[1, 40], from a position in the flattened tensor."""
    return f"{name}{[int(index) for index in np.unravel_index(position, shape)]}" if shape else name


def shown(value: object) -> str:
    return repr(value) if isinstance(value, str) else str(value)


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
