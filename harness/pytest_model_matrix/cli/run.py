"""`harness run`: CTest's flags, turned into a pytest run."""

import argparse
import contextlib
import gc
import os
from pathlib import Path

import pytest

from pytest_model_matrix.cli.arguments import add_flags, add_selection_arguments, pytest_arguments
from pytest_model_matrix.matrix.scalars import duration
from pytest_model_matrix.options import flag_for_pytest, read_options
from pytest_model_matrix.plugin.discovery import retire_reports


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    add = add_flags(parser, "cache", "fetching", "running", title="running")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for tests that give none")

    add("--stop-on-failure", action="store_true", help="start nothing after the first failure")
    add(
        "--no-tests",
        choices=["error", "ignore"],
        default="error",
        help="when no test executes (default: error)",
    )

    add("-N", "--show-only", action="store_true", help="list the tests, and run nothing")
    add("--print-labels", action="store_true", help="list the labels, and run nothing")
    add = add_flags(parser, "output", title="output")
    add("-V", "-VV", "--verbose", "--extra-verbose", action="store_true", help="each test's name and output")
    add("-Q", "--quiet", action="store_true", help="print nothing")
    add("--output-on-failure", action="store_true", help="always on; accepted for CTest's sake")
    add("--output-junit", metavar="FILE", help="write a JUnit report")


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.show_only or arguments.print_labels:
        from pytest_model_matrix.cli.describe import print_labels, print_numbered

        (print_labels if arguments.print_labels else print_numbered)(pytest_arguments(arguments))
        return 0
    if arguments.test_dir and arguments.output_junit:
        # ctest changes into that folder first.
        arguments.output_junit = os.path.abspath(arguments.test_dir / arguments.output_junit)
    retire_reports(read_options(arguments, Path.cwd()), arguments.output_junit)
    words = pytest_arguments(arguments)
    values = {"--junitxml": arguments.output_junit, "--timeout": arguments.timeout}
    words += [f"{flag}={value}" for flag, value in values.items() if value is not None]
    switches = {
        "--exitfirst": arguments.stop_on_failure,
        flag_for_pytest("allow_none"): arguments.no_tests == "ignore",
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
