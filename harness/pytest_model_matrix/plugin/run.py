"""Handing matrix tests to the runner, and telling pytest each result as the reports that it would make."""

import contextlib
import io
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import Any, Literal, TextIO

import msgspec
import pytest

from pytest_model_matrix.display import redact
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.internals import of_pytest
from pytest_model_matrix.options import flag_for_pytest, parse_defines
from pytest_model_matrix.plugin.collect import MatrixItem
from pytest_model_matrix.plugin.discovery import has_matrix_name, options_of
from pytest_model_matrix.plugin.options import run_settings
from pytest_model_matrix.plugin.select import Selection
from pytest_model_matrix.report.junit import properties
from pytest_model_matrix.report.phrases import rerun_command
from pytest_model_matrix.results import Outcome, Result
from pytest_model_matrix.run.runner import Runner
from pytest_model_matrix.store.progress import Progress

Phase = Literal["setup", "call", "teardown"]
_BEFORE_THE_CALL = (Outcome.ERROR, Outcome.BLOCKED)


class Execution:
    def __init__(self, session: pytest.Session, selection: Selection) -> None:
        self._session = session
        self._config = session.config
        self._selection = selection
        self._is_worker = hasattr(self._config, "workerinput")
        self._only_plans = self._config.getoption("setuponly", False)
        self._runner: Runner | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            steps = self._selection.steps
            try:
                chosen = run_settings(self._config, {step.matrix for step in steps})
                self._runner = Runner(steps, chosen, self._progress)
            except HarnessError as error:
                raise pytest.UsageError(str(error)) from None
            self._cleanup.callback(self._runner.close)
        return self._runner

    def result_of(self, item: MatrixItem) -> Result:
        if item.step.result is None:
            _apply_markers(item)
            runner = self.runner
            with _handling_signals(runner.interrupt):
                list(runner.run([item.step]))
        if item.step.result is None:
            raise KeyboardInterrupt
        return item.step.result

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
            or not self._selection.steps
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
                output = {"summary": self._selection.summary, "late_results": self._clean_up_late()}
                self._config.workeroutput["matrix"] = msgspec.to_builtins(output)  # type: ignore[attr-defined]

    def _run_side_by_side(self, items: list[MatrixItem]) -> None:
        by_step = {item.step: item for item in items}
        for item in items:
            _apply_markers(item)
        runner = self.runner
        with _handling_signals(runner.interrupt):
            for step in runner.run(self._selection.steps):
                with self._progress.paused():
                    self._config.hook.pytest_runtest_protocol(item=by_step[step], nextitem=None)
                if self._session.shouldfail or self._session.shouldstop:
                    runner.stop()
        if runner.interruptions:
            raise KeyboardInterrupt

    def _clean_up_late(self) -> list[Result]:
        """xdist sends no more tests after an early stop, so a worker runs its remaining clean-ups itself."""
        if self._runner is None:
            return []
        with _handling_signals(self._runner.interrupt):
            return [step.result for step in self._runner.run(self._runner.owed_clean_ups()) if step.result]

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
        with of_pytest.uncaptured(self._config):
            stream = _BetweenResults(os.dup(1), self._config)
        return self._cleanup.enter_context(stream)


class _BetweenResults(io.TextIOWrapper):
    """Starts on a line of its own, when pytest is part-way through a row of dots."""

    def __init__(self, descriptor: int, config: pytest.Config) -> None:
        super().__init__(io.FileIO(descriptor, "w"), errors="replace", write_through=True)
        self._config = config

    def write(self, text: str) -> int:
        of_pytest.end_terminal_line(self._config)
        return super().write(text)


def _apply_markers(item: MatrixItem) -> None:
    """A conftest.py may have marked the test."""
    step = item.step
    try:
        skip, xfail = of_pytest.evaluate_skip_marks(item), of_pytest.evaluate_xfail_marks(item)
    except pytest.fail.Exception as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None
    if timeout := item.get_closest_marker("timeout"):
        step.marked_timeout = float(timeout.args[0] if timeout.args else timeout.kwargs.get("timeout", 0))
    if step.skip is None and skip:
        step.skip = skip.reason
    if item.config.option.runxfail:
        step.xfail = None
    elif step.xfail is None and xfail:
        step.xfail = xfail.reason
        if not xfail.run:
            step.skip = step.skip or f"xfail, not run: {xfail.reason}"


def _tear_down_fixtures(item: MatrixItem, nextitem: pytest.Item | None) -> pytest.TestReport | None:
    """In a worker, an ordinary test may have left its fixtures up for this one."""
    call = pytest.CallInfo.from_call(lambda: of_pytest.tear_down_fixtures(item, nextitem), "teardown")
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


def publish(item: MatrixItem, result: Result | None, teardown: pytest.TestReport | None = None) -> None:
    """Without a result, only set-up and teardown are reported, as --setup-plan does."""
    hook = item.ihook
    nodeid, location = item.nodeid, item.location
    keywords: dict[str, Literal[1]] = dict.fromkeys([item.name, *(mark.name for mark in item.own_markers)], 1)
    wants_properties = result is not None and item.config.getoption("xmlpath", None)
    user_properties = [*item.user_properties, *(properties(result) if result and wants_properties else ())]

    def report(when: Phase, **fields: Any) -> pytest.TestReport:
        fields = {"outcome": "passed", "longrepr": None, "user_properties": user_properties, **fields}
        return pytest.TestReport(nodeid, location, keywords, when=when, **fields)

    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    never_called = result and (result.outcome in _BEFORE_THE_CALL or not result.attempts)
    if not never_called:
        hook.pytest_runtest_logreport(report=report("setup"))
    if result:
        hook.pytest_runtest_logreport(
            report=report("setup" if never_called else "call", **_fields(item, result))
        )
    hook.pytest_runtest_logreport(report=teardown or report("teardown"))
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def _fields(item: MatrixItem, result: Result) -> dict[str, Any]:
    if result.outcome.is_red:
        result.rerun_flags = _rerun_flags(item)
    start = result.started or 0
    fields: dict[str, Any] = {
        "duration": result.seconds,
        "start": start,
        "stop": start + result.seconds,
        "matrix_result": msgspec.to_builtins(result),  # travels from xdist's workers with the report
    }
    if result.outcome.is_red:
        return {**fields, "outcome": "failed", "longrepr": _failure_text(item, result)}
    if result.output:
        fields["sections"] = [("Captured stdout call", result.output)]
    if result.outcome is Outcome.XFAILED:
        return {**fields, "outcome": "skipped", "longrepr": result.reason, "wasxfail": result.reason}
    if result.outcome is Outcome.SKIPPED:
        place = item.step.test.place
        return {**fields, "outcome": "skipped", "longrepr": (str(place.file), place.line, result.reason)}
    return fields


def _failure_text(item: MatrixItem, result: Result) -> str:
    footer = [f"note: {note}" for note in result.notes]
    if result.output:
        footer.append(f"log: {result.log}")
    node = f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{result.name}"
    footer.append(f"rerun: {rerun_command(result, node)}")
    paragraphs = [result.reason, result.output.rstrip(), "\n".join(f"  {line}" for line in footer)]
    return "\n\n".join(filter(None, paragraphs))


def _rerun_flags(item: MatrixItem) -> list[str]:
    options = options_of(item.config)
    flags = [] if has_matrix_name(item.path) else [f"{flag_for_pytest('file')}={options.file}"]
    for name, value in parse_defines(options.define).items():
        shown = "***" if item.step.matrix.keeps_secret(value) else redact(value)
        flags.append(f"{flag_for_pytest('define')}={name}={shown}")
    return flags
