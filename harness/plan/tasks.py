"""The selected tests as a graph, and the order in which to start them."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.matrix.model import Matrix, Test
from harness.matrix.ties import inverted, predecessors, reachable
from harness.results import Result


@dataclass(eq=False, slots=True)
class Task:
    """One test in one run."""

    id: str
    test: Test
    matrix: Matrix
    skip: str | None
    xfail: str | None
    marked_timeout: float | None = None  # from a marker, for a test that gives none
    tied: dict[str, "Task"] = field(default_factory=dict)  # by name: those that must end before it starts
    followers: list["Task"] = field(default_factory=list)
    has_started: bool = False
    result: Result | None = None

    def id_of(self, name: str) -> str:
        """The id of another name in the same matrix."""
        return self.id.removesuffix(self.test.name) + name

    @property
    def needs(self) -> list["Task"]:
        return [self.tied[name] for name in self.test.needs if name in self.tied]

    @property
    def setups(self) -> list["Task"]:
        """The selected tests that it cleans up after."""
        return [self.tied[name] for name in self.test.cleans_up if name in self.tied]

    def dependants(self) -> set["Task"]:
        """All that need it, directly or not, and all that clean up after those."""

        def users(task: Task) -> list[Task]:
            name = task.test.name
            return [it for it in task.followers if name in it.test.needs or name in it.test.cleans_up]

        return reachable([self], users) - {self}


def with_prerequisites(names: Iterable[str], tests: Mapping[str, Test], *, despite_guards: bool) -> set[str]:
    """Add what the named tests need, and the clean-ups of everything chosen."""
    cleaners = inverted({name: test.cleans_up for name, test in tests.items() if test.cleans_up})

    def pulled_in(name: str) -> Iterable[str]:
        test = tests[name]
        return () if test.skip and not despite_guards else (*test.needs, *cleaners.get(name, ()))

    return reachable(names, pulled_in)


def link(tasks: Iterable[Task]) -> None:
    by_matrix: dict[Matrix, dict[str, Task]] = defaultdict(dict)
    for task in tasks:
        task.tied.clear()
        task.followers.clear()
        by_matrix[task.matrix][task.test.name] = task
    for by_name in by_matrix.values():
        for name, earlier in predecessors({name: task.test for name, task in by_name.items()}).items():
            for other in sorted(earlier):
                by_name[name].tied[other] = by_name[other]
                by_name[other].followers.append(by_name[name])


def bound_to_skip(tasks: Iterable[Task]) -> set[Task]:
    """Of linked tasks, those that are skipped and those that use their files."""
    return reachable(
        (task for task in tasks if task.skip is not None),
        lambda task: (it for it in task.followers if ("tests", task.test.name) in it.test.uses),
    )


def with_typical_cost(costs: Collection[float | None]) -> list[float]:
    """A test of unknown cost is taken to be like the others."""
    known = sorted(cost for cost in costs if cost is not None)
    typical = known[len(known) // 2] if known else 1.0
    return [typical if cost is None else cost for cost in costs]


def longest_first(tasks: Sequence[Task], costs: Sequence[float]) -> list[Task]:
    """Start the longest chains first, so that no long test is left to run alone at the end."""
    chain = dict(zip(tasks, costs, strict=True))
    linked = [task for task in tasks if task.tied or task.followers]
    for task in reversed(in_order(linked, chain)):
        if task.followers:
            chain[task] += max(chain[follower] for follower in task.followers)
    return in_order(tasks, chain)


def in_order(tasks: Sequence[Task], urgency: Mapping[Task, float]) -> list[Task]:
    """The most urgent first, else as given, and none before what it waits for."""
    keys = {task: (-urgency[task], index) for index, task in enumerate(tasks)}
    waiting = {task: len(task.tied) for task in tasks if task.tied}
    ready = sorted(keys[task] for task in tasks if not task.tied)
    ordered = []
    while ready:
        ordered.append(task := tasks[heapq.heappop(ready)[1]])
        for follower in task.followers:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, keys[follower])
    return ordered
