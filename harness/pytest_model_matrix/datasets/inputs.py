"""A model's inputs: making a dataset's arrays fit them, or making up random ones."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from pytest_model_matrix.datasets.keys import Fill
from pytest_model_matrix.errors import SetupError, suggest

Array = NDArray[Any]
Family = Literal["text", "bool", "integer", "float"]

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
INPUTS_HINT = "The dataset's 'inputs' can name an input's array, or give a state or a scalar {fill: VALUE}"
# What a tokenizer gives, by the names that Hugging Face, TensorFlow's BERT and Paddle use for it.
TOKEN_INPUTS = {
    "ids": ("input_ids", "input_word_ids", "src_ids", "token_ids", "ids", "tokens"),
    "mask": ("attention_mask", "input_mask", "mask"),
    "types": ("token_type_ids", "input_type_ids", "segment_ids", "sent_ids", "type_ids"),
    "positions": ("position_ids", "pos_ids"),
}


@dataclass(frozen=True)
class ModelInput:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # None is any size; empty when the model does not say

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.name!r} ({self.dtype}[{sizes}])"


def model_inputs(session: Any) -> list[ModelInput]:
    """What an onnxruntime session must be fed."""
    inputs = []
    for it in session.get_inputs():
        element = it.type.removeprefix("tensor(").removesuffix(")")
        try:
            dtype = np.dtype(_NUMPY_NAMES.get(element, element))
        except (TypeError, ValueError):
            raise SetupError(
                f"the model's input {it.name!r} is a {it.type}, which no dataset holds"
            ) from None
        shape = tuple(size if isinstance(size, int) and size > 0 else None for size in it.shape)
        inputs.append(ModelInput(it.name, dtype, shape))
    return inputs


def family(dtype: np.dtype[Any]) -> Family:
    if dtype.kind in "OSU":
        return "text"
    if dtype.kind == "b":
        return "bool"
    # By name, because numpy knows nothing of the kind of int4 or bfloat16.
    return "integer" if dtype.name.startswith(("int", "uint")) else "float"


def token_role(input_name: str) -> str | None:
    """Which of `TOKEN_INPUTS` a model's input is, by its name."""
    name = input_name.removesuffix(":0").lower()
    return next((role for role, names in TOKEN_INPUTS.items() if name in names), None)


def random_values(
    name: str,
    shape: Sequence[int],
    dtype: np.dtype[Any],
    seed: Sequence[int],
    low: float | None = None,
    high: float | None = None,
) -> Array:
    """Uniform values that suit the input `name`, as float64, int64 or text for the caller to cast."""
    # numpy promises that this stream, unlike Generator's, never changes. The name is part of the seed,
    # because two equal inputs would hide an operator that swaps them.
    state = np.random.RandomState([*seed, zlib.crc32(name.encode())])
    role = token_role(name) if dtype in (np.int32, np.int64) else None
    if role in ("mask", "types") and low is None and high is None:
        flags = np.asarray(state.randint(0, 2, shape, dtype=np.int64))
        if role == "mask" and flags.ndim > 1:
            flags[..., :1] = 1  # a sample of nothing but padding would divide by zero
        return flags
    kind = family(dtype)
    # Floats take both signs, or a lost Relu would go unseen. Wide integers are mostly indices.
    least, most = (-1.0, 1.0) if kind == "float" else (0.0, 1.0 if kind == "bool" else 9.0)
    if dtype in (np.int8, np.uint8):
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    least, most = least if low is None else low, most if high is None else high
    if kind != "float":
        least, most = np.ceil(least), np.floor(most)
    if not (least <= most and math.isfinite(most - least)):
        raise SetupError(
            f"the input {name!r}: there are no random values from 'low' {least:g} to 'high' {most:g}"
        )
    if kind == "float":
        return np.asarray(state.uniform(least, most, shape))
    numbers = np.asarray(state.randint(int(least), int(most) + 1, shape, dtype=np.int64))
    return numbers.astype(str) if kind == "text" else numbers


