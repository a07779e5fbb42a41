"""harness merge: one verdict and one set of reports from the reports of shards."""

import argparse
from pathlib import Path

from pytest_model_matrix.display import counted, one_line, some_of
from pytest_model_matrix.report.baseline import CHANGES_SHOWN, baseline_lines
from pytest_model_matrix.report.comparisons import comparison_table
from pytest_model_matrix.report.drift import DriftJudge, unchecked_drift
from pytest_model_matrix.report.junit import write_junit
from pytest_model_matrix.report.markdown import write_markdown
from pytest_model_matrix.report.merge import is_red, merge
from pytest_model_matrix.report.phrases import headline, tally
from pytest_model_matrix.report.storage import read_json, retire, write_json
from pytest_model_matrix.results import Report


def add_merge_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", type=Path, metavar="REPORT", help="each shard's JSON report")
    for flag, summary in (
        ("--json", "write the merged report, which also serves as a durations file"),
        ("--junit", "write JUnit XML"),
        ("--markdown", "write a summary for the CI job's page"),
        ("--html", "write the HTML page"),
        ("--baseline", "an earlier JSON report: show what changed, and hold tests to max_drift"),
    ):
        parser.add_argument(flag, type=Path, metavar="FILE", help=summary)


def merge_command(arguments: argparse.Namespace) -> int:
    retire(
        {
            "JSON": arguments.json,
            "JUnit": arguments.junit,
            "Markdown": arguments.markdown,
            "HTML": arguments.html,
        },
        still_needed=arguments.reports,
    )
    report = merge([(str(path), read_json(path)) for path in arguments.reports])
    baseline = read_json(arguments.baseline) if arguments.baseline else None
    if baseline:
        judge = DriftJudge(baseline, arguments.baseline)
        for test in report.tests:
            judge(test)
    if arguments.json:
        write_json(report, arguments.json)
    if arguments.junit:
        write_junit(report, arguments.junit)
    if arguments.markdown:
        write_markdown(report, arguments.markdown, baseline)
    if arguments.html:
        from pytest_model_matrix.report.html import write_html

        write_html(report, arguments.html, baseline)
    print("\n".join(_summary(report, baseline, len(arguments.reports))))
    return int(is_red(report))


def _summary(report: Report, baseline: Report | None, merged: int) -> list[str]:
    lines = comparison_table(report.tests)
    if lines:
        lines.append("")
    if baseline:
        lines += [*baseline_lines(report, baseline, CHANGES_SHOWN), ""]
    lines += [one_line(f"{some_of(names)}: {note}") for note, names in unchecked_drift(report).items()]
    for test in report.tests:
        if test.outcome.is_red:
            lines.append(one_line(f"{test.outcome.upper()} {test.nodeid or test.name} - {headline(test)}"))
    lines += [f"PROBLEM {one_line(problem)}" for problem in report.problems]
    verdict = "FAILED" if is_red(report) else "PASSED"
    lines.append(f"{verdict}: {tally(report.tests) or 'no tests'} in {counted(merged, 'report')}")
    return lines
