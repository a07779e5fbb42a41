"""The selected tests as a graph, and the order in which to start them."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from pytest_model_matrix.kinds.command.invocation import Invocation
from pytest_model_matrix.matrix.definitions import TIES, Matrix, Test
from pytest_model_matrix.matrix.ties import inverted, predecessors, reachable
from pytest_model_matrix.plan.filters import Filters
from pytest_model_matrix.results import Result, Verdict


class Step(Struct, eq=False):
    """One test in one run."""

    id: str
    test: Test
    matrix: Matrix
    skip: str | None
    xfail: str | None
    xfail_is_strict: bool = True  # a pass then fails
    xfail_covers: Callable[[Verdict], bool] = lambda verdict: True
    marked_timeout: float | None = None  # from a marker, for a test that gives none
    tied: dict[str, "Step"] = {}  # by name: those that must end before it starts
    followers: list["Step"] = []
    devices: dict[str, list[str]] = {}  # those that it was given, by kind
    invocation: Invocation | None = None  # of a command, once it is known
    has_started: bool = False
    result: Result | None = None

    def id_of(self, name: str) -> str:
        """The id of another name in the same matrix."""
        return self.id.removesuffix(self.test.name) + name

    @property
    def needs(self) -> list["Step"]:
        return [self.tied[name] for name in self.test.needs if name in self.tied]

    @property
    def setups(self) -> list["Step"]:
        """The selected tests that it cleans up after."""
        return [self.tied[name] for name in self.test.cleans_up if name in self.tied]

    def dependants(self) -> set["Step"]:
        """All that need it or come after it, directly or not, and all that clean up after those."""

        def users(step: Step) -> list[Step]:
            name = step.test.name
            return [it for it in step.followers if any(name in getattr(it.test, key) for key in TIES)]

        return reachable([self], users) - {self}


def with_prerequisites(
    names: Iterable[str], tests: Mapping[str, Test], filters: Filters, *, despite_guards: bool
) -> set[str]:
    """Add what the named tests need, and the clean-ups of everything chosen."""
    cleaners = inverted({name: test.cleans_up for name, test in tests.items() if test.cleans_up})

    def pulled_in(name: str) -> Iterable[str]:
        test = tests[name]
        if test.skip and not despite_guards:
            return ()
        left_out = {it for it in test.needs if not filters.pulls_in(it, is_clean_up=False)}
        setups = (it for it in test.needs if it not in left_out or ("tests", it) in test.uses)
        clean_ups = (it for served in (name, *left_out) for it in cleaners.get(served, ()))
        return (*setups, *(it for it in clean_ups if filters.pulls_in(it, is_clean_up=True)))

    return reachable(names, pulled_in)


def link(steps: Iterable[Step]) -> None:
    by_matrix: dict[Matrix, dict[str, Step]] = defaultdict(dict)
    for step in steps:
        step.tied.clear()
        step.followers.clear()
        by_matrix[step.matrix][step.test.name] = step
    for by_name in by_matrix.values():
        for name, earlier in predecessors({name: step.test for name, step in by_name.items()}).items():
            for other in sorted(earlier):
                by_name[name].tied[other] = by_name[other]
                by_name[other].followers.append(by_name[name])


def bound_to_skip(steps: Iterable[Step]) -> set[Step]:
    """Of linked steps, those that are skipped and those that use their files."""
    return reachable(
        (step for step in steps if step.skip is not None),
        lambda step: (it for it in step.followers if ("tests", step.test.name) in it.test.uses),
    )


def with_typical_cost(costs: Collection[float | None]) -> list[float]:
    """A test of unknown cost is taken to be like the others."""
    known = sorted(cost for cost in costs if cost is not None)
    typical = known[len(known) // 2] if known else 1.0
    return [typical if cost is None else cost for cost in costs]


def longest_first(steps: Sequence[Step], costs: Sequence[float]) -> list[Step]:
    """Start the longest chains first, so that no long test is left to run alone at the end."""
    chain = dict(zip(steps, costs, strict=True))
    linked = [step for step in steps if step.tied or step.followers]
    for step in reversed(in_order(linked, chain)):
        if step.followers:
            chain[step] += max(chain[follower] for follower in step.followers)
    return in_order(steps, chain)


def one_by_one(steps: Sequence[Step]) -> list[Step]:
    """CTest's order for one slot: the costliest first, else as given, each right after what it waits for."""
    position = {step: index for index, step in enumerate(steps)}
    ordered: dict[Step, None] = {}
    pending = sorted(steps, key=lambda step: -(step.test.cost or 0))[::-1]
    while pending:
        step = pending.pop()
        if earlier := [it for it in step.tied.values() if it not in ordered]:
            pending += [step, *sorted(earlier, key=position.__getitem__, reverse=True)]
        else:
            ordered[step] = None
    return list(ordered)


def in_order(steps: Sequence[Step], urgency: Mapping[Step, float]) -> list[Step]:
    """The most urgent first, else as given, and none before what it waits for."""
    keys = {step: (-urgency[step], index) for index, step in enumerate(steps)}
    waiting = {step: len(step.tied) for step in steps if step.tied}
    ready = sorted(keys[step] for step in steps if not step.tied)
    ordered = []
    while ready:
        ordered.append(step := steps[heapq.heappop(ready)[1]])
        for follower in step.followers:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, keys[follower])
    return ordered
