"""`needs`, `after` and `cleans_up`: which tests they name, and the order that follows."""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import TypeVar

from msgspec import structs

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.keys import wildcard
from pytest_model_matrix.matrix.definitions import TIES, Test, place_of
from pytest_model_matrix.matrix.layers import could_match, is_wildcard
from pytest_model_matrix.matrix.nodes import Problems

T = TypeVar("T", bound=Hashable)


def resolve_ties(
    tests: dict[str, Test],
    all_names: Collection[str],
    cases: Mapping[str, list[str]],
    stand_ins: Mapping[str, str],
    problems: Problems,
) -> None:
    """Replace families and patterns by exact names, and add what `${tests.NAME}` implies.

    `cases` are the names that an entry's listing gave. `stand_ins` are the entries that were not listed,
    each with the start of its cases' names, of which an unknown name may be one.
    """
    families = defaultdict(list)
    for test in tests.values():
        families[test.family].append(test.name)

    def named(reference: str, test: Test, key: str) -> list[str]:
        if reference == test.name and _is_default(key, test):
            return []
        if reference in all_names:
            return [reference]
        found = families.get(reference) or cases.get(reference, [])
        if not found and is_wildcard(reference):
            matching = filter(wildcard(reference).match, [*all_names, *cases])
            found = [name for it in matching for name in cases.get(it, [it]) if name != test.name]
        found = found or [
            it for it, start in stand_ins.items() if it != test.name and could_match(reference, start)
        ]
        if not found and not any(name.startswith(f"{reference}[") for name in all_names):
            place = place_of(key, test.layers) or test.place
            problems.add(place, f"{key}: no test is named {reference!r}{suggest(reference, all_names)}")
        return found

    for test in tests.values():
        outputs = sorted(name for space, name in test.uses if space == "tests")
        if not (outputs or test.needs or test.after or test.cleans_up):
            continue
        problems.subject = f"tests.{test.family}"
        ties = {key: [name for it in getattr(test, key) for name in named(it, test, key)] for key in TIES}
        for name in outputs:
            if name not in all_names:
                problems.add(
                    test.place, f"${{tests.{name}}}: no test has that name{suggest(name, all_names)}"
                )
            elif name not in ties["cleans_up"]:
                ties["needs"].append(name)
        tests[test.name] = structs.replace(test, **{key: tuple(dict.fromkeys(ties[key])) for key in TIES})

    if cycle := find_cycle(_stated_order(tests)):
        problems.subject = f"tests.{tests[cycle[0]].family}"
        problems.add(tests[cycle[0]].place, f"a cycle in needs, after or cleans_up: {' -> '.join(cycle)}")


def _is_default(key: str, test: Test) -> bool:
    """`defaults` may name a set-up for all the other tests."""
    return all(layer.title == "defaults" for layer in test.layers if key in layer.node.entries)


def predecessors(tests: Mapping[str, Test]) -> dict[str, set[str]]:
    """For each tied test, those among `tests` that must end before it starts."""
    before = _stated_order(tests)
    following = inverted(before)
    users = inverted({name: test.needs for name, test in tests.items()})
    # A clean-up also waits for the indirect users of its set-up, except those that wait for it.
    for name, test in tests.items():
        if test.cleans_up:
            indirect = reachable(test.cleans_up, lambda it: users.get(it, ()))
            for user in (indirect & tests.keys()) - reachable([name], lambda it: following.get(it, ())):
                before.setdefault(name, set()).add(user)
                following.setdefault(user, set()).add(name)
    return before


def _stated_order(tests: Mapping[str, Test]) -> dict[str, set[str]]:
    tied = {name: test for name, test in tests.items() if test.needs or test.after or test.cleans_up}
    users = inverted({name: test.needs for name, test in tied.items()})
    before = {}
    for name, test in tied.items():
        earlier = {*test.needs, *test.after, *test.cleans_up}
        for setup in test.cleans_up:
            earlier.update(user for user in users.get(setup, ()) if setup not in tests[user].cleans_up)
        before[name] = {other for other in earlier if other in tests}
    return before


def inverted(edges: Mapping[T, Iterable[T]]) -> dict[T, set[T]]:
    result: dict[T, set[T]] = {}
    for source, targets in edges.items():
        for target in targets:
            result.setdefault(target, set()).add(source)
    return result


def reachable(starts: Iterable[T], neighbours: Callable[[T], Iterable[T]]) -> set[T]:
    """The starts, and all that they lead to."""
    found = set(starts)
    pending = list(found)
    while pending:
        new = set(neighbours(pending.pop())) - found
        found |= new
        pending += new
    return found


def find_cycle(edges: Mapping[T, Iterable[T]]) -> list[T]:
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []
