"""How far one array is from another, element by element, and how to say so."""

from dataclasses import dataclass
from decimal import ROUND_UP, Context

import numpy as np

from harness.inference.graphs.tensors import Array, family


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
