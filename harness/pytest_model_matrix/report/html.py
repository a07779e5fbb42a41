"""One self-contained page. It is whole without its script, which only filters and pages."""

import base64
import hashlib
from collections import Counter
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from pytest_model_matrix.display import counted, printable
from pytest_model_matrix.report import charts
from pytest_model_matrix.report.baseline import changes_since, pair_up
from pytest_model_matrix.report.comparisons import comparison_tables, losses
from pytest_model_matrix.report.junit import flatten
from pytest_model_matrix.report.merge import failures_of, is_red
from pytest_model_matrix.report.phrases import (
    duration,
    headline,
    outcome_counts,
    rerun_command,
    tally,
    times,
)
from pytest_model_matrix.report.storage import write_file
from pytest_model_matrix.results import Report


def write_html(report: Report, path: Path, baseline: Report | None = None) -> None:
    template = _environment().from_string(_resource("page.html"))
    script = _resource("page.js")
    page = template.render(
        style=Markup(_resource("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **_contents(report, baseline),
    )
    write_file(path, printable(page).encode())


def _contents(report: Report, baseline: Report | None) -> dict[str, Any]:
    tests = report.tests
    tables = comparison_tables(tests)
    for table in tables:
        table.rows.sort(key=lambda row: not row.result.outcome.is_red)
    numbers = {id(test): number for number, test in enumerate(tests)}
    earlier = {id(now): before for before, now in pair_up(report, baseline) if before} if baseline else {}
    names = Counter(test.name for test in tests)
    starts = [test.started for test in tests if test.started is not None]
    return {
        "report": report,
        "red": is_red(report),
        "counts": outcome_counts(tests),
        "labels": sorted(Counter(label for test in tests for label in test.labels).items()),
        "started": datetime.fromtimestamp(min(starts), UTC) if starts else None,
        "failures": failures_of(tests),
        "changes": changes_since(report, baseline) if baseline else None,
        "comparisons": [(it, charts.loss_axis(it), charts.speedup_axis(it)) for it in tables],
        "timeline": charts.timeline(tests),
        "listed": sorted(tests, key=lambda test: (not test.outcome.is_red, -test.seconds, test.name)),
        "number_of": lambda test: numbers.get(id(test)),
        "title_of": lambda test: test.name if names[test.name] == 1 else test.nodeid or test.name,
        "earlier_losses": lambda test: losses(earlier[id(test)]) if id(test) in earlier else {},
    }


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    for function in (counted, duration, headline, times):
        environment.filters[function.__name__] = function
    environment.filters.update(tally=tally, flatten=flatten, rerun_command=rerun_command)
    return environment


def _resource(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")
