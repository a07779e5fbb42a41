"""harness merge: one verdict and one set of reports from the reports of shards."""

import argparse
from pathlib import Path

from harness.report.files import read_json, write_json
from harness.report.junit import write_junit
from harness.report.markdown import write_markdown
from harness.report.merging import is_red, merge
from harness.report.terminal import comparison_table
from harness.report.text import counted, headline, one_line, tally
from harness.results import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT", help="each shard's JSON report")
    for flag, summary in (
        ("--json", "write the merged report, which also serves as a durations file"),
        ("--junit", "write JUnit XML"),
        ("--markdown", "write a summary for the CI job's page"),
        ("--html", "write the HTML page"),
        ("--baseline", "an earlier JSON report: the page and the summary show what changed"),
    ):
        parser.add_argument(flag, type=Path, metavar="FILE", help=summary)


def run(arguments: argparse.Namespace) -> int:
    report = merge([(str(path), read_json(path)) for path in arguments.reports])
    baseline = read_json(arguments.baseline) if arguments.baseline else None
    if arguments.json:
        write_json(report, arguments.json)
    if arguments.junit:
        write_junit(report, arguments.junit)
    if arguments.markdown:
        write_markdown(report, arguments.markdown, baseline)
    if arguments.html:
        from harness.report.html import write_html

        write_html(report, arguments.html, baseline)
    print("\n".join(_summary(report, len(arguments.reports))))
    return int(is_red(report))


def _summary(report: Report, merged: int) -> list[str]:
    lines = comparison_table(report.tests)
    if lines:
        lines.append("")
    for test in report.tests:
        if test.outcome.is_red:
            lines.append(one_line(f"{test.outcome.upper()} {test.nodeid or test.name} - {headline(test)}"))
    lines += [f"PROBLEM {one_line(problem)}" for problem in report.problems]
    verdict = "FAILED" if is_red(report) else "PASSED"
    lines.append(f"{verdict}: {tally(report.tests) or 'no tests'} in {counted(merged, 'report')}")
    return lines
