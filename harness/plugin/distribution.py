"""xdist's controller: what it tells its workers, and what it hears back."""

import shutil
from collections.abc import Generator
from typing import Any

import msgspec
import pytest

from harness.errors import HarnessError
from harness.plugin import settings
from harness.plugin.reporting import Reporting
from harness.plugin.selecting import Summary
from harness.results import Result


class Distribution:
    def __init__(self, config: pytest.Config, reporting: Reporting) -> None:
        self._config = config
        self._reporting = reporting
        # These two modes would part a test from those that it needs.
        if config.option.dist in ("load", "worksteal"):
            config.option.dist = "loadgroup"
        try:
            self._shared = settings.shared(config)
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None
        self._shared["loadgroup"] = config.option.dist == "loadgroup"
        self._shared["local_workers"] = config.option.numprocesses and len(config.option.tx)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["matrix"] = self._shared

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, object, object]:
        from harness.plugin.scheduler import GroupsOnce, LoadGroupScheduling

        chosen = yield
        return GroupsOnce(self._config, log) if type(chosen) is LoadGroupScheduling else chosen

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._reporting.summary.selected = list(ids)

    def pytest_testnodedown(self, node: Any) -> None:
        if output := getattr(node, "workeroutput", {}).get("matrix"):
            summary = msgspec.convert(output["summary"], Summary)
            if len(summary.selected) >= len(self._reporting.summary.selected):
                self._reporting.summary = summary
            for result in msgspec.convert(output["late_results"], list[Result]):
                self._reporting.add_late(result)

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(settings.locks_folder(self._config), ignore_errors=True)
