"""What changed since an earlier report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from pytest_model_matrix.display import one_line
from pytest_model_matrix.report.provenance import Upheaval, identity
from pytest_model_matrix.report.readings import Gauge, readings
from pytest_model_matrix.results import Outcome, Report, Result

CHANGES_SHOWN = 20
MOVES_SHOWN = 3
MINOR_WEIGHT = 0.1


class Trend(StrEnum):
    """From the most to the least urgent."""

    BROKE = "newly red"
    WORSE = "worse"
    STOPPED = "now skipped"
    REMOVED = "not in this run"
    UNMEASURED = "no longer measured"
    SLOWER = "slower"
    CHANGED = "changed"
    OTHER = "other outcome"
    FIXED = "fixed"
    BETTER = "better"
    FASTER = "faster"
    ADDED = "new"

    @property
    def rank(self) -> int:
        return list(Trend).index(self)


class Move(Struct):
    """One thing about a test that is not as it was."""

    trend: Trend
    text: str
    size: float = 0.0  # as a share of the number, so that metrics of any unit can be ranked

    @property
    def urgency(self) -> tuple[int, float]:
        return self.trend.rank, -self.size


class Change(Struct):
    result: Result  # the earlier result, for a test that is not in this run
    moves: list[Move]  # the worst first
    causes: list[str] = []

    @property
    def trend(self) -> Trend:
        """A test that is worse in anything is worse, however much else improved."""
        return self.moves[0].trend

    @property
    def detail(self) -> str:
        rest = len(self.moves) - MOVES_SHOWN
        return "; ".join([it.text for it in self.moves[:MOVES_SHOWN]] + [f"and {rest} more"] * (rest > 0))


def move_of(gauge: Gauge, before: float, now: float, scale: float = 0.0) -> Move:
    if not gauge.is_directed:
        trend = Trend.CHANGED
    elif gauge.is_worse(before, now):
        trend = Trend.SLOWER if gauge.is_timing else Trend.WORSE
    else:
        trend = Trend.FASTER if gauge.is_timing else Trend.BETTER
    size = (
        abs(now - before) / (max(abs(before), abs(now), scale) or 1) * (MINOR_WEIGHT if gauge.is_minor else 1)
    )
    earlier = gauge.metric.shown_loss(before) if gauge.is_loss else gauge.shown(before)
    return Move(trend, f"{gauge.title} {earlier} → {gauge.shown(now)}", size)


def pair_up(report: Report, baseline: Report) -> list[tuple[Result | None, Result | None]]:
    """(earlier, present) for every test: by node id, else by a name that each report has only once."""
    unpaired = {test.nodeid or test.name: test for test in baseline.tests}
    earlier = [unpaired.pop(test.nodeid or test.name, None) for test in report.tests]
    names = Counter(test.name for test in [*report.tests, *baseline.tests])
    moved = {test.name: key for key, test in unpaired.items() if names[test.name] == 2}
    pairs: list[tuple[Result | None, Result | None]] = []
    for before, now in zip(earlier, report.tests, strict=True):
        was_moved = before is None and now.name in moved
        pairs.append((unpaired.pop(moved[now.name]) if was_moved else before, now))
    return pairs + [(before, None) for before in unpaired.values()]


def changes_since(report: Report, baseline: Report) -> list[Change]:
    """One for each test that differs, the worst first."""
    upheaval, changes = Upheaval(baseline, report), []
    for before, now in pair_up(report, baseline):
        if before and now:
            if moves := sorted(_moves(before, now), key=lambda move: move.urgency):
                changes.append(Change(now, moves, upheaval.of_test(before.inputs, now.inputs)))
        elif now:
            trend = Trend.BROKE if now.outcome.is_red else Trend.ADDED
            changes.append(Change(now, [Move(trend, f"new, {now.outcome}")]))
        elif before and report.shard is None:  # a shard lacks most tests by design
            changes.append(Change(before, [Move(Trend.REMOVED, f"was {before.outcome}")]))
    return sorted(changes, key=lambda change: (change.moves[0].urgency, change.result.name))


def _moves(before: Result, now: Result) -> Iterator[Move]:
    if before.outcome is not now.outcome:
        yield Move(outcome_trend(before.outcome, now.outcome), f"{before.outcome} → {now.outcome}")
    present = readings(now)
    for key, old in readings(before).items():
        if (new := present.get(key)) is not None:
            if new.gauge.has_moved(old.value, new.value):
                yield move_of(new.gauge, old.value, new.value, max(old.scale, new.scale))
        elif now.outcome.succeeded and not old.gauge.is_timing:
            yield Move(Trend.UNMEASURED, f"{old.gauge.title} {old.gauge.shown(old.value)} → none")


def outcome_trend(before: Outcome, now: Outcome) -> Trend:
    if now is Outcome.SKIPPED:
        return Trend.STOPPED
    if now.is_red and not before.is_red:
        return Trend.BROKE
    return Trend.FIXED if now.succeeded and before.is_red else Trend.OTHER


def trend_counts(changes: Sequence[Change]) -> Counter[Trend]:
    return Counter(change.trend for change in changes)


def overview(changes: Sequence[Change], baseline: Report) -> str:
    """Such as "since the baseline of 2027-01-02 03:00 UTC: 4 worse, 1 faster"."""
    tally = ", ".join(f"{count:,} {trend}" for trend, count in trend_counts(changes).items())
    return (
        f"since the baseline{f' of {when}' if (when := identity(baseline)) else ''}: {tally or 'no change'}"
    )


def baseline_lines(report: Report, baseline: Report, at_most: int | None = None) -> list[str]:
    """For a terminal. A filtered run lacks many tests, so a short list only counts those."""
    changes = changes_since(report, baseline)
    lines = [overview(changes, baseline)]
    if of_run := Upheaval(baseline, report).of_run():
        lines.append(f"the runs differ: {'; '.join(of_run)}")
    listed = [it for it in changes if at_most is None or it.trend not in (Trend.ADDED, Trend.REMOVED)]
    width = max((len(it.trend) for it in listed[:at_most]), default=0)
    for change in listed[:at_most]:
        lines.append(f"{change.trend:{width}}  {change.result.name}: {change.detail}")
        lines += [f"{'':{width}}    with {'; '.join(change.causes)}"] if change.causes else []
    if at_most is not None and len(listed) > at_most:
        lines.append(f"... and {len(listed) - at_most} more; --html shows all")
    return list(map(one_line, lines))
