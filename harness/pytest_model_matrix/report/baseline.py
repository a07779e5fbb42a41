"""What changed since an earlier report."""

from collections import Counter
from enum import StrEnum

from msgspec import Struct

from pytest_model_matrix.report.comparisons import comparisons_of
from pytest_model_matrix.report.phrases import duration
from pytest_model_matrix.results import Outcome, Report, Result

# A time counts as changed when it differs by both, since less is noise on a CI machine.
TIME_FACTOR = 2.0
TIME_SECONDS = 1.0


class Trend(StrEnum):
    """From the most to the least urgent."""

    BROKE = "newly red"
    STOPPED = "now skipped"
    REMOVED = "not in this run"
    WORSE = "more loss"
    SLOWER = "slower"
    OTHER = "other outcome"
    FIXED = "fixed"
    BETTER = "less loss"
    FASTER = "faster"
    ADDED = "new"


class Change(Struct):
    trend: Trend
    result: Result  # the earlier result, for a test that is not in this run
    detail: str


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
    changes = []
    for before, now in pair_up(report, baseline):
        if before and now:
            changes += _outcome_change(before, now) + _loss_change(before, now) + _time_change(before, now)
        elif now:
            changes.append(
                Change(Trend.BROKE if now.outcome.is_red else Trend.ADDED, now, f"new, {now.outcome}")
            )
        elif before and report.shard is None:  # a shard lacks most tests by design
            changes.append(Change(Trend.REMOVED, before, f"was {before.outcome}"))
    urgency = list(Trend)
    return sorted(changes, key=lambda change: (urgency.index(change.trend), change.result.name))


def _outcome_change(before: Result, now: Result) -> list[Change]:
    if before.outcome is now.outcome:
        return []
    if now.outcome is Outcome.SKIPPED:
        trend = Trend.STOPPED
    elif now.outcome.is_red and not before.outcome.is_red:
        trend = Trend.BROKE
    elif now.outcome.succeeded and before.outcome.is_red:
        trend = Trend.FIXED
    else:
        trend = Trend.OTHER
    return [Change(trend, now, f"{before.outcome} → {now.outcome}")]


def losses(result: Result) -> dict[tuple[str, str], float]:
    """The loss by metric and reference."""
    rows = comparisons_of(result)
    return {
        (it.headline.name, it.against): it.difference.loss for it in rows if it.difference.loss is not None
    }


def _loss_change(before: Result, now: Result) -> list[Change]:
    earlier = losses(before)
    for row in comparisons_of(now):
        metric, loss = row.headline, row.difference.loss
        was = earlier.get((metric.name, row.against))
        if loss is not None and was is not None and metric.shown_loss(was) != metric.shown_loss(loss):
            change = f"{metric.shown_loss(was)} → {metric.shown_loss(loss)} {metric.loss_unit or metric}"
            return [
                Change(Trend.WORSE if loss > was else Trend.BETTER, now, f"{change} against {row.against}")
            ]
    return []


def _time_change(before: Result, now: Result) -> list[Change]:
    if not (before.outcome.succeeded and now.outcome.succeeded):
        return []
    shorter, longer = sorted((before.seconds, now.seconds))
    if longer < shorter * TIME_FACTOR or longer - shorter < TIME_SECONDS:
        return []
    trend = Trend.SLOWER if now.seconds > before.seconds else Trend.FASTER
    return [Change(trend, now, f"{duration(before.seconds)} → {duration(now.seconds)}")]
