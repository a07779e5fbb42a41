"""harness history: what moved over the nights, from their JSON reports."""

import argparse
from pathlib import Path

from pytest_model_matrix.display import counted, one_line, some_of
from pytest_model_matrix.report.baseline import CHANGES_SHOWN
from pytest_model_matrix.report.history import Finding, History
from pytest_model_matrix.report.storage import oldest_first, read_json, retire


def add_history_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", nargs="+", type=Path, metavar="REPORT", help="each night's JSON report, in any order"
    )
    parser.add_argument("--html", type=Path, metavar="FILE", help="write a page with a chart of each metric")


def history_command(arguments: argparse.Namespace) -> int:
    retire({"history": arguments.html})
    history = History((str(path), read_json(path)) for path in oldest_first(arguments.reports))
    findings = history.findings()
    if arguments.html:
        from pytest_model_matrix.report.html import write_history

        write_history(history, findings, arguments.html)
    print("\n".join(map(one_line, _summary(history, findings))))
    return 0


def _summary(history: History, findings: list[Finding]) -> list[str]:
    moved = [it for it in findings if it.shifts]
    flaky = [it for it in findings if it.flakiness]
    lines = []
    for finding in moved[:CHANGES_SHOWN]:
        worst = finding.shifts[0]
        lines.append(f"{worst.move.trend}: {finding.record.name}: {worst.move.text}")
        lines.append(f"    first on {history.when(worst.first)}")
        lines += [f"    most on {history.when(worst.largest)}"] if worst.largest else []
    lines += [f"flaky: {it.record.name}: {it.flakiness}" for it in flaky[:CHANGES_SHOWN]]
    if max(len(moved), len(flaky)) > CHANGES_SHOWN:
        lines.append("... --html shows all")
    nights = history.nights
    if reusing := [night.label for night in nights if night.reused]:
        lines.append(f"passes were reused, and not measured, on {some_of(reusing)}")
    return [
        *lines,
        f"{counted(len(nights), 'night')}, {nights[0].label} to {nights[-1].label}: "
        f"{len(moved):,} of {counted(len(findings), 'test')} moved, {len(flaky):,} flaky",
    ]
