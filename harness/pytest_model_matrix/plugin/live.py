"""What is said while tests run: their output, failures as they happen, and which tests take long."""

import contextlib
import io
import os
import shutil
import time
from collections.abc import Iterator

import pytest

from pytest_model_matrix.display import mask, one_line, printable
from pytest_model_matrix.internals import of_pytest
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.plugin.discovery import options_of
from pytest_model_matrix.run.watch import Attempt, Listener
from pytest_model_matrix.store.progress import Progress

FIRST_MENTION, LONGEST_SILENCE = 5, 300  # seconds. CI services end a job that has been silent for 10 minutes
SUMMARY_IS_NEAR = 0.5  # seconds for which a failure waits, lest a run that is about to end print it twice
_ERASE_BELOW = "\x1b[J"


class BetweenResults(io.TextIOWrapper):
    """pytest's terminal, whatever pytest is capturing. Text starts on a line of its own."""

    def __init__(self, config: pytest.Config) -> None:
        with of_pytest.uncaptured(config):  # of a worker's two streams, xdist lets only the second through
            descriptor = os.dup(2 if hasattr(config, "workerinput") else 1)
        super().__init__(io.FileIO(descriptor, "w"), errors="replace", write_through=True)
        self._config = config
        self._has_status = False

    def write(self, text: str) -> int:
        self.show_status("")
        of_pytest.end_terminal_line(self._config)
        return super().write(text)

    def show_status(self, text: str) -> None:
        """On the line under the cursor, until the next write."""
        if text:
            column = self._config.get_terminal_writer().width_of_current_line + 1
            super().write(f"{_ERASE_BELOW}\n{text}\x1b[A\x1b[{column}G")
        elif self._has_status:
            super().write(_ERASE_BELOW)
        self._has_status = bool(text)


class Live(Listener):
    def __init__(self, config: pytest.Config, stream: BetweenResults, progress: Progress) -> None:
        self._stream = stream
        self._progress = progress
        self.wants_output = options_of(config).stream
        is_shared = hasattr(config, "workerinput") or not config.pluginmanager.has_plugin("terminalreporter")
        self._has_cursor = stream.isatty() and os.environ.get("TERM") != "dumb" and not is_shared
        self._failures: list[tuple[float, str]] = []
        self._next_mention: dict[Attempt, float] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and (result := getattr(report, "matrix_result", None)):
            # Where the output has been streamed, only the verdict is news.
            text = result["reason"] if self.wants_output else report.longreprtext
            self._failures.append(
                (time.monotonic(), f"{result['outcome'].upper()} {result['name']}: {text}\n")
            )

    def starting(self, step: Step) -> None:
        self._say(f"{step.test.name}: started{f': {step.invocation}' if step.invocation else ''}")

    def printed(self, step: Step, lines: list[bytes]) -> None:
        text = printable(mask(b"".join(lines).decode(errors="backslashreplace")))
        if lines:
            self._say("\n".join(f"{step.test.name}: {line}" for line in text.removesuffix("\n").split("\n")))

    def running(self, attempts: list[Attempt]) -> None:
        now = time.monotonic()
        while self._failures and now - self._failures[0][0] > SUMMARY_IS_NEAR:
            self._say(self._failures.pop(0)[1])
        if self._has_cursor:
            shown = [f"{it.step.test.name} ({now - it.started:.0f} s)" for it in attempts]
            status = one_line(mask(f"running: {', '.join(shown)}")) if shown else ""
            with self._writing():
                self._stream.show_status(status[: shutil.get_terminal_size().columns - 1])
            return
        self._next_mention = {it: self._next_mention.get(it, FIRST_MENTION) for it in attempts}
        for attempt, due in self._next_mention.items():
            if (seconds := now - attempt.started) >= due:
                self._next_mention[attempt] = seconds + min(3 * due, LONGEST_SILENCE)
                self._say(f"still running after {seconds:.0f} s: {attempt.step.test.name}")

    def clear(self) -> None:
        if self._has_cursor:
            with self._writing():
                self._stream.show_status("")

    def _say(self, text: str) -> None:
        with self._writing():
            self._stream.write(f"{mask(text)}\n")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """A closed or broken stream is no reason to fail a test."""
        with self._progress.paused(), contextlib.suppress(OSError, ValueError):
            yield
