"""Reading a matrix through pytest, so that every command sees the same kinds, settings and selection."""

import contextlib
import io
from collections.abc import Callable
from typing import Generic, TypeVar

import pytest

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.plugin.collect import ALLOW_UNPINNED
from pytest_model_matrix.plugin.session import State, activate

T = TypeVar("T")


def after_collection(
    words: list[str], action: Callable[[pytest.Session, State], T], *, allow_unpinned: bool = False
) -> T:
    """Collect without running, and return what `action` makes of the session. pytest itself stays silent."""
    plugin = _Action(action, allow_unpinned)
    errors = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.redirect_stderr(errors):
        status = pytest.main([*words, "--collect-only", "--capture=no", "-qqq"], plugins=[plugin])
    if plugin.errors:
        raise HarnessError("\n".join(plugin.errors))
    if status == pytest.ExitCode.INTERRUPTED:
        raise KeyboardInterrupt
    if not plugin.results:
        raise HarnessError((errors.getvalue() or output.getvalue()).strip().removeprefix("ERROR: "))
    return plugin.results[0]


class _Action(Generic[T]):
    def __init__(self, action: Callable[[pytest.Session, State], T], allow_unpinned: bool) -> None:
        self._action = action
        self._allow_unpinned = allow_unpinned
        self.errors: list[str] = []
        self.results: list[T] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        config.stash[ALLOW_UNPINNED] = self._allow_unpinned

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.errors.append(report.longreprtext)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        try:
            if not self.errors:
                self.results.append(self._action(session, activate(session)))
        except HarnessError as error:
            self.errors.append(str(error))
        return True
