"""The tests of several builds as one list, with guards and overrides where the builds differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_model_matrix.ctest.entries import Setting, TestEntry, from_items, to_items
from pytest_model_matrix.ctest.listing import Warn


@dataclass(frozen=True)
class _Condition:
    option: str
    text: str
    holds_in: frozenset[int]


class Guards:
    """Builds are known by their position. No two may have the same value for every option."""

    def __init__(self, options: Mapping[str, Sequence[str | bool]], warn: Warn) -> None:
        """`options` gives each one's value in every build. The earlier of two that serve equally wins."""
        self.used: set[str] = set()
        self._warn = warn
        self._conditions = [it for option, values in options.items() for it in _conditions(option, values)]

    def separating(self, wanted: set[int], others: set[int]) -> str:
        alternatives = []
        uncovered = set(wanted)
        while uncovered:
            conditions = self._conjunction(uncovered, others)
            alternatives.append(" and ".join(condition.text for condition in conditions))
            uncovered -= frozenset.intersection(*(condition.holds_in for condition in conditions))
        if len(alternatives) == 1:
            return alternatives[0]
        return " or ".join(f"({text})" if " and " in text else text for text in alternatives)

    def _conjunction(self, wanted: set[int], others: set[int]) -> list[_Condition]:
        """True in the first wanted build, in as many more as comes easily, and in none of the others."""
        first, chosen = min(wanted), []
        while others:
            useful = [it for it in self._conditions if first in it.holds_in and others - it.holds_in]
            best = max(useful, key=lambda it: (len(wanted & it.holds_in), len(others - it.holds_in)))
            equals = {it.option for it in useful if it.holds_in == best.holds_in} - {best.option}
            if equals:
                rivals = ", ".join(sorted(equals)[:5])
                self._warn(f"guards use {best.option}, but the same builds also differ in {rivals}")
            chosen.append(best)
            self.used.add(best.option)
            wanted, others = wanted & best.holds_in, others & best.holds_in
        return sorted(chosen, key=self._conditions.index)


def _conditions(option: str, values: Sequence[str | bool]) -> list[_Condition]:
    builds = frozenset(range(len(values)))
    equal, unequal = [], []
    for value in dict.fromkeys(values):
        having = frozenset(build for build in builds if values[build] == value)
        if isinstance(value, bool):
            equal.append(_Condition(option, option if value else f"not {option}", having))
        else:
            equal.append(_Condition(option, f"{option} == {value!r}", having))
            unequal.append(_Condition(option, f"{option} != {value!r}", builds - having))
    return equal + unequal


def merge(
    builds: Sequence[Mapping[str, TestEntry]], guards: Guards
) -> tuple[dict[str, TestEntry], list[TestEntry]]:
    """Return the tests and the overrides."""
    tests = {}
    matches: dict[tuple[str, tuple[Setting, ...]], list[str]] = defaultdict(list)
    for name in _merged_order(builds):
        versions = {index: to_items(build[name]) for index, build in enumerate(builds) if name in build}
        # An override can replace a value but not take one away, so the test holds only what all have.
        addresses = set.intersection(*({item.address for item in items} for items in versions.values()))
        base = [item for item in versions[min(versions)] if item.address in addresses]
        tests[name] = from_items(base)
        if absent := set(range(len(builds))) - set(versions):
            tests[name]["when"] = guards.separating(set(versions), absent)

        changes: dict[str, list[Setting]] = defaultdict(list)
        for item in dict.fromkeys(item for items in versions.values() for item in items if item not in base):
            having = {index for index, items in versions.items() if item in items}
            changes[guards.separating(having, set(versions) - having)].append(item)
        for guard, items in changes.items():
            # `match` cannot quote a star, but a question mark reaches far fewer other names.
            matches[guard, tuple(items)].append(name.replace("*", "?"))

    overrides = [
        {"match": names, "when": guard, "set": from_items(items)} for (guard, items), names in matches.items()
    ]
    return tests, overrides


def _merged_order(builds: Sequence[Mapping[str, TestEntry]]) -> list[str]:
    """The first build's order, with each further test after the one that it follows in its own build."""
    order = list(builds[0])
    for build in builds[1:]:
        known = set(order)
        followers: dict[str | None, list[str]] = defaultdict(list)
        previous = None
        for name in build:
            if name in known:
                previous = name
            else:
                followers[previous].append(name)
        order = followers[None] + [each for name in order for each in (name, *followers[name])]
    return order
