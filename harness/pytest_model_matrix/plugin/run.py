"""Handing matrix tests to the runner, and each result to pytest."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Generator, Iterator
from functools import cached_property, partial
from typing import Any

import msgspec
import pytest

from pytest_model_matrix.display import some_of
from pytest_model_matrix.errors import Failure, HarnessError
from pytest_model_matrix.internals import of_pytest
from pytest_model_matrix.plugin.collect import MatrixItem
from pytest_model_matrix.plugin.live import BetweenResults, Live
from pytest_model_matrix.plugin.options import early_lanes, run_settings
from pytest_model_matrix.plugin.phases import Phases
from pytest_model_matrix.plugin.select import Selection
from pytest_model_matrix.results import Result, Verdict
from pytest_model_matrix.run.jobs import Spares
from pytest_model_matrix.run.runner import Runner
from pytest_model_matrix.run.watch import Listener
from pytest_model_matrix.store.progress import Progress

# CI stops a job with one of these, and a closed terminal sends the second. nohup has it ignored.
_ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Execution:
    def __init__(self, session: pytest.Session, selection: Selection, phases: Phases) -> None:
        self._session = session
        self._config = session.config
        self._selection = selection
        self._phases = phases
        self._is_worker = hasattr(self._config, "workerinput")
        self._only_plans = self._config.getoption("setuponly", False)
        self._runner: Runner | None = None
        self._cleanup = contextlib.ExitStack()
        self._spares = Spares(early_lanes(self._config))
        self._config.add_cleanup(self._spares.close)

    @property
    def runner(self) -> Runner:
        if self._runner is None:
            steps = self._selection.steps
            try:
                chosen = run_settings(self._config, {step.matrix for step in steps})
                self._runner = Runner(steps, chosen, self._progress, self._live, self._spares)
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
        with _handling_signals(_raise_keyboard_interrupt, *_ENDINGS):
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
        self._phases.publish(item, result, nextitem)
        if self._is_worker and self._runner and self._runner.interruptions:
            self._session.shouldstop = "interrupted"
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item) -> bool | None:
        """The supervisor times a matrix test, and only while it runs."""
        return isinstance(item, MatrixItem) or None

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_sessionfinish")
    def pytest_sessionfinish_despite_a_signal(self) -> Generator[None, object, object]:
        """No test is left to stop, and the reports would be lost. Only a second signal cuts this short."""
        earlier_signals = itertools.count()

        def on_signal() -> None:
            if next(earlier_signals):
                raise KeyboardInterrupt

        with _handling_signals(on_signal):
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        with self._cleanup:
            if altered := self._runner and self._runner.cache.alterations():
                self._selection.summary.problems.append(
                    f"cached files changed during the run, so its results do not count: {some_of(altered)}; "
                    "have the test work on a copy in $out"
                )
            if self._is_worker:
                output = {"summary": self._selection.summary, "late_results": self._clean_up_late()}
                self._config.workeroutput["matrix"] = msgspec.to_builtins(output)  # type: ignore[attr-defined]

    def _run_side_by_side(self, items: list[MatrixItem]) -> None:
        by_step = {item.step: item for item in items}
        for item in items:
            _apply_markers(item)
        runner = self.runner
        is_listened_to = self._phases.listeners("protocol")
        protocol = (
            self._config.hook.pytest_runtest_protocol if is_listened_to else self.pytest_runtest_protocol
        )

        def on_ctrl_c() -> None:
            if not runner.watch.terminal_is_lent:  # else it is meant for the debugger
                runner.interrupt()

        with _handling_signals(runner.interrupt), _handling_signals(on_ctrl_c, signal.SIGINT):
            for step in runner.run(self._selection.steps, in_streaks=not self._phases.is_overheard):
                with self._progress.paused():
                    self._live.clear()
                    protocol(item=by_step[step], nextitem=None)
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
        progress = Progress(None if is_silent else self._terminal)
        self._cleanup.callback(progress.close)
        return progress

    @cached_property
    def _live(self) -> Listener:
        if self._config.get_verbosity() < -1:
            return Listener()
        live = Live(self._config, self._terminal, self._progress)
        self._config.pluginmanager.register(live, "matrix-live")
        self._cleanup.callback(live.clear)
        return live

    @cached_property
    def _terminal(self) -> BetweenResults:
        return self._cleanup.enter_context(BetweenResults(self._config))


def _apply_markers(item: MatrixItem) -> None:
    """A conftest.py may have marked the test."""
    step = item.step
    try:
        skip, xfail = of_pytest.evaluate_skip_marks(item), of_pytest.evaluate_xfail_marks(item)
    except pytest.fail.Exception as error:
        raise pytest.UsageError(f"{item.nodeid}: {error}") from None
    if timeout := item.get_closest_marker("timeout"):
        seconds = timeout.args[0] if timeout.args else timeout.kwargs.get("timeout")
        step.marked_timeout = None if seconds is None else max(float(seconds), 0)
    if step.skip is None and skip:
        step.skip = skip.reason
    if item.config.option.runxfail:
        step.xfail = None
    elif step.xfail is None and xfail:
        step.xfail, step.xfail_is_strict = xfail.reason, xfail.strict
        if xfail.raises is not None:
            step.xfail_covers = partial(_is_among, xfail.raises)
        if not xfail.run:
            step.skip = step.skip or f"xfail, not run: {xfail.reason}"


def _is_among(raises: Any, verdict: Verdict) -> bool:
    """A kind's exception stayed in its own process, so it goes by name. Any other failure is a `Failure`."""
    if not isinstance(raises, type | tuple):  # such as pytest.RaisesExc
        return not verdict.raised and raises.matches(Failure(verdict.reason))
    if not verdict.raised:
        return issubclass(Failure, raises) or issubclass(pytest.fail.Exception, raises)
    return any(
        it.__qualname__ in verdict.raised for it in (raises if isinstance(raises, tuple) else [raises])
    )


def _raise_keyboard_interrupt() -> None:
    raise KeyboardInterrupt


@contextlib.contextmanager
def _handling_signals(handler: Callable[[], None], *signals: signal.Signals) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in signals or (signal.SIGINT, *_ENDINGS):
                if number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN:
                    continue
                restore.callback(signal.signal, number, signal.signal(number, lambda *_: handler()))
        yield
