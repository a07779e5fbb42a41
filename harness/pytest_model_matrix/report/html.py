"""The two self-contained pages: of a run, and of many nights.

The first is whole without its script, which only filters and pages. The second needs it for the charts.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import msgspec
from markupsafe import Markup

from pytest_model_matrix.display import counted, printable, some_of
from pytest_model_matrix.report import charts
from pytest_model_matrix.report.baseline import changes_since, pair_up, trend_counts
from pytest_model_matrix.report.comparisons import comparison_tables, losses
from pytest_model_matrix.report.drift import unchecked_drift
from pytest_model_matrix.report.history import Finding, History, Series, Shift, in_runs
from pytest_model_matrix.report.junit import flatten
from pytest_model_matrix.report.merge import failures_of, is_red
from pytest_model_matrix.report.phrases import (
    duration,
    headline,
    outcome_counts,
    rerun_command,
    rounded,
    tally,
    times,
)
from pytest_model_matrix.report.provenance import Upheaval, identity, moment, short_commit, started_at
from pytest_model_matrix.report.readings import DECLARATIONS
from pytest_model_matrix.report.storage import write_file
from pytest_model_matrix.results import Report, Result

_DIGEST_DIGITS = 12


def write_html(report: Report, path: Path, baseline: Report | None = None) -> None:
    _write_page(path, "run.html", ["page.js"], _contents(report, baseline))


def write_history(history: History, findings: Sequence[Finding], path: Path) -> None:
    names = Counter(it.record.name for it in findings)
    contents = {
        "history": history,
        "findings": findings,
        "counts": Counter(it.shifts[0].move.trend for it in findings if it.shifts),
        "labels": sorted(Counter(label for it in findings for label in it.record.labels).items()),
        "title_of": lambda record: record.name if names[record.name] == 1 else record.nodeid,
        "charts_of": _chart_data,
    }
    _write_page(path, "history.html", ["history.js", "page.js"], contents)


def _write_page(path: Path, template: str, scripts: list[str], contents: dict[str, Any]) -> None:
    script = "\n".join(map(_resource, scripts))
    page = (
        _environment()
        .get_template(template)
        .render(
            style=Markup(_resource("page.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            **contents,
        )
    )
    write_file(path, printable(page).encode())


def _contents(report: Report, baseline: Report | None) -> dict[str, Any]:
    tests = report.tests
    tables = comparison_tables(tests)
    for table in tables:
        table.rows.sort(key=lambda row: not row.result.outcome.is_red)
    tables.sort(key=lambda table: (not table.rows[0].result.outcome.is_red, -len(table.rows)))
    numbers = {id(test): number for number, test in enumerate(tests)}
    earlier = {id(now): before for before, now in pair_up(report, baseline) if before} if baseline else {}
    names = Counter(test.name for test in tests)
    return {
        "report": report,
        "red": is_red(report),
        "counts": outcome_counts(tests),
        "labels": sorted(Counter(label for test in tests for label in test.labels).items()),
        "started": started_at(report),
        "failures": failures_of(tests),
        "baseline": baseline,
        "changes": changes_since(report, baseline) if baseline else None,
        "upheaval": Upheaval(baseline, report).of_run() if baseline else [],
        "unchecked": unchecked_drift(report),
        "comparisons": [(it, charts.loss_axis(it), charts.speedup_axis(it)) for it in tables],
        "timeline": charts.timeline(tests),
        "listed": sorted(tests, key=lambda test: (not test.outcome.is_red, -test.seconds, test.name)),
        "number_of": lambda test: numbers.get(id(test)),
        "title_of": lambda test: test.name if names[test.name] == 1 else test.nodeid or test.name,
        "earlier_losses": lambda test: losses(earlier[id(test)]) if id(test) in earlier else {},
    }


def _facts(test: Result) -> Iterator[tuple[str, str]]:
    """Its inputs and metrics, as far as a person would read them. The JSON report has every digit."""
    if inputs := test.inputs:
        yield from ((key, digest[:_DIGEST_DIGITS]) for key, digest in (inputs.models | inputs.data).items())
        yield from inputs.runtime.items()
    yield from flatten({name: _rounded(it) for name, it in test.metrics.items() if name not in DECLARATIONS})


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(it) for name, it in value.items()}
    if isinstance(value, list | tuple) and all(isinstance(it, str | float | int) for it in value):
        return ", ".join(str(_rounded(it)) for it in value) or None
    return rounded(value) if isinstance(value, float) else value


def _chart_data(finding: Finding) -> str:
    """What history.js draws: the outcomes, and the series with those that moved first."""
    shifts = {shift.key: shift for shift in reversed(finding.shifts)}
    record = finding.record
    order = dict.fromkeys([*(shift.key for shift in finding.shifts if shift.key), *record.series])
    outcomes = [outcome and outcome.value for outcome in record.outcomes]
    data = [in_runs(outcomes), [_chart(record.series[key], shifts.get(key)) for key in order]]
    # Nothing in a script element may look like its end, or like a comment.
    text = msgspec.json.encode(data).decode().replace("<", r"\u003c")
    return Markup(text)


def _chart(series: Series, shift: Shift | None) -> list[object]:
    gauge = series.gauge
    factor, digits = 100 if gauge.metric.unit == "%" else 1, 3 if gauge.is_timing else 6
    unit = gauge.metric.loss_unit if gauge.is_loss else gauge.metric.unit.strip()

    def drawn(values: list[float | None]) -> list[object]:
        runs = in_runs(values)
        return [float(f"{factor * it:.{digits}g}") if isinstance(it, float | int) else it for it in runs]

    moved = shift and [shift.first.night, shift.move.trend]
    title = printable(gauge.title)
    return [title, printable(unit), drawn(series.values), drawn(series.gates), moved, gauge.is_timing]


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for function in (
        *(counted, some_of, duration, headline, times, tally, flatten, rerun_command),
        *(identity, moment, short_commit, trend_counts),
    ):
        environment.filters[function.__name__] = function
    environment.filters["facts"] = _facts
    return environment


def _resource(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")
