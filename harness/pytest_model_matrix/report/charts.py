"""The geometry of the page's charts. Positions are percentages of a chart's width."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pytest_model_matrix.report.comparisons import ComparisonTable
from pytest_model_matrix.results import Result

# One ruined model must not squeeze the others to a dot: the axis ends at this many times the allowance.
LOSS_AXIS_REACH = 6
MARGIN = 0.04


class Axis(NamedTuple):
    low: float
    high: float
    label: Callable[[float], str]
    ticks_at_most: int = 6

    def place(self, value: float) -> float:
        """Where `value` lies, or the end of the axis if it lies beyond."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 3)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        least = (self.high - self.low) / self.ticks_at_most
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        multiples = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [(self.place(multiple * step), self.label(multiple * step)) for multiple in multiples]


class Bar(NamedTuple):
    result: Result
    left: float
    width: float


class Timeline(NamedTuple):
    axis: Axis
    lanes: dict[str, list[Bar]]
    seconds: float


def loss_axis(table: ComparisonTable) -> Axis:
    differences = [comparison.difference for comparison in table.rows]
    values = _finite([value for one in differences for value in (0, one.loss, *(one.interval or ()))])
    allowed = max(_finite([0, *(one.allowed for one in differences)]))
    reach = LOSS_AXIS_REACH * allowed or max([1, *map(abs, values)])
    high = max(allowed, min(max(values, default=0), reach), 0.001)
    low = max(min(values, default=0), -reach)
    margin = MARGIN * (high - low)
    scale = 100 if table.headline.unit == "%" else 1
    return Axis(low - margin, high + margin, lambda loss: f"{scale * loss:g}")


def speedup_axis(table: ComparisonTable) -> Axis:
    high = max(_finite([1, *(comparison.difference.speedup for comparison in table.rows)]))
    return Axis(0, high * (1 + MARGIN), lambda speedup: f"{speedup:g}x", ticks_at_most=4)


def timeline(results: Sequence[Result]) -> Timeline | None:
    """Each shard starts at zero, so that their lengths can be compared."""
    started = [(result, result.started) for result in results if result.started is not None]
    origins: dict[str, float] = {}
    for result, start in started:
        origins[_shard(result)] = min(start, origins.get(_shard(result), start))
    offsets = [(result, start - origins[_shard(result)]) for result, start in started]
    seconds = max((offset + result.seconds for result, offset in offsets), default=0)
    if seconds <= 0:
        return None

    unit, name = (60, "min") if seconds > 600 else (1, "s")
    axis = Axis(0, seconds / unit, lambda time: f"{time:g} {name}", ticks_at_most=10)
    lanes = defaultdict(list)
    # Red bars come last, so that they are drawn over their neighbours however thin they are.
    for result, offset in sorted(offsets, key=lambda pair: pair[0].outcome.is_red):
        width = max(axis.place(result.seconds / unit), 0.25 if result.outcome.is_red else 0.05)
        lanes[result.lane].append(Bar(result, min(axis.place(offset / unit), 100 - width), width))
    return Timeline(axis, {name: lanes[name] for name in sorted(lanes, key=_natural)}, seconds)


def _shard(result: Result) -> str:
    return result.lane.partition(":")[0] if result.lane.startswith("shard ") else ""


def _natural(text: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), text)


def _finite(values: Sequence[float | None]) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]
