"""What pytest does for its own tests, and offers no public way to do for others."""

import contextlib
from collections.abc import Container

import pytest
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

__all__ = [
    "end_terminal_line", "evaluate_skip_marks", "evaluate_xfail_marks", "take_back_deselection",
    "tear_down_fixtures", "uncaptured",
]  # fmt: skip


def tear_down_fixtures(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Those that are up, and that `nextitem` does not use."""
    item.session._setupstate.teardown_exact(nextitem)


def take_back_deselection(config: pytest.Config, items: Container[pytest.Item]) -> None:
    """Keep tests that run after all out of the closing line's count of the deselected."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and "deselected" in terminal.stats:
        terminal.stats["deselected"] = [item for item in terminal.stats["deselected"] if item not in items]


def uncaptured(config: pytest.Config) -> contextlib.AbstractContextManager[object]:
    capture = config.pluginmanager.get_plugin("capturemanager")
    return capture.global_and_fixture_disabled() if capture else contextlib.nullcontext()


def end_terminal_line(config: pytest.Config) -> None:
    """If pytest is part-way through a row of dots."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        writer = config.get_terminal_writer()
        if writer.width_of_current_line:
            writer.line()
        terminal.flush()
