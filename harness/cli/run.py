"""`harness run`: CTest's flags, turned into a pytest run."""

import argparse
import contextlib
import gc
import os

import pytest

from harness.cli.selection import add_cache_arguments, add_selection_arguments, pytest_arguments
from harness.matrix.scalars import duration

_PASSED_ON = {
    "json": "--matrix-json",
    "html": "--matrix-html",
    "baseline": "--matrix-baseline",
    "output_junit": "--junitxml",
    "repeat": "--matrix-repeat",
    "timeout": "--timeout",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    add_cache_arguments(parser)
    add = parser.add_argument_group("running").add_argument
    add(
        "-j",
        "--parallel",
        nargs="?",
        const=0,
        type=int,
        metavar="N",
        default=os.environ.get("CTEST_PARALLEL_LEVEL") or None,
        help="slots; without N, the usable cores (default: $CTEST_PARALLEL_LEVEL, else the matrix's)",
    )
    add("--timeout", type=_seconds, metavar="SECONDS", help="for tests that give none")
    add("--repeat", metavar="MODE:N", help="until-fail:N, until-pass:N or after-timeout:N")
    add("--stop-on-failure", action="store_true", help="start nothing after the first failure")
    add(
        "--no-tests",
        choices=["error", "ignore"],
        default="error",
        help="when no test executes (default: error)",
    )
    add("--record", action="store_true", help="write the files that golden tests expect")
    add("-N", "--show-only", action="store_true", help="list the tests, and run nothing")
    add("--print-labels", action="store_true", help="list the labels, and run nothing")
    add = parser.add_argument_group("output").add_argument
    add("-V", "-VV", "--verbose", "--extra-verbose", action="store_true", help="each test's name and output")
    add("-Q", "--quiet", action="store_true", help="print nothing")
    add("--output-on-failure", action="store_true", help="always on; accepted for CTest's sake")
    add("--output-junit", metavar="FILE", help="write a JUnit report")
    add("--json", metavar="FILE", help="write a JSON report")
    add("--html", metavar="FILE", help="write a self-contained HTML report")
    add("--baseline", metavar="FILE", help="an earlier JSON report for the HTML one to compare with")


def run(arguments: argparse.Namespace) -> int:
    words = pytest_arguments(arguments)
    if arguments.show_only or arguments.print_labels:
        from harness.cli.listing import print_labels, print_numbered

        (print_labels if arguments.print_labels else print_numbered)(words)
        return 0
    if arguments.test_dir and arguments.output_junit:
        # ctest changes into that folder first.
        arguments.output_junit = os.path.abspath(arguments.test_dir / arguments.output_junit)
    given = vars(arguments)
    words += [f"{flag}={given[key]}" for key, flag in _PASSED_ON.items() if given[key] is not None]
    if arguments.parallel is not None:
        from harness.machine import usable_cores

        words.append(f"--matrix-jobs={arguments.parallel or usable_cores()}")
    switches = {
        "--exitfirst": arguments.stop_on_failure,
        "--matrix-allow-none": arguments.no_tests == "ignore",
        "--matrix-record": arguments.record,
        "--verbose": arguments.verbose,
        "-rA": arguments.verbose,
    }
    words += [flag for flag, is_on in switches.items() if is_on]
    if not arguments.quiet:
        return pytest.main(words, [_QuickExit()])
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        return pytest.main([*words, "--quiet"], [_QuickExit()])


class _QuickExit:
    def pytest_sessionfinish(self) -> None:
        gc.freeze()  # pytest would search everything twice for tests' garbage, and none ran in this process


def _seconds(text: str) -> float:
    seconds = duration(text)
    if seconds is None or not seconds >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is neither seconds nor a time such as 90s or 5m")
    return seconds
