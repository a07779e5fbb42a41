"""Holding a model's outputs to known values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, family
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.graphs.tensors import (
    Tolerance,
    converted,
    count_nan,
    distances,
    element,
    magnitudes,
    passing_tolerances,
    shown,
    type_name,
    typed,
)
from pytest_model_matrix.kinds.golden import Expected


@dataclass(frozen=True)
class Known:
    """What one output should be."""

    keys: Expected
    stored: Array | None = None  # from a file; else the values are in `keys`
    exact_type: bool = False


@dataclass
class Judge:
    tolerance: Tolerance
    equal_nan: bool
    metrics: dict[str, Any]
    compared: int = 0  # numbers and strings; NaN is neither
    has_nonzero: bool = False
    zeros_would_fail: bool = False

    def problems(self, outputs: Mapping[str, Array], known: Mapping[str, Known]) -> list[str]:
        found = []
        for name in known:
            try:
                self._compare(name, outputs[name], known[name])
            except Failure as failure:
                found.append(str(failure))
        return found

    def require_meaningful(self, *, allow_empty: bool) -> None:
        if not self.compared and not allow_empty:
            raise SetupError(
                "nothing was compared: the outputs are empty or all NaN, or only their shapes are given\n\n"
                "  if that is all there is to know, say `allow_empty: true`"
            )
        if self.has_nonzero and not self.zeros_would_fail:
            raise SetupError(
                f"the tolerance ({self.tolerance}) is so wide that outputs of all zeros would pass"
            )

    def _compare(self, name: str, actual: Array, known: Known) -> None:
        keys = known.keys
        if keys.shape is not None and list(actual.shape) != keys.shape:
            raise _wrong_shape(name, actual, tuple(keys.shape))
        if (nans := count_nan(actual)) and not self.equal_nan:  # also where a stride would step over them
            raise Failure(
                f"{name}: {nans} of {actual.size} values are NaN (if they should be: `equal_nan: true`)"
            )
        if known.stored is not None:
            positions, expected = _align(name, actual, _stored(name, actual, known), keys)
        elif keys.values is not None:
            values = typed(keys.values, actual.dtype, f"the expected {name!r}")
            positions, expected = _align(name, actual, values, keys)
        elif keys.fill is not None:
            fill = typed(keys.fill, actual.dtype, f"the expected {name!r}")
            if fill.ndim:
                raise SetupError(f"the expected {name!r}: 'fill' is one value; a list goes in 'values'")
            if not actual.size and keys.shape is None:
                raise Failure(f"{name} is empty: its shape is {list(actual.shape)}")
            positions, expected = _align(name, actual, np.full(actual.shape, fill), keys)
        else:
            return
        self._compare_values(name, actual, positions, expected)

    def _compare_values(self, name: str, actual: Array, positions: Array, expected: Array) -> None:
        picked = actual.ravel()[positions]
        distance = distances(picked, expected, equal_nan=self.equal_nan)
        # rtol would let a large index be off by one.
        scale = magnitudes(expected) if family(actual.dtype) == "float" else np.zeros(expected.shape)
        allowed = self.tolerance.atol + self.tolerance.rtol * scale
        self._take_stock(expected, distance, allowed)
        wrong = int(np.count_nonzero(distance > allowed))
        if not wrong:
            return
        worst = int((distance - allowed).argmax())
        passing = " or ".join(f"{{{it}}}" for it in passing_tolerances(distance, scale, self.tolerance))
        raise Failure(
            f"{name}: {wrong} of {distance.size} values differ\n\n"
            f"  worst: {element(name, actual.shape, positions[worst])} is {shown(picked[worst])}, "
            f"expected {shown(expected[worst])}\n"
            f"  allowed: {{{self.tolerance}}}\n"
            f"  {f'would pass with: {passing}' if passing else 'no tolerance would pass'}"
        )

    def _take_stock(self, expected: Array, distance: Array, allowed: Array) -> None:
        self.compared += expected.size - count_nan(expected)
        from_zero = distances(np.zeros_like(expected), expected)
        self.has_nonzero |= bool(from_zero.any())
        self.zeros_would_fail |= bool((from_zero > allowed).any())
        worst = float(distance[np.isfinite(distance)].max(initial=self.metrics.get("absolute_error", 0.0)))
        self.metrics.update(compared=self.compared, absolute_error=worst)


def _stored(name: str, actual: Array, known: Known) -> Array:
    """A file may hold wider floats or integers than the model gives, as numpy's defaults are."""
    assert known.stored is not None
    ours, theirs = actual.dtype, known.stored.dtype
    if family(ours) != family(theirs) or (known.exact_type and type_name(ours) != type_name(theirs)):
        raise Failure(f"{name} has the type {type_name(ours)}, expected {type_name(theirs)}")
    return converted(known.stored, ours, f"the expected {name!r}") if family(ours) == "text" else known.stored


def _align(name: str, actual: Array, values: Array, keys: Expected) -> tuple[Array, Array]:
    """Positions in the flattened output, and the value expected at each. Nothing is broadcast by chance."""
    is_sampled = keys.stride > 1 or keys.first is not None
    rows = actual.shape[0] if actual.ndim else 1
    row_size = math.prod(actual.shape[1:])
    in_whole = np.arange(0, actual.size, keys.stride)[: keys.first]
    in_row = np.arange(0, row_size, keys.stride)[: keys.first]
    in_rows = (np.arange(rows)[:, None] * row_size + in_row).ravel()
    if keys.first is not None and (there := len(in_row if keys.each_row else in_whole)) < keys.first:
        raise Failure(f"{name} is too short for `first: {keys.first}`: there are {there} values to take")

    if values.shape == actual.shape:
        positions = in_rows if keys.each_row else in_whole
        return positions, values.ravel()[positions]
    # Whether the values may be just the elements to compare, in order, whatever their own shape.
    if keys.values is not None:
        is_list = values.ndim == 1 or is_sampled
    else:
        is_list = values.ndim == 1 and (is_sampled or keys.shape is not None)
    may_be_row = rows > 0 and (keys.each_row or (keys.shape is not None and actual.ndim > 1))
    if is_list and values.size == len(in_whole) and not keys.each_row:
        return in_whole, values.ravel()
    if is_list and values.size == len(in_row) and may_be_row:
        return in_rows, np.tile(values.ravel(), rows)
    if may_be_row and values.shape in (actual.shape[1:], (1, *actual.shape[1:])):
        return in_rows, np.tile(values.ravel()[in_row], rows)
    if not is_list:
        raise _wrong_shape(name, actual, values.shape)
    in_each_row = f" ({len(in_row)} in each row)" if actual.ndim > 1 else ""
    raise Failure(
        f"{name} has the shape {list(actual.shape)}, which gives {len(in_whole)} values to compare"
        f"{in_each_row}, but {values.size} are expected"
    )


def _wrong_shape(name: str, actual: Array, expected: tuple[int, ...]) -> Failure:
    return Failure(f"{name} has the shape {list(actual.shape)}, expected {list(expected)}")
