"""One self-contained page. It is whole without its script, which only filters and pages."""

import base64
import hashlib
import shlex
from collections import Counter
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from harness.report import charts, text
from harness.report.baseline import changes_since, losses, pair_up
from harness.report.comparisons import comparisons_in
from harness.report.files import write_file
from harness.report.junit import flatten
from harness.report.merging import failures_of, is_red
from harness.results import Report


def write_html(report: Report, path: Path, baseline: Report | None = None) -> None:
    template = _environment().from_string(_resource("page.html"))
    script = _resource("page.js")
    page = template.render(
        style=Markup(_resource("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **_contents(report, baseline),
    )
    write_file(path, text.printable(page).encode())


def _contents(report: Report, baseline: Report | None) -> dict[str, Any]:
    tests = report.tests
    comparisons = comparisons_in(tests)
    numbers = {id(test): number for number, test in enumerate(tests)}
    earlier = {id(now): before for before, now in pair_up(report, baseline) if before} if baseline else {}
    names = Counter(test.name for test in tests)
    starts = [test.started for test in tests if test.started is not None]
    return {
        "report": report,
        "red": is_red(report),
        "counts": text.outcome_counts(tests),
        "labels": sorted(Counter(label for test in tests for label in test.labels).items()),
        "started": datetime.fromtimestamp(min(starts), UTC) if starts else None,
        "failures": failures_of(tests),
        "changes": changes_since(report, baseline) if baseline else None,
        "comparisons": sorted(comparisons, key=lambda comparison: not comparison.result.outcome.is_red),
        "loss_axis": charts.loss_axis(comparisons),
        "speedup_axis": charts.speedup_axis(comparisons),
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
    for function in (text.counted, text.duration, text.headline, text.percent, text.points, text.times):
        environment.filters[function.__name__] = function
    environment.filters.update(tally=text.tally, flatten=flatten, shell_quoted=shlex.quote)
    return environment


def _resource(name: str) -> str:
    return (files("harness.report") / "page" / name).read_text(encoding="utf-8")
