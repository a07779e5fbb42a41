"""A model's inputs, and how a dataset's arrays are made to fit them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.errors import Failure, suggest

Array = NDArray[Any]

_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "object"}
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
            raise Failure(f"the model's input {it.name!r} is a {it.type}, which no dataset holds") from None
        shape = tuple(size if isinstance(size, int) and size > 0 else None for size in it.shape)
        inputs.append(ModelInput(it.name, dtype, shape))
    return inputs


def token_role(input_name: str) -> str | None:
    """Which of `TOKEN_INPUTS` a model's input is, by its name."""
    name = input_name.removesuffix(":0").lower()
    return next((role for role, names in TOKEN_INPUTS.items() if name in names), None)


def fixed_batch_size(inputs: Sequence[ModelInput]) -> int | None:
    """The only batch size that the model takes, if it has one."""
    return next((it.shape[0] for it in inputs if it.shape and it.shape[0]), None)


def by_name(arrays: Mapping[str, object], inputs: Sequence[ModelInput], source: str) -> list[str]:
    """The name of the array for each input. A lone array feeds a lone input, whatever its name."""
    if len(arrays) == len(inputs) == 1:
        return list(arrays)
    for it in inputs:
        if it.name not in arrays:
            raise Failure(
                f"{source}: no array for the model's input {it}{suggest(it.name, arrays)}; "
                f"it holds {', '.join(arrays)}"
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
    raise Failure(
        f"{source}: a sample of shape {list(have)} does not fit the model's input {target}"
        + ("; the channels are at the other end (see 'layout')" if swapped else "")
    )


def _cast(array: Array, target: ModelInput, source: str) -> Array:
    if array.dtype == target.dtype:
        return array
    if (array.dtype.kind == "U") != (target.dtype.kind == "O"):
        raise Failure(f"{source}: {array.dtype} values cannot feed the model's input {target}")
    with np.errstate(invalid="ignore", over="ignore"):
        cast = array.astype(target.dtype)
    # Rounding to a narrower float is expected; overflowing it is not.
    lost = np.isinf(cast) & np.isfinite(array) if target.dtype.kind == "f" else cast != array
    if lost.any():
        raise Failure(f"{source}: the value {array[lost][0]} does not fit the model's input {target}")
    return cast
