"""What pytest does for its own tests, and offers no public way to do for others."""

import contextlib
from collections.abc import Container, Iterable

import pytest
from _pytest.junitxml import xml_key
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks, xfailed_key
from _pytest.stepwise import STEPWISE_CACHE_DIR

__all__ = [
    "add_to_junit", "cancel_junit", "end_terminal_line", "evaluate_skip_marks", "evaluate_xfail_marks",
    "forget_xfail_marker", "last_failed", "last_stepwise_failure", "name_in_junit", "replace_last_failed",
    "take_back_deselection", "uncaptured",
]  # fmt: skip


def forget_xfail_marker(item: pytest.Item) -> None:
    """Keep pytest from applying it to the report that is being made."""
    item.stash[xfailed_key] = None


def last_failed(config: pytest.Config) -> list[str]:
    plugin = config.pluginmanager.get_plugin("lfplugin")
    return list(map(str, plugin.lastfailed)) if plugin else []


def replace_last_failed(config: pytest.Config, gone: Container[str], heirs: Iterable[pytest.Item]) -> None:
    """Change what --lf selects, in this run and in the next."""
    if plugin := config.pluginmanager.get_plugin("lfplugin"):
        kept = [key for key in plugin.lastfailed if str(key) not in gone]
        plugin.lastfailed.clear()
        # pytest 9.2 replaced the text of a node id by an object.
        plugin.lastfailed.update(
            dict.fromkeys([*kept, *(getattr(it, "id", it.nodeid) for it in heirs)], True)
        )


def name_in_junit(config: pytest.Config, report: pytest.TestReport, name: str) -> None:
    """pytest would move all before a name's last `::` into the class name."""
    if writer := config.stash.get(xml_key, None):
        file = report.nodeid.partition("::")[0].replace("/", ".")
        case = writer.node_reporter(report)
        case.add_attribute("name", name)
        case.add_attribute("classname", ".".join(filter(None, [writer.prefix, file])))


def last_stepwise_failure(config: pytest.Config) -> str | None:
    state = config.cache.get(STEPWISE_CACHE_DIR, None)
    return state.get("last_failed") if isinstance(state, dict) else None


def add_to_junit(config: pytest.Config, reports: Iterable[pytest.TestReport]) -> None:
    """To the file of --junitxml alone: the terminal and --lf do not hear of them."""
    if writer := config.stash.get(xml_key, None):
        for report in reports:
            writer.pytest_runtest_logreport(report)


def cancel_junit(config: pytest.Config) -> None:
    if writer := config.stash.get(xml_key, None):
        del config.stash[xml_key]
        config.pluginmanager.unregister(writer)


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
