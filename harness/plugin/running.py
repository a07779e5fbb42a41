"""Handing matrix tests to the runner: all at once, or one at a time in an xdist worker."""

import contextlib
import io
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import TextIO

import msgspec
import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from harness.errors import HarnessError
from harness.plugin import settings
from harness.plugin.items import MatrixItem
from harness.plugin.publishing import publish
from harness.plugin.selecting import Selecting
from harness.results import Result
from harness.run.runner import Runner
from harness.store.progress import Progress


class Running:
    def __init__(self, session: pytest.Session, selecting: Selecting) -> None:
        self._session = session
        self._config = session.config
        self._selecting = selecting
        self._is_worker = hasattr(self._config, "workerinput")
        self._only_plans = self._config.getoption("setuponly", False)
        self._runner: Runner | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            tasks = self._selecting.tasks
            try:
                chosen = settings.run_settings(self._config, {task.matrix for task in tasks})
                self._runner = Runner(tasks, chosen, self._progress)
            except HarnessError as error:
                raise pytest.UsageError(str(error)) from None
            self._cleanup.callback(self._runner.close)
        return self._runner

    def result_of(self, item: MatrixItem) -> Result:
        if item.task.result is None:
            _apply_markers(item)
            runner = self.runner
            with _handling_signals(runner.interrupt):
                list(runner.run([item.task]))
        if item.task.result is None:
            raise KeyboardInterrupt
        return item.task.result

    @pytest.hookimpl(wrapper=True, specname="pytest_runtestloop")
    def pytest_runtestloop_with_sigterm(self) -> Generator[None, object, object]:
        """CI stops a job with SIGTERM, and still wants its reports."""
        with _handling_signals(_raise_keyboard_interrupt, signal.SIGTERM):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        option = self._config.option
        is_aborted = session.testsfailed and not option.continue_on_collection_errors
        if (
            self._is_worker
            or self._only_plans
            or option.collectonly
            or is_aborted
            or not self._selecting.tasks
        ):
            return None
        ordinary = [item for item in session.items if not isinstance(item, MatrixItem)]
        for item, following in zip(ordinary, [*ordinary[1:], None], strict=False):
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            self._stop_if_asked()
        self._run_side_by_side([item for item in session.items if isinstance(item, MatrixItem)])
        self._stop_if_asked()
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        if not isinstance(item, MatrixItem):
            return None
        result = None if self._only_plans else self.result_of(item)
        publish(item, result, _tear_down_fixtures(item, nextitem) if self._is_worker else None)
        if self._is_worker and self._runner and self._runner.interruptions:
            self._session.shouldstop = "interrupted"
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """The supervisor times a matrix test, and only while it runs."""
        return isinstance(item, MatrixItem) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        with self._cleanup:
            if self._is_worker:
                output = {"summary": self._selecting.summary, "late_results": self._clean_up_late()}
                self._config.workeroutput["matrix"] = msgspec.to_builtins(output)  # type: ignore[attr-defined]

    def _run_side_by_side(self, items: list[MatrixItem]) -> None:
        by_task = {item.task: item for item in items}
        for item in items:
            _apply_markers(item)
        runner = self.runner
        with _handling_signals(runner.interrupt):
            for task in runner.run(self._selecting.tasks):
                with self._progress.paused():
                    self._config.hook.pytest_runtest_protocol(item=by_task[task], nextitem=None)
                if self._session.shouldfail or self._session.shouldstop:
                    runner.stop()
        if runner.interruptions:
            raise KeyboardInterrupt

    def _clean_up_late(self) -> list[Result]:
        """A worker that stops early is given no more tests, so it runs the clean-ups that it owes unasked."""
        if self._runner is None:
            return []
        with _handling_signals(self._runner.interrupt):
            return [task.result for task in self._runner.run(self._runner.owed_clean_ups()) if task.result]

    def _stop_if_asked(self) -> None:
        if self._session.shouldfail:
            raise self._session.Failed(self._session.shouldfail)
        if self._session.shouldstop:
            raise self._session.Interrupted(self._session.shouldstop)

    @cached_property
    def _progress(self) -> Progress:
        is_silent = self._is_worker or self._config.get_verbosity() < 0
        progress = Progress(None if is_silent else self._own_terminal())
        self._cleanup.callback(progress.close)
        return progress

    def _own_terminal(self) -> TextIO:
        """Downloads report from other threads, whatever pytest is capturing at the time."""
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
            stream = _BetweenResults(os.dup(1), self._config)
        return self._cleanup.enter_context(stream)


class _BetweenResults(io.TextIOWrapper):
    """Starts on a line of its own, when pytest is part-way through a row of dots."""

    def __init__(self, descriptor: int, config: pytest.Config) -> None:
        super().__init__(io.FileIO(descriptor, "w"), errors="replace", write_through=True)
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")
        self._config = config

    def write(self, text: str) -> int:
        if self._terminal:
            writer = self._config.get_terminal_writer()
            if writer.width_of_current_line:
                writer.line()
            self._terminal.flush()
        return super().write(text)


def _apply_markers(item: MatrixItem) -> None:
    """A conftest.py may have marked the test."""
    task = item.task
    try:
        skip, xfail = evaluate_skip_marks(item), evaluate_xfail_marks(item)
    except pytest.fail.Exception as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None
    if timeout := item.get_closest_marker("timeout"):
        task.marked_timeout = float(timeout.args[0] if timeout.args else timeout.kwargs.get("timeout", 0))
    if task.skip is None and skip:
        task.skip = skip.reason
    if item.config.option.runxfail:
        task.xfail = None
    elif task.xfail is None and xfail:
        task.xfail = xfail.reason
        if not xfail.run:
            task.skip = task.skip or f"xfail, not run: {xfail.reason}"


def _tear_down_fixtures(item: MatrixItem, nextitem: pytest.Item | None) -> pytest.TestReport | None:
    """In a worker, an ordinary test may have left its fixtures up for this one."""
    call = pytest.CallInfo.from_call(lambda: item.session._setupstate.teardown_exact(nextitem), "teardown")
    return pytest.TestReport.from_item_and_call(item, call) if call.excinfo else None


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


@contextlib.contextmanager
def _handling_signals(handler: Callable[[], None], *signals: signal.Signals) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signals or (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: handler()))
        yield
