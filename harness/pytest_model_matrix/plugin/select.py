"""The last word on which tests run, after pytest and every other plugin have had theirs."""

import random
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import pytest
from msgspec import Struct

from pytest_model_matrix import machine
from pytest_model_matrix.display import some_of
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.internals import of_pytest, of_xdist
from pytest_model_matrix.matrix.definitions import Matrix
from pytest_model_matrix.plan.filters import Filters, positions
from pytest_model_matrix.plan.setups import assign
from pytest_model_matrix.plan.shard_inputs import shard_inputs
from pytest_model_matrix.plan.shards import Unit, fingerprint, tied_groups
from pytest_model_matrix.plan.steps import (
    Step,
    bound_to_skip,
    in_order,
    link,
    longest_first,
    one_by_one,
    with_prerequisites,
    with_typical_cost,
)
from pytest_model_matrix.plugin.collect import Matrices, MatrixItem
from pytest_model_matrix.plugin.discovery import named_path, options_of
from pytest_model_matrix.plugin.options import jobs, project_folder, shared
from pytest_model_matrix.report.provenance import shareable
from pytest_model_matrix.results import Shard
from pytest_model_matrix.run import debugging

UNFINISHED_KEY = "matrix/stepwise"  # in pytest's cache: the tests that were red or not run under --sw


class Summary(Struct):
    """What reports say of the selection. Under xdist, the workers send it to the controller."""

    selected: list[str] = []
    kinds_and_labels: dict[str, tuple[str, tuple[str, ...]]] = {}  # of the matrix tests among them
    clean_ups: list[str] = []  # those that only follow other tests, and so check nothing themselves
    withheld: dict[str, list[str]] = {}  # names, by the label that would bring them in
    options: dict[str, str] = {}  # of the matrices, and the facts set by -D; without secrets
    shard: Shard | None = None
    shard_is_idle: bool = False  # it has nothing to run, but other shards do
    problems: list[str] = []  # found by the process that ran the tests
    others_have_work: bool = False  # so only the merge can tell whether any test executed


