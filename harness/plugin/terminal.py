"""The matrix's part of pytest's closing summary."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pytest

from harness.errors import some_of
from harness.plugin.selecting import Summary
from harness.report.terminal import comparison_table
from harness.report.text import headline
from harness.results import ORDINARY, Outcome, Report, Result

NAMES_SHOWN = 3
REMARKS_SHOWN = 15


def write_summary(
    terminal: pytest.TerminalReporter, report: Report, summary: Summary, late: list[Result]
) -> None:
    if table := comparison_table(report.tests):
        terminal.section("comparisons")
        for line in table:
            terminal.line(line)
    remarks = list(_grouped(_remarks(report, with_skips=not terminal.hasopt("s"))))
    if len(remarks) > REMARKS_SHOWN and terminal.verbosity < 1:
        remarks[REMARKS_SHOWN:] = [f"... and {len(remarks) - REMARKS_SHOWN} more; -v shows all"]
    remarks += [f"{it.name}: cleaned up after the stop: {it.outcome} {headline(it)}".rstrip() for it in late]
    remarks += _about_the_selection(summary)
    if remarks or report.problems:
        terminal.section("matrix")
    for line in remarks:
        terminal.line(line)
    for problem in report.problems:
        terminal.line(problem, red=True, bold=True)


def _remarks(report: Report, with_skips: bool) -> Iterator[tuple[str, str]]:
    for result in report.tests:
        if result.kind == ORDINARY:
            continue
        is_unstarted = result.outcome is Outcome.INTERRUPTED and not result.attempts
        if is_unstarted:
            yield result.name, result.reason
        elif result.outcome is Outcome.FLAKY or (result.outcome is Outcome.SKIPPED and with_skips):
            yield result.name, f"{result.outcome}: {headline(result)}"
        if not result.outcome.is_red:  # a failure's notes are printed with it
            yield from ((result.name, note) for note in result.notes)


def _grouped(remarks: Iterable[tuple[str, str]]) -> Iterator[str]:
    by_text = defaultdict(list)
    for name, text in remarks:
        by_text[text].append(name)
    return (f"{some_of(names, NAMES_SHOWN)}: {text}" for text, names in by_text.items())


def _about_the_selection(summary: Summary) -> Iterator[str]:
    for label, names in summary.withheld.items():
        if names:
            count = f"{len(names)} opt-in test{'s' if len(names) > 1 else ''}"
            yield f"{count} withheld; to run them too, add --matrix-with {shlex.quote(label)}"
    if shard := summary.shard:
        line = f"shard {shard.index}/{shard.count} has {len(summary.selected)} of {shard.selected} tests"
        yield f"{line}: it is empty, as the other shards have all the work" if summary.shard_is_idle else line
