"""Each test over many nights: when a number first moved, what changed then, and what is flaky."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from pytest_model_matrix.display import counted
from pytest_model_matrix.report.baseline import Move, Trend, move_of, outcome_trend
from pytest_model_matrix.report.merge import is_red
from pytest_model_matrix.report.phrases import tally
from pytest_model_matrix.report.provenance import Upheaval, moment, started_at
from pytest_model_matrix.report.readings import Gauge, readings
from pytest_model_matrix.results import Inputs, Outcome, Report, Result

T = TypeVar("T")
STEADY_NIGHTS = 3  # a timing is the median of so many nights, so that one busy machine is no finding
_SAY_NOTHING = (None, Outcome.SKIPPED, Outcome.XFAILED, Outcome.BLOCKED, Outcome.INTERRUPTED)


class Night(NamedTuple):
    label: str
    run: Report  # without its tests
    is_red: bool
    tally: str
    changes: list[str]  # since the night before
    reused: int  # passes that were not measured on this night


@dataclass
class Series:
    """Lists by night hold None where there is nothing, and may end early."""

    gauge: Gauge
    values: list[float | None] = field(default_factory=list)
    gates: list[float | None] = field(default_factory=list)
    scale: float = 0.0


@dataclass
class Record:
    """All nights of one test."""

    nodeid: str
    name: str
    labels: list[str] = field(default_factory=list)
    outcomes: list[Outcome | None] = field(default_factory=list)
    inputs: list[Inputs | None] = field(default_factory=list)
    series: dict[str, Series] = field(default_factory=dict)

    def add(self, night: int, result: Result) -> None:
        self.nodeid, self.labels = result.nodeid or result.name, result.labels
        _put(self.outcomes, night, result.outcome)
        _put(self.inputs, night, result.inputs)
        for key, reading in readings(result).items():
            if (series := self.series.get(key)) is None:
                series = self.series[key] = Series(reading.gauge)
            series.gauge, series.scale = reading.gauge, reading.scale
            _put(series.values, night, reading.value)
            if reading.gate is not None:
                _put(series.gates, night, reading.gate)


def _put(by_night: list[T | None], night: int, value: T | None) -> None:
    """Most values are as they were the night before, and then share their memory."""
    if len(by_night) != night:
        by_night[night:] = []
        by_night += [None] * (night - len(by_night))
    by_night.append(by_night[-1] if night and by_night[-1] == value else value)


class Turn(NamedTuple):
    """The night on which something became different."""

    night: int
    causes: list[str]


class Shift(NamedTuple):
    """From the first night to the last, or from the best night if that would hide a fall."""

    move: Move
    first: Turn
    largest: Turn | None = None  # if that was on another night
    key: str = ""  # of its series


class Finding(NamedTuple):
    record: Record
    shifts: list[Shift]  # the worst first
    flakiness: str


class History:
    def __init__(self, reports: Iterable[tuple[str, Report]]) -> None:
        """Reports with their files' names, the oldest first. Only one is held at a time."""
        self.nights: list[Night] = []
        self._records: dict[str, Record] = {}
        for file, report in reports:
            self._add(file, report)

    def findings(self) -> list[Finding]:
        """One for each test, the worst first."""
        found = [
            Finding(it, sorted(self._shifts(it), key=lambda shift: shift.move.urgency), self._flakiness(it))
            for it in self._records.values()
        ]
        found.sort(key=lambda it: (not it.flakiness, it.record.name, it.record.nodeid))
        return sorted(found, key=lambda it: it.shifts[0].move.urgency if it.shifts else (len(Trend), 0))

    def when(self, turn: Turn) -> str:
        causes = "; ".join(turn.causes)
        return self.nights[turn.night].label + (f", with {causes}" if causes else "")

    def _add(self, file: str, report: Report) -> None:
        night, started, run = len(self.nights), started_at(report), replace(report, tests=[])
        changes = Upheaval(self.nights[-1].run, run).of_run() if self.nights else []
        label = file if started is None else moment(started)
        outcomes, reused = tally(report.tests) or "no tests", sum(test.reused for test in report.tests)
        self.nights.append(Night(label, run, is_red(report), outcomes, changes, reused))
        tonight = {test.nodeid or test.name: test for test in report.tests}
        absent = {it.name: key for key, it in self._records.items() if key not in tonight}
        for key, test in tonight.items():
            if key not in self._records:
                has_moved = test.name in absent and report.shard is None  # to another matrix file
                record = self._records.pop(absent.pop(test.name)) if has_moved else Record(key, test.name)
                self._records[key] = record
            self._records[key].add(night, test)

    def _upheaval(self, before: int, now: int) -> Upheaval:
        return Upheaval(self.nights[before].run, self.nights[now].run)

    def _turn(self, record: Record, before: int, now: int) -> Turn:
        return Turn(now, self._upheaval(before, now).of_test(record.inputs[before], record.inputs[now]))

    def _shifts(self, record: Record) -> Iterator[Shift]:
        ran = _present(record.outcomes)
        last, outcome = ran[-1]
        if last < len(self.nights) - 1 and self.nights[-1].run.shard is None:
            yield Shift(Move(Trend.REMOVED, f"was {outcome}"), Turn(last + 1, []))
        elif not outcome.succeeded:
            before, was = next(((it, was) for it, was in reversed(ran) if was.succeeded), (last, outcome))
            if was.succeeded:
                since = next(night for night, _ in ran if night > before)
                move = Move(outcome_trend(was, outcome), f"{was} → {outcome}")
                yield Shift(move, self._turn(record, before, since))
            elif outcome.is_red:
                yield Shift(Move(Trend.BROKE, f"{outcome}, and has never passed"), Turn(ran[0][0], []))
        for key, series in record.series.items():
            gauge, end = series.gauge, len(series.values) - 1
            if shift := (self._timing_shift if gauge.is_timing else self._shift)(record, series):
                yield shift._replace(key=key)
            if end < last and outcome.succeeded and not gauge.is_timing:
                since = next(night for night, _ in ran if night > end)
                yield Shift(Move(Trend.UNMEASURED, gauge.title), self._turn(record, end, since), key=key)

    def _shift(self, record: Record, series: Series) -> Shift | None:
        if len(set(series.values) - {None}) < 2:
            return None
        gauge, points = series.gauge, _present(series.values)
        points = _since_its_best(gauge, points)
        start, end = points[0][1], points[-1][1]
        steps = [(before, now) for before, now in pairwise(points) if before[1] != now[1]]
        first = next((step for step in steps if gauge.has_moved(start, step[1][1])), None)
        if first is None:
            return None
        largest = max(steps, key=lambda step: abs(step[1][1] - step[0][1]))
        if gauge.has_moved(start, end):
            move = move_of(gauge, start, end, series.scale)
        else:
            move = Move(Trend.CHANGED, f"{gauge.title} left {gauge.shown(start)}, and came back")
        first_turn, largest_turn = (self._turn(record, before[0], now[0]) for before, now in (first, largest))
        return Shift(move, first_turn, None if largest is first else largest_turn)

    def _timing_shift(self, record: Record, series: Series) -> Shift | None:
        gauge, values = series.gauge, [value for value in series.values if value is not None]
        span = STEADY_NIGHTS if len(values) > STEADY_NIGHTS + 1 else 1
        start, end = median(values[:span]), median(values[-span:])
        if not gauge.has_moved(start, end):
            return None
        nights = [night for night, _ in _present(series.values)]
        is_like_the_end = [gauge.has_moved(start, it) and (it > start) == (end > start) for it in values]
        lasting = (
            at
            for at in range(1, len(values))
            if is_like_the_end[at] and median(is_like_the_end[at : at + span]) > 0.5
        )
        at = next(lasting, len(values) - 1)
        return Shift(move_of(gauge, start, end), self._turn(record, nights[at - 1], nights[at]))

    def _flakiness(self, record: Record) -> str:
        """One red spell is a fault that was mended, unless it ended with nothing changed."""
        reasons = []
        if retried := record.outcomes.count(Outcome.FLAKY):
            reasons.append(f"passed only on a retry on {counted(retried, 'night')}")
        judged = [(night, it) for night, it in _present(record.outcomes) if it not in _SAY_NOTHING]
        ends = [(red, green) for (red, a), (green, b) in pairwise(judged) if a.is_red and not b.is_red]
        if len(ends) > 1 or any(self._is_same(record, *end) for end in ends):
            red = sum(outcome.is_red for _, outcome in judged)
            reasons.append(
                f"red on {red} of {counted(len(judged), 'night')}, and green again "
                + (f"{len(ends)} times" if len(ends) > 1 else "with nothing changed")
            )
        return "; ".join(reasons)

    def _is_same(self, record: Record, before: int, now: int) -> bool:
        return self._upheaval(before, now).is_same_commit and not self._turn(record, before, now).causes


def _since_its_best(gauge: Gauge, points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """An early gain must not hide a later fall. All the points, unless it does."""

    def has_fallen(before: float, now: float) -> bool:
        return gauge.is_directed and gauge.is_worse(before, now) and gauge.has_moved(before, now)

    best, end = 0, points[-1][1]
    for at, (_, value) in enumerate(points):
        if not gauge.is_worse(points[best][1], value):
            best = at
    return points[best:] if has_fallen(points[best][1], end) and not has_fallen(points[0][1], end) else points


def _present(by_night: Sequence[T | None]) -> list[tuple[int, T]]:
    return [(night, value) for night, value in enumerate(by_night) if value is not None]


def in_runs(by_night: Iterable[T]) -> list[T | list[int]]:
    """A value that is followed by `[n]` holds for n more nights."""
    runs: list[T | list[int]] = []
    for value, run in groupby(by_night):
        more = len(list(run)) - 1
        runs += (value, [more]) if more else (value,)
    return runs
