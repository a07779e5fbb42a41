"""xdist's controller: what it tells its workers, and what it hears back."""

import shutil
from collections.abc import Generator
from typing import Any

import msgspec
import pytest

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.internals import of_xdist
from pytest_model_matrix.plugin.options import locks_folder, shared
from pytest_model_matrix.plugin.report import Reporter
from pytest_model_matrix.plugin.select import Summary
from pytest_model_matrix.results import Result


class Distribution:
    def __init__(self, config: pytest.Config, reporter: Reporter) -> None:
        self._config = config
        self._reporter = reporter
        # These two modes would part a test from those that it needs.
        if config.option.dist in ("load", "worksteal"):
            config.option.dist = "loadgroup"
        try:
            self._shared = shared(config)
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None
        self._shared["loadgroup"] = config.option.dist == "loadgroup"
        self._shared["local_workers"] = config.option.numprocesses and len(config.option.tx)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["matrix"] = self._shared

    @pytest.hookimpl(wrapper=True)
    def pytest_xdist_make_scheduler(self, log: Any) -> Generator[None, object, object]:
        return of_xdist.without_reruns((yield), self._config, log)

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._reporter.summary.selected = list(ids)

    def pytest_testnodedown(self, node: Any) -> None:
        if output := getattr(node, "workeroutput", {}).get("matrix"):
            summary = msgspec.convert(output["summary"], Summary)
            problems = [*dict.fromkeys([*self._reporter.summary.problems, *summary.problems])]
            if len(summary.selected) >= len(self._reporter.summary.selected):
                self._reporter.summary = summary
            self._reporter.summary.problems = problems
            for result in msgspec.convert(output["late_results"], list[Result]):
                self._reporter.add_late(result)

    def pytest_unconfigure(self) -> None:
        shutil.rmtree(locks_folder(self._config), ignore_errors=True)
