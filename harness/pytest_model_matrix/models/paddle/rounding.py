"""The one op that stands for all of Paddle's ways to quantize an activation, and its two translations."""

from dataclasses import dataclass

import numpy as np

from pytest_model_matrix.models.paddle.program import Op
from pytest_model_matrix.models.paddle.writer import Writer

FAKE_ROUNDING = "fake quantization"
ROUNDING = "quantization"

_UINT8_MAX = 255
_JUST_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))  # so that no sum is itself rounded up


@dataclass(frozen=True)
class Grid:
    """The values `n * scale / levels`, for each whole n from `low` to `high`."""

    scale: float = 1.0
    levels: int = 127
    low: int = -127
    high: int = 127
    ties_to_even: bool = False

    @property
    def step(self) -> float:
        return self.scale / self.levels

    def holds(self, other: "Grid") -> bool:
        return self.step == other.step and self.low <= other.low and other.high <= self.high


def rounding(type: str, source: str, result: str, grid: Grid) -> Op:
    return Op(type, {"X": [source]}, {"Out": [result]}, {"grid": grid})


def grid_of(op: Op) -> Grid:
    return op.attr("grid", Grid())


def in_float(w: Writer, op: Op) -> str:
    """Paddle's arithmetic. QuantizeLinear divides where Paddle multiplies, and breaks ties otherwise."""
    grid, x = grid_of(op), op.input()
    inverse = np.float32(grid.levels) * (np.float32(1) / np.float32(grid.scale))
    steps = w.add("Clip", w.add("Mul", x, np.array(inverse)), w.number(grid.low, x), w.number(grid.high, x))
    if grid.ties_to_even:
        whole = w.add("Round", steps)
    else:
        size = w.add("Floor", w.add("Add", w.add("Abs", steps), np.array(_JUST_UNDER_HALF)))
        whole = w.add("Mul", size, w.add("Sign", steps))
    return w.add("Mul", whole, w.number(grid.step, x))


def in_integers(w: Writer, op: Op) -> str:
    """The grid starts at uint8's 0, so only its top needs a Clip. One in float would block the fusion."""
    grid = grid_of(op)
    step, zero = np.array(grid.step, np.float32), np.array(-grid.low, np.uint8)
    integers = w.add("QuantizeLinear", op.input(), step, zero)
    if grid.high - grid.low < _UINT8_MAX:
        integers = w.add("Clip", integers, "", np.array(grid.high - grid.low, np.uint8))
    return w.add("DequantizeLinear", integers, step, zero)