class Selection:
    def __init__(self, session: pytest.Session, matrices: Matrices) -> None:
        self._session = session
        self._config = session.config
        self._matrices = matrices
        self._options = options_of(self._config)
        self._filters = Filters(self._options, self._config.option.markexpr)
        self._has_collected = False
        self._known_labels: set[str] = set()
        self._pulled_in = 0
        self.summary = Summary()
        self.steps: list[Step] = []  # in the order in which to start them

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._has_collected = True
        if self._config.getoption("stepwise", False):
            self._keep_unfinished(items)
        if self._options.label or self._options.exclude_label or self._options.with_:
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
        self.summary.kinds_and_labels = {it.id: (it.test.kind.name, it.test.labels) for it in self.steps}
        self.summary.clean_ups = [step.id for step in self.steps if step.setups]
        options = (option for matrix in self._matrices.items for option in matrix.options.items())
        self.summary.options = shareable([*options, *self._matrices.defines.items()])
        self._announce(before, set(chosen))

    def pytest_report_collectionfinish(self) -> list[str]:
        lines = []
        if self._pulled_in:
            lines.append(f"{self._pulled_in} more pulled in by 'needs' or 'cleans_up'")
        if seed := self._options.random_seed:
            lines.append(f"in random order; to repeat it, add --schedule-random-seed {seed}")
        if self._matrices.vanished and self._config.getoption("lf", False):
            lines.append(f"all tests run, as these failed and are gone: {some_of(self._matrices.vanished)}")
        return [f"matrix: {line}" for line in lines if self._config.get_verbosity() >= 0]

    def _keep_unfinished(self, items: list[pytest.Item]) -> None:
        """--sw takes all before the last failure for passed, but matrix tests do not end in their order."""
        failed = of_pytest.last_stepwise_failure(self._config)
        position = next((at for at, item in enumerate(items) if item.nodeid == failed), 0)
        unfinished = set(self._config.cache.get(UNFINISHED_KEY, []))
        items[: position + 1] = sorted(
            items[: position + 1], key=lambda item: item.nodeid != failed and item.nodeid in unfinished
        )

    def _check(self) -> None:
        if self._options.mistakes:
            raise HarnessError("\n".join(self._options.mistakes))
        debugging.check(self._options, is_worker=hasattr(self._config, "workerinput"))
        every_test = (test for matrix in self._matrices.items for test in matrix.tests.values())
        if any(test.kind.run for test in every_test) and (problem := machine.mixed_runtime_problem()):
            raise HarnessError(problem)  # even if guards skip them all, as it may be why a provider is absent
        # After a collection error, or with --lf on a folder, some files were not read.
        paths = (named_path(argument, self._config) for argument in self._config.args)
        if self._session.testsfailed or (self._last_failed and any(path.is_dir() for path in paths)):
            return
        self._matrices.check_defines()
        tests = (test for matrix in self._matrices.items for test in matrix.tests.values())
        if not self._options.allow_none:
            self._filters.check(self._known_labels.union(*(test.labels for test in tests)))

    def _filtered(self, items: list[pytest.Item]) -> list[pytest.Item]:
        matching = [item for item in items if self._filters.keeps(name_of(item), labels_of(item))]
        if specification := self._options.positions:
            counted = items if self._options.union else matching
            wanted = positions(specification, len(counted))
            also = set(matching if self._options.union and self._options.name_regex else ())
            matching = [
                item for number, item in enumerate(counted, start=1) if number in wanted or item in also
            ]
        items = matching
        opt_in = {label for matrix in self._matrices.items for label in matrix.opt_in}
        asked_for = set(filter(self._filters.asks_for, opt_in))
        kept = []
        for item in items:
            labels = (
                item.step.matrix.opt_in.intersection(labels_of(item)) if isinstance(item, MatrixItem) else ()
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
                chosen[item.step.matrix].add(item.step.test.name)
        # Shards must come out the same on machines whose guards differ.
        despite_guards = self._options.shard is not None
        added: list[pytest.Item] = []
        for matrix, names in chosen.items():
            more = (
                with_prerequisites(names, matrix.tests, self._filters, despite_guards=despite_guards) - names
            )
            added += [item for name, item in self._matrices.items[matrix].items() if name in more]
            for withheld in self.summary.withheld.values():
                withheld[:] = [name for name in withheld if name not in more]
        self._pulled_in = len(added)
        return list(dict.fromkeys([*items, *added]))

    def _in_this_shard(self, items: list[pytest.Item]) -> list[pytest.Item]:
        if self._options.shard is None:
            return items
        index, count = self._options.shard
        link(_steps(items))
        costs = with_typical_cost([self._known_cost(item) for item in items])
        assignment = assign(list(map(_unit, items, costs)), _steps(items), count)
        mine = [item for item in items if index in assignment[item.nodeid]]
        inputs = shard_inputs(self._matrices.items, self._matrices.defines, project_folder(self._config))
        clean_ups = [step.id for step in _steps(mine) if step.setups]
        self.summary.shard = Shard(
            index,
            count,
            fingerprint(assignment, count),
            len(items),
            inputs,
            clean_ups,
            [item.nodeid for item in mine if len(assignment[item.nodeid]) > 1],
        )
        skipped = {step.id for step in bound_to_skip(_steps(items))}
        may_run = {item for item in items if item.nodeid not in skipped}
        self.summary.shard_is_idle = bool(may_run) and may_run.isdisjoint(mine)
        self.summary.others_have_work = not may_run.issubset(mine)
        return mine

    def _known_cost(self, item: pytest.Item) -> float | None:
        durations: dict[str, float] = shared(self._config)["durations"]
        stated = item.step.test.cost if isinstance(item, MatrixItem) else None
        return durations.get(item.nodeid, durations.get(name_of(item), stated))

    def _ordered(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Ordinary tests come first, as they were. Only xdist takes its order from the items."""
        by_step = {item.step: item for item in items if isinstance(item, MatrixItem)}
        steps = list(by_step)
        link(steps)
        ordinary = [item for item in items if not isinstance(item, MatrixItem)]
        if seed := self._options.random_seed:
            chance = random.Random(seed)
            self.steps = in_order(steps, {step: chance.random() for step in steps})
        elif self._config.getoption("failedfirst", False) or self._config.getoption("newfirst", False):
            self.steps = in_order(steps, dict.fromkeys(steps, 0.0))
        elif jobs(self._config, {step.matrix for step in steps}) == 1:
            # Order gains nothing on one slot, and serial suites lean on theirs.
            self.steps = one_by_one(steps)
        else:
            history = shared(self._config)["history"]
            known = [self._known_cost(item) or history.get(step.id) for step, item in by_step.items()]
            self.steps = longest_first(steps, with_typical_cost(known))
        if not hasattr(self._config, "workerinput"):
            return [*ordinary, *by_step.values()]
        self._keep_ties_on_one_worker(by_step)
        return [*ordinary, *(by_step[step] for step in self.steps)]

    def _keep_ties_on_one_worker(self, by_step: dict[Step, MatrixItem]) -> None:
        if shared(self._config).get("loadgroup"):
            of_xdist.honour_groups(self._config)
        tied = {step.id: item for step, item in by_step.items() if step.tied or step.followers}
        for number, group in enumerate(tied_groups(_unit(item, 0) for item in tied.values())):
            for unit in group:
                tied[unit.id].add_marker(pytest.mark.xdist_group(f"matrix-{number}"))

    def _announce(self, before: list[pytest.Item], chosen: set[pytest.Item]) -> None:
        if self._pulled_in:
            of_pytest.take_back_deselection(self._config, chosen)
        if dropped := [item for item in before if item not in chosen]:
            self._config.hook.pytest_deselected(items=dropped)


def name_of(item: pytest.Item) -> str:
    return item.step.test.name if isinstance(item, MatrixItem) else item.nodeid


def labels_of(item: pytest.Item) -> tuple[str, ...]:
    """An ordinary test's markers serve as its labels."""
    if isinstance(item, MatrixItem):
        return item.step.test.labels
    return tuple(marker.name for marker in item.iter_markers())


def _steps(items: list[pytest.Item]) -> list[Step]:
    return [item.step for item in items if isinstance(item, MatrixItem)]


def _unit(item: pytest.Item, cost: float) -> Unit:
    if not isinstance(item, MatrixItem):
        return Unit(item.nodeid, cost)
    step = item.step
    assets = frozenset(map(step.id_of, step.matrix.assets_of(step.test)))
    return Unit(step.id, cost, assets, tuple(earlier.id for earlier in step.tied.values()))
