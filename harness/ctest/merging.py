"""The tests of several builds as one list, with guards and overrides where the builds differ."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from harness.ctest.guards import Guards
from harness.ctest.settings import Item, Settings, from_items, to_items


def merge(
    builds: Sequence[Mapping[str, Settings]], guards: Guards
) -> tuple[dict[str, Settings], list[Settings]]:
    """Return the tests and the overrides."""
    tests = {}
    matches: dict[tuple[str, tuple[Item, ...]], list[str]] = defaultdict(list)
    for name in _merged_order(builds):
        versions = {index: to_items(build[name]) for index, build in enumerate(builds) if name in build}
        # An override can replace a value but not take one away, so the test holds only what all have.
        slots = set.intersection(*({item.slot for item in items} for items in versions.values()))
        base = [item for item in versions[min(versions)] if item.slot in slots]
        tests[name] = from_items(base)
        if absent := set(range(len(builds))) - set(versions):
            tests[name]["when"] = guards.separating(set(versions), absent)

        changes: dict[str, list[Item]] = defaultdict(list)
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


def _merged_order(builds: Sequence[Mapping[str, Settings]]) -> list[str]:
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
