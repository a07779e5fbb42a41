"""A summary for a CI job's page. It is cut to fit: GitHub drops a summary that is over 1 MiB."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from pytest_model_matrix.display import counted, one_line, printable, some_of
from pytest_model_matrix.report.baseline import changes_since, overview
from pytest_model_matrix.report.comparisons import TEXT_COLUMNS, comparison_tables
from pytest_model_matrix.report.drift import unchecked_drift
from pytest_model_matrix.report.merge import failures_of, is_red
from pytest_model_matrix.report.phrases import duration, headline, tally
from pytest_model_matrix.report.provenance import Upheaval
from pytest_model_matrix.report.storage import write_file
from pytest_model_matrix.results import Outcome, Report, Result

MAX_DETAILED_FAILURES = 20
MAX_ROWS = 100
MAX_CELL = 200
MAX_BLOCK = 3000


def write_markdown(report: Report, path: Path, baseline: Report | None = None) -> None:
    verdict = "❌ Failed" if is_red(report) else "✅ Passed"
    totals = f"{counted(len(report.tests), 'test')}, {duration(sum(t.seconds for t in report.tests))} in all."
    if report.withheld:
        totals += f" {counted(len(report.withheld), 'opt-in test')} withheld."
    sections = {
        "Problems": [_block("\n".join(report.problems))] if report.problems else [],
        "Failures": _failures(failures_of(report.tests)),
        "Changes since the baseline": _changes(report, baseline) if baseline else [],
        "Not checked": _unchecked(report),
        "Comparisons": _comparisons(report.tests),
        "Flaky": _listing([test for test in report.tests if test.outcome is Outcome.FLAKY]),
        "Reused": _table({"test": [it.name for it in report.tests if it.reused]}, users_text=("test",)),
        "Skipped": _skips(report.tests),
    }
    blocks = [f"## {verdict}: {tally(report.tests) or 'no tests'}", totals]
    for title, content in sections.items():
        if content:
            blocks += [f"### {title}", *content]
    write_file(path, ("\n\n".join(blocks) + "\n").encode())


def _failures(failures: Sequence[Result]) -> list[str]:
    blocks = []
    for test in failures[:MAX_DETAILED_FAILURES]:
        blocks.append(f"{_code(test.name)} **{test.outcome}** after {duration(test.seconds)}")
        blocks += [_block(text) for text in (test.reason, test.output) if text.strip()]
    return blocks + _listing(failures[MAX_DETAILED_FAILURES:])


def _listing(tests: Sequence[Result]) -> list[str]:
    table = {
        "test": [test.name for test in tests],
        "outcome": [test.outcome.value for test in tests],
        "reason": [headline(test) for test in tests],
    }
    return _table(table, users_text=("test", "reason"))


def _changes(report: Report, baseline: Report) -> list[str]:
    changes = changes_since(report, baseline)
    table = {
        "change": [change.trend.value for change in changes],
        "test": [change.result.name for change in changes],
        "detail": [change.detail for change in changes],
        "with": ["; ".join(change.causes) for change in changes],
    }
    blocks = [f"{overview(changes, baseline)}.".replace("since", "Since", 1)]
    if of_run := Upheaval(baseline, report).of_run():
        blocks.append(f"The runs differ: {', '.join(map(_code, of_run))}.")
    return blocks + _table(table, users_text=("test", "detail", "with"))


def _unchecked(report: Report) -> list[str]:
    notes = unchecked_drift(report)
    table = {"tests": [some_of(names) for names in notes.values()], "why": list(notes)}
    return _table(table, users_text=("tests", "why"))


def _comparisons(tests: Sequence[Result]) -> list[str]:
    blocks = []
    for comparisons in comparison_tables(tests):
        # A user's task chooses its metrics' names and units.
        table = {_plain(heading): cells for heading, cells in comparisons.columns().items()}
        table |= {it: list(map(_plain, cells)) for it, cells in table.items() if it != "comparison"}
        blocks += _table(table, users_text=("comparison",), numbers=table.keys() - TEXT_COLUMNS)
        blocks += map(_plain, comparisons.legend())
    return blocks


def _skips(tests: Sequence[Result]) -> list[str]:
    reasons = Counter(headline(test) for test in tests if test.outcome is Outcome.SKIPPED).most_common()
    table = {"tests": [str(count) for _, count in reasons], "reason": [reason for reason, _ in reasons]}
    return _table(table, users_text=("reason",), numbers=("tests",))


def _table(
    table: Mapping[str, Sequence[str]], *, users_text: Collection[str], numbers: Collection[str] = ()
) -> list[str]:
    total = max(map(len, table.values()), default=0)
    if not total:
        return []
    shown = [
        [_cell(cell) if heading in users_text else cell for cell in cells[:MAX_ROWS]]
        for heading, cells in table.items()
    ]
    alignment = ["--:" if heading in numbers else ":--" for heading in table]
    rows = [list(table), alignment, *zip(*shown, strict=True)]
    blocks = ["\n".join(f"| {' | '.join(row)} |" for row in rows)]
    if total > MAX_ROWS:
        blocks.append(f"The HTML and JSON reports have the other {counted(total - MAX_ROWS, 'row')}.")
    return blocks


def _plain(text: str) -> str:
    return _cell(text) if re.search(r"[][<>|`@&#\\:\n]", text) else text


def _cell(text: str) -> str:
    return _code(text).replace("|", r"\|") if text else ""


def _code(text: str) -> str:
    """A code span: the one place where a forge makes no link, mention or emoji of what it is given."""
    line = _shortened(one_line(text), MAX_CELL, " … ")
    fence = _fence(line, at_least=1)
    padding = " " if "`" in line else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def _block(text: str) -> str:
    content = _shortened(printable(text).strip("\n"), MAX_BLOCK, "\n…\n")
    fence = _fence(content, at_least=3)
    return f"{fence}text\n{content}\n{fence}"


def _fence(text: str, *, at_least: int) -> str:
    return "`" * max([at_least, *(len(run) + 1 for run in re.findall("`+", text))])


def _shortened(text: str, limit: int, gap: str) -> str:
    return text if len(text) <= limit else text[: limit // 2] + gap + text[-limit // 2 :]
