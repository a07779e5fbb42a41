"""The gate `max_drift`: how far a metric may move from the baseline, in either direction."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pytest_model_matrix.measures import Limit
from pytest_model_matrix.options import flag_for_pytest
from pytest_model_matrix.report.provenance import input_changes
from pytest_model_matrix.report.readings import Reading, declared_limits, readings, value_gauges
from pytest_model_matrix.results import Outcome, Report, Result

DRIFT = "max_drift"
UNCHECKED = "max_drift is not checked: "
_STILL_HELD = (
    "\n  it did not pass in the baseline either, so it is still held to its numbers from before that; "
    "to accept the move, make the baseline from a run without one"
)
_ROUNDING = 1e-12  # 0.9 - 0.89 is not 0.01 in floats, yet it meets a limit of 0.01


class DriftJudge:
    """Holds tests to their `max_drift` as they end. A merge that has a baseline holds them to it again."""

    def __init__(self, baseline: Report | None, file: Path | None) -> None:
        self._file = file
        tests = baseline.tests if baseline else []
        names = Counter(test.name for test in tests)
        self._by_name = {test.name: test for test in tests if names[test.name] == 1}
        self._by_id = {test.nodeid: test for test in tests if test.nodeid}

    def __call__(self, result: Result) -> None:
        if result.outcome.succeeded and (limits := drift_limits(result)):
            self._judge(result, limits)
        self.hand_on(result)

    def hand_on(self, result: Result) -> None:
        """This report may be the next baseline, where a test that did not pass must accept no drift."""
        if not (result.outcome.succeeded or result.drifts_from) and (before := self._earlier(result)):
            gated = {it.metric for it in (*drift_limits(before), *drift_limits(result))}
            values = {key: it.value for key, it in readings(before).items() if it.gauge.metric.name in gated}
            result.drifts_from = values | before.drifts_from

    def _earlier(self, result: Result) -> Result | None:
        return self._by_id.get(result.nodeid) or self._by_name.get(result.name)

    def _judge(self, result: Result, limits: Sequence[Limit]) -> None:
        before = self._earlier(result)
        result.notes = [note for note in result.notes if not note.startswith(UNCHECKED)]
        if before is None:
            why = "the baseline lacks this test" if self._file else "no baseline was given"
            result.notes.append(UNCHECKED + why)
            return
        if before.nodeid != result.nodeid:
            remark = f"max_drift is measured from {before.nodeid or before.name}, which has the same name"
            result.notes = [*dict.fromkeys([*result.notes, remark])]
        earlier = {key: it.value for key, it in readings(before).items()} | before.drifts_from
        present, all_gauges = readings(result), value_gauges(result)
        problems, lacking = [], []
        for limit in limits:
            gauges = [it for it in all_gauges if limit in it.limits]
            if not any(it.key in present for it in gauges):
                problems.append(f"max_drift cannot apply: this test gave no {limit.metric}")
                continue
            for gauge in gauges:
                if gauge.key not in earlier:
                    lacking.append(gauge.title)
                elif gauge.key not in present:
                    problems.append(f"max_drift cannot apply: the {gauge.title} is no longer a number")
                elif problem := _drift_problem(limit, earlier[gauge.key], present[gauge.key]):
                    problems.append(problem)
        if lacking:
            result.notes.append(f"{UNCHECKED}the baseline has no {', '.join(lacking)}")
        if problems:
            causes = input_changes(before.inputs, result.inputs)
            problems += [f"\n  since the baseline: {'; '.join(causes)}"] if causes else []
            problems += [_STILL_HELD] if before.drifts_from else []
            result.outcome, result.reason = Outcome.FAILED, "\n".join(problems)
            result.rerun_flags = [*result.rerun_flags, f"{flag_for_pytest('baseline')}={self._file}"]


def drift_limits(result: Result) -> list[Limit]:
    return [limit for limit in declared_limits(result) if limit.rule == DRIFT]


def unchecked_drift(report: Report) -> dict[str, list[str]]:
    """The names of the tests whose `max_drift` was not checked, by the note that says why."""
    names: dict[str, list[str]] = {}
    for test in report.tests:
        for note in test.notes:
            if note.startswith(UNCHECKED):
                names.setdefault(note, []).append(test.name)
    return names


def _drift_problem(limit: Limit, before: float, now: Reading) -> str:
    gauge, metric = now.gauge, now.gauge.metric
    allowed = limit.value * (abs(before) if limit.relative else 1)
    if abs(now.value - before) <= allowed + _ROUNDING * max(abs(before), abs(now.value)):
        return ""
    more = next((it for it in range(9) if gauge.shown(before, it) != gauge.shown(now.value, it)), 9)
    amount = (
        f"{100 * limit.value:g}% of that"
        if limit.relative
        else f"{limit.value * (100 if metric.unit == '%' else 1):g} {metric.loss_unit}".rstrip()
    )
    return (
        f"the {gauge.title} {'rose' if now.value > before else 'fell'} to {gauge.shown(now.value, more)} "
        f"from the baseline's {gauge.shown(before, more)}; max_drift is {amount}"
    )
