"""`harness run`: CTest's flags, turned into a pytest run."""

import argparse
import contextlib
import gc
import os
from pathlib import Path
from typing import BinaryIO

import pytest

from pytest_model_matrix.cli.arguments import add_flags, add_selection_arguments, pytest_arguments
from pytest_model_matrix.display import mask
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.matrix.scalars import duration
from pytest_model_matrix.options import flag_for_pytest, read_options
from pytest_model_matrix.plugin.discovery import retire_reports
from pytest_model_matrix.store.files import head_of

# These only shape what CTest prints or sends to a dashboard, or when it starts a test.
_HARMLESS_SWITCHES = (
    *("--progress", "--debug", "--no-label-summary", "--no-subproject-summary"),
    *("--no-compress-output", "--force-new-ctest-process"),
)
_HARMLESS_WITH_VALUES = (
    *("--test-output-size-passed", "--test-output-size-failed", "--test-output-truncation"),
    *("--max-width", "--interactive-debug-mode", "--test-load"),
)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    add = add_flags(parser, "cache", "fetching", "running", title="running")
    add("--timeout", type=_seconds, metavar="SECONDS", help="for tests that give none")

    add("--stop-on-failure", action="store_true", help="start nothing after the first failure")
    add(
        "--no-tests",
        choices=["error", "ignore"],
        default=os.environ.get("CTEST_NO_TESTS_ACTION") or "error",
        help="when no test executes (default: $CTEST_NO_TESTS_ACTION, else error)",
    )
    add("--schedule-random", action="store_true", help="start tests in a random order")
    add(
        "--repeat-until-fail",
        dest="matrix_repeat",
        type="until-fail:{}".format,
        metavar="N",
        help="as --repeat",
    )

    # CTest's forms are whole words, since an optional value would swallow the matrix's name.
    add("-N", "--show-only", "--show-only=human", action="store_true", help="list the tests, and run nothing")
    add(
        "--show-only=json-v1",
        dest="as_json",
        action="store_true",
        help="the same as CTest's JSON, for editors",
    )
    add("--list-presets", action="store_true", help="list CMake's test presets, and run nothing")
    add("--print-labels", action="store_true", help="list the labels, and run nothing")
    add = add_flags(parser, "output", title="output")
    add("-V", "-VV", "--verbose", "--extra-verbose", action="store_true", help="each test's name and output")
    add("-Q", "--quiet", action="store_true", help="print nothing")
    add("-O", "--output-log", metavar="FILE", help="write each test's outcome and whole output")
    add("--output-junit", metavar="FILE", help="write a JUnit report")
    for flag in _HARMLESS_SWITCHES:
        parser.add_argument(flag, action="store_true", help=argparse.SUPPRESS)
    for flag in _HARMLESS_WITH_VALUES:
        parser.add_argument(flag, help=argparse.SUPPRESS)


def retire_reports_named_in(words: list[str]) -> None:
    """A command line that is refused must not leave the last run's green reports either."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    add = add_flags(parser, "output")
    add("--output-junit")
    add("--test-dir", default="")
    with contextlib.suppress(argparse.ArgumentError):
        arguments, _ = parser.parse_known_args(words)
        junit = arguments.output_junit and os.path.join(arguments.test_dir, arguments.output_junit)
        retire_reports(read_options(arguments, Path.cwd()), junit)


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.show_only or arguments.as_json or arguments.print_labels or arguments.list_presets:
        from pytest_model_matrix.cli.listings import print_listing

        print_listing(arguments)
        return 0
    if arguments.no_tests not in ("error", "ignore"):
        raise HarnessError(f"CTEST_NO_TESTS_ACTION is {arguments.no_tests!r}; it takes error or ignore")
    if arguments.test_dir and arguments.output_junit:
        # ctest changes into that folder first.
        arguments.output_junit = os.path.abspath(arguments.test_dir / arguments.output_junit)
    if arguments.schedule_random and not arguments.matrix_random_seed:
        arguments.matrix_random_seed = str(int.from_bytes(os.urandom(3)))
    retire_reports(read_options(arguments, Path.cwd()), arguments.output_junit)
    words = pytest_arguments(arguments)
    values = {"--junitxml": arguments.output_junit, "--timeout": arguments.timeout}
    words += [f"{flag}={value}" for flag, value in values.items() if value is not None]
    switches = {
        "--exitfirst": arguments.stop_on_failure,
        flag_for_pytest("allow_none"): arguments.no_tests == "ignore",
        "--verbose": arguments.verbose,
        flag_for_pytest("stream"): arguments.verbose and not arguments.quiet,
        "--capture=no": arguments.matrix_wrap
        or arguments.matrix_interactive,  # which would take the terminal
    }
    words += [flag for flag, is_on in switches.items() if is_on]
    with contextlib.ExitStack() as stack:
        plugins: list[object] = [_QuickExit()]
        if file := arguments.output_log:
            try:
                _require_only_a_log(file)
                plugins.append(_OutputLog(stack.enter_context(open(file, "wb"))))
            except OSError as error:
                raise HarnessError(f"{file}: cannot be written: {error.strerror}") from None
        if arguments.quiet:
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(os.devnull, "w"))))
            words += ["--verbosity=-2"]
        return pytest.main(words, plugins)


def _require_only_a_log(file: str) -> None:
    """One of ours, or one that CTest wrote under the same command line."""
    is_saved = os.path.isfile(file) and not file.startswith("/dev/")
    if is_saved and (head := head_of(file)) and not head.startswith(b"== ") and b"Test project " not in head:
        raise HarnessError(f"{file}: the log would overwrite this file, which is not one; name another")


class _OutputLog:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, "matrix_result", None):
            heading = f"== {result['name']}: {result['outcome']} {result['reason']}".rstrip()
            self._file.write(f"{heading}\n".encode(errors="replace"))
            with contextlib.suppress(FileNotFoundError), open(result["log"], "rb") as log:
                self._file.writelines(os.fsencode(mask(os.fsdecode(line))) for line in log)
            self._file.flush()


class _QuickExit:
    def pytest_sessionfinish(self) -> None:
        gc.freeze()  # pytest would search everything twice for tests' garbage, and none ran in this process


def _seconds(text: str) -> float:
    seconds = duration(text)
    if seconds is None or not seconds >= 0:
        raise argparse.ArgumentTypeError(f"{text!r} is neither seconds nor a time such as 90s or 5m")
    return seconds