def is_decoder_state(target: ModelInput) -> bool:
    """Whether it is part of a decoder's cache of keys and values, as optimum names those."""
    return target.name.startswith("past_key_values.") or target.name == "use_cache_branch"


def empty_state(target: ModelInput, rows: int) -> Array:
    """What a decoder is fed when no token came before."""
    if target.dtype.kind == "b":
        return np.zeros(1, bool)
    return np.zeros([rows, *(size or 0 for size in target.shape[1:])], target.dtype)


def filled(target: ModelInput, fill: Fill, rows: int, source: str, *, is_batch_open: bool) -> Array:
    """The value in the input's type and shape. A lone open axis is the batch, if the batch is open."""
    if fill.shape is None:
        if target.shape.count(None) > is_batch_open:
            raise SetupError(
                f"{source}: the model leaves the size of its input {target} open: "
                "add 'shape' beside 'fill', with the word batch for the number of samples"
            )
        shape = [size or rows for size in target.shape]
    else:
        shape = [rows if size == "batch" else size for size in fill.shape]
        pairs = zip(shape, target.shape, strict=False)
        if target.shape and (
            len(shape) != len(target.shape) or any(it not in (None, size) for size, it in pairs)
        ):
            raise SetupError(f"{source}: the 'shape' {shape} does not fit the model's input {target}")
    return np.full(shape, _cast(np.array([fill.fill]), target, source)[0], target.dtype)


def fixed_batch_size(inputs: Sequence[ModelInput]) -> int | None:
    """The only batch size that the model takes, if it has one."""
    return next((it.shape[0] for it in inputs if it.shape and it.shape[0] and not is_decoder_state(it)), None)


def by_name(arrays: Mapping[str, object], inputs: Sequence[ModelInput], source: str) -> list[str]:
    """The name of the array for each input. A lone array feeds a lone input, whatever its name."""
    if len(arrays) == len(inputs) == 1:
        return list(arrays)
    for it in inputs:
        if it.name not in arrays:
            raise SetupError(
                f"{source}: no array for the model's input {it}{suggest(it.name, arrays)}; "
                f"it holds {', '.join(arrays)}. {INPUTS_HINT}"
            )
    return [it.name for it in inputs]


def fit(array: Array, target: ModelInput, source: str) -> Array:
    """`array` in the input's shape and type, if no value is lost on the way."""
    return np.ascontiguousarray(_cast(_reshape(array, target, source), target, source))


def _reshape(array: Array, target: ModelInput, source: str) -> Array:
    if not target.shape:
        return array
    rows, have, want = len(array), array.shape[1:], target.shape[1:]
    # Axes of size 1 come and go, and a sample may be flattened: neither reorders values.
    squeezed = tuple(size for size in have if size != 1)
    remaining = iter(squeezed)
    unsqueezed = tuple(1 if size == 1 else next(remaining, 1) for size in want)
    for shape in (have, unsqueezed, (math.prod(have),)):
        same_values = len(shape) == len(want) and math.prod(shape) == math.prod(have)
        if same_values and all(wanted in (None, size) for size, wanted in zip(shape, want, strict=True)):
            return array.reshape(rows, *shape)
    swapped = len(have) == 3 and want in ((*have[1:], have[0]), (have[2], *have[:2]))
    raise SetupError(
        f"{source}: a sample of shape {list(have)} does not fit the model's input {target}"
        + ("; the channels are at the other end (see 'layout')" if swapped else "")
    )


def _cast(array: Array, target: ModelInput, source: str) -> Array:
    if array.dtype == target.dtype:
        return array
    if (array.dtype.kind == "U") != (target.dtype.kind == "O"):
        raise SetupError(f"{source}: {array.dtype} values cannot feed the model's input {target}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(target.dtype)
    # Rounding to a narrower float is expected; overflowing it is not.
    lost = np.isinf(cast) & np.isfinite(array) if target.dtype.kind == "f" else cast != array
    if lost.any():
        raise SetupError(f"{source}: the value {array[lost][0]} does not fit the model's input {target}")
    return cast
