"""The last word on which tests run, after pytest and every other plugin have had theirs."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path

import pytest
from msgspec import Struct

from harness.errors import HarnessError
from harness.matrix.model import Matrix
from harness.plan import tasks as planning
from harness.plan.selection import positions
from harness.plan.shards import Unit, fingerprint, split, tied_groups
from harness.plan.tasks import Task
from harness.plugin import settings
from harness.plugin.discovery import named_path
from harness.plugin.items import MatrixItem
from harness.plugin.matrices import Matrices
from harness.results import Shard


class Summary(Struct):
    """What reports say of the selection. Under xdist, the workers send it to the controller."""

    selected: list[str] = []
    has_matrix_tests: bool = False
    clean_ups: list[str] = []  # those that only follow other tests, and so check nothing themselves
    withheld: dict[str, list[str]] = {}  # names, by the label that would bring them in
    shard: Shard | None = None
    shard_is_idle: bool = False  # it has nothing to run, but other shards do


class Selecting:
    def __init__(self, session: pytest.Session, matrices: Matrices) -> None:
        self._session = session
        self._config = session.config
        self._matrices = matrices
        self._filters = settings.filters(self._config)
        self._has_collected = False
        self._known_labels: set[str] = set()
        self._pulled_in = 0
        self.summary = Summary()
        self.tasks: list[Task] = []  # in the order in which to start them

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._has_collected = True
        if self._filters.labels or self._filters.excluded_labels or self._filters.added_labels:
            self._known_labels.update(label for item in items for label in labels_of(item))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not self._has_collected:
            return
        before = list(session.items)
        try:
            self._check()
            chosen = self._in_this_shard(self._with_prerequisites(self._filtered(before)))
            session.items[:] = self._ordered(chosen)
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None
        self.summary.selected = [item.nodeid for item in session.items]
        self.summary.has_matrix_tests = bool(self.tasks)
        self.summary.clean_ups = [task.id for task in self.tasks if task.setups]
        self._announce(before, set(chosen))

    def pytest_report_collectionfinish(self) -> list[str]:
        if not self._pulled_in or self._config.get_verbosity() < 0:
            return []
        return [f"matrix: {self._pulled_in} more pulled in by 'needs' or 'cleans_up'"]

    def _check(self) -> None:
        # After a collection error, or with --lf on a folder, some files were not read.
        paths = (named_path(argument, self._config) for argument in self._config.args)
        if self._session.testsfailed or (self._last_failed and any(path.is_dir() for path in paths)):
            return
        self._matrices.check_defines()
        tests = (test for matrix in self._matrices.items for test in matrix.tests.values())
        if not self._config.option.matrix_allow_none:
            self._filters.check(self._known_labels.union(*(test.labels for test in tests)))

    def _filtered(self, items: list[pytest.Item]) -> list[pytest.Item]:
        items = [item for item in items if self._filters.keeps(name_of(item), labels_of(item))]
        if specification := self._config.option.matrix_positions:
            wanted = positions(specification, len(items))
            items = [item for number, item in enumerate(items, start=1) if number in wanted]
        opt_in = {label for matrix in self._matrices.items for label in matrix.opt_in}
        asked_for = set(filter(self._filters.asks_for, opt_in))
        kept = []
        for item in items:
            labels = (
                item.task.matrix.opt_in.intersection(labels_of(item)) if isinstance(item, MatrixItem) else ()
            )
            if not labels or asked_for.intersection(labels) or self._is_asked_by_name(item):
                kept.append(item)
            else:
                self.summary.withheld.setdefault(min(labels), []).append(name_of(item))
        return kept

    def _is_asked_by_name(self, item: pytest.Item) -> bool:
        name = name_of(item)
        ids = {(item.path, name), (item.path, name.partition("[")[0])}
        return item.nodeid in self._last_failed or not ids.isdisjoint(self._node_ids)

    @cached_property
    def _last_failed(self) -> dict[str, bool]:
        return self._config.cache.get("cache/lastfailed", {}) if self._config.getoption("lf", False) else {}

    @cached_property
    def _node_ids(self) -> set[tuple[Path, str]]:
        return {(named_path(it, self._config), it.partition("::")[2]) for it in self._config.args}

    def _with_prerequisites(self, items: list[pytest.Item]) -> list[pytest.Item]:
        chosen: dict[Matrix, set[str]] = defaultdict(set)
        for item in items:
            if isinstance(item, MatrixItem):
                chosen[item.task.matrix].add(item.task.test.name)
        # Shards must come out the same on machines whose guards differ.
        despite_guards = settings.shard(self._config) is not None
        added: list[pytest.Item] = []
        for matrix, names in chosen.items():
            more = planning.with_prerequisites(names, matrix.tests, despite_guards=despite_guards) - names
            added += [item for name, item in self._matrices.items[matrix].items() if name in more]
            for withheld in self.summary.withheld.values():
                withheld[:] = [name for name in withheld if name not in more]
        self._pulled_in = len(added)
        return list(dict.fromkeys([*items, *added]))

    def _in_this_shard(self, items: list[pytest.Item]) -> list[pytest.Item]:
        shard = settings.shard(self._config)
        if shard is None:
            return items
        index, count = shard
        planning.link(_tasks(items))
        costs = planning.with_typical_cost([self._known_cost(item) for item in items])
        assignment = split(map(_unit, items, costs), count)
        self.summary.shard = Shard(index, count, fingerprint(assignment, count), len(items))
        mine = [item for item in items if assignment[item.nodeid] == index]
        skipped = {task.id for task in planning.bound_to_skip(_tasks(items))}
        may_run = {item for item in items if item.nodeid not in skipped}
        self.summary.shard_is_idle = bool(may_run) and may_run.isdisjoint(mine)
        return mine

    def _known_cost(self, item: pytest.Item) -> float | None:
        durations: dict[str, float] = settings.shared(self._config)["durations"]
        stated = item.task.test.cost if isinstance(item, MatrixItem) else None
        return durations.get(item.nodeid, durations.get(name_of(item), stated))

    def _ordered(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Ordinary tests come first, as they were. Only xdist takes its order from the items."""
        by_task = {item.task: item for item in items if isinstance(item, MatrixItem)}
        tasks = list(by_task)
        planning.link(tasks)
        ordinary = [item for item in items if not isinstance(item, MatrixItem)]
        if self._config.getoption("failedfirst", False) or self._config.getoption("newfirst", False):
            self.tasks = planning.in_order(tasks, dict.fromkeys(tasks, 0.0))
        elif settings.jobs(self._config, {task.matrix for task in tasks}) == 1:
            # Order gains nothing on one slot, and serial suites lean on theirs.
            self.tasks = planning.in_order(tasks, {task: task.test.cost or 0.0 for task in tasks})
        else:
            history = settings.shared(self._config)["history"]
            known = [self._known_cost(item) or history.get(task.id) for task, item in by_task.items()]
            self.tasks = planning.longest_first(tasks, planning.with_typical_cost(known))
        if not hasattr(self._config, "workerinput"):
            return [*ordinary, *by_task.values()]
        self._keep_ties_on_one_worker(by_task)
        return [*ordinary, *(by_task[task] for task in self.tasks)]

    def _keep_ties_on_one_worker(self, by_task: dict[Task, MatrixItem]) -> None:
        self._config.option.loadgroup = self._config.option.loadgroup or settings.shared(self._config).get(
            "loadgroup"
        )
        tied = {task.id: item for task, item in by_task.items() if task.tied or task.followers}
        for number, group in enumerate(tied_groups(_unit(item, 0) for item in tied.values())):
            for unit in group:
                tied[unit.id].add_marker(pytest.mark.xdist_group(f"matrix-{number}"))

    def _announce(self, before: list[pytest.Item], chosen: set[pytest.Item]) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        if self._pulled_in and terminal and "deselected" in terminal.stats:
            terminal.stats["deselected"] = [
                item for item in terminal.stats["deselected"] if item not in chosen
            ]
        if dropped := [item for item in before if item not in chosen]:
            self._config.hook.pytest_deselected(items=dropped)


def name_of(item: pytest.Item) -> str:
    return item.task.test.name if isinstance(item, MatrixItem) else item.nodeid


def labels_of(item: pytest.Item) -> tuple[str, ...]:
    """An ordinary test's markers serve as its labels."""
    if isinstance(item, MatrixItem):
        return item.task.test.labels
    return tuple(marker.name for marker in item.iter_markers())


def _tasks(items: list[pytest.Item]) -> list[Task]:
    return [item.task for item in items if isinstance(item, MatrixItem)]


def _unit(item: pytest.Item, cost: float) -> Unit:
    if not isinstance(item, MatrixItem):
        return Unit(item.nodeid, cost)
    task = item.task
    assets = frozenset(map(task.id_of, task.matrix.assets_of(task.test)))
    return Unit(task.id, cost, assets, tuple(earlier.id for earlier in task.tied.values()))
