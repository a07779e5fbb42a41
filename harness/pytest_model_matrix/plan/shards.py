"""Dividing tests among shards. Every shard computes the same division, without talking to the others."""

import hashlib
import heapq
import json
import math
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct

# How far above an even share the slowest shard may be: by itself, and to save downloads.
BALANCED = 1.01
WORTH_FEWER_DOWNLOADS = 1.04
# Bounds on the search, which keep it quick however many tests and shards there are.
MAX_EXCHANGES = 100
CANDIDATES_PER_SHARD = 24
RECEIVING_SHARDS = 4
# No test is free: those that claim to be are still spread out.
MIN_COST = 0.001


class Unit(Struct, frozen=True):
    """One test, as the division sees it."""

    id: str
    cost: float
    assets: frozenset[str] = frozenset()
    ties: tuple[str, ...] = ()  # ids that must share its shard; those not selected are ignored


class _Group(NamedTuple):
    """Tied tests, which move as one."""

    cost: float
    ids: tuple[str, ...]
    assets: frozenset[str]


_Layout = list[list[_Group]]


def tied_groups(units: Iterable[Unit]) -> list[list[Unit]]:
    """The sets of units that ties connect, each sorted by id, in the order of their first ids."""
    by_id = {unit.id: unit for unit in units}
    neighbours = defaultdict(list)
    for unit in by_id.values():
        for other in unit.ties:
            if other in by_id:
                neighbours[unit.id].append(other)
                neighbours[other].append(unit.id)

    groups = []
    seen = set()
    for first in sorted(by_id):
        if first in seen:
            continue
        seen.add(first)
        members = [first]
        for member in members:  # grows as neighbours are found
            found = set(neighbours.get(member, ())) - seen
            seen |= found
            members.extend(found)
        groups.append([by_id[member] for member in sorted(members)])
    return groups


def split(units: Iterable[Unit], count: int) -> dict[str, int]:
    """Give each unit's id a shard, from 1 to `count`: balance first, then the fewest downloads."""
    groups = _longest_first(_as_group(members) for members in tied_groups(units))
    shards: _Layout = []
    # A group that fills a share by itself runs alone, and the others are evened out without it.
    remaining = _load(groups)
    for group in groups[: count - 1]:
        if group.cost < remaining / (count - len(shards)) and len(groups) > count:
            break
        shards.append([group])
        remaining -= group.cost
    if rest := groups[len(shards) :]:
        shards += _divide(rest, count - len(shards))
    numbered = enumerate(shards, start=1)
    return {name: number for number, shard in numbered for group in shard for name in group.ids}


def fingerprint(assignment: Mapping[str, int | list[int]], count: int) -> str:
    """Equal on two machines only if they selected the same tests and divided them the same way."""
    # The folders that all ids start with depend on where pytest found its root, which may differ.
    folders = {posixpath.dirname(name.partition("::")[0]).lstrip("/") for name in assignment}
    shared = f"{posixpath.commonpath([*folders] or [''])}/"
    division = sorted((name.removeprefix(shared), shard) for name, shard in assignment.items())
    return hashlib.sha256(json.dumps([count, division]).encode()).hexdigest()[:16]


def _as_group(members: list[Unit]) -> _Group:
    return _Group(
        cost=math.fsum(max(unit.cost, MIN_COST) for unit in members),
        ids=tuple(unit.id for unit in members),
        assets=frozenset().union(*(unit.assets for unit in members)),
    )


def _divide(groups: list[_Group], count: int) -> _Layout:
    share = _load(groups) / count
    balanced = _even_out(_deal([[group] for group in groups], count), share * BALANCED)
    if not any(group.assets for group in groups):
        return balanced
    limit = max(_slowest(balanced), share * WORTH_FEWER_DOWNLOADS)
    by_assets = (_deal(_with_equal_assets(groups), count), _cut(_by_shared_assets(groups), count))
    evened = [_even_out(layout, limit) for layout in by_assets]
    acceptable = [balanced, *(layout for layout in evened if _is_within(layout, limit))]
    return min(acceptable, key=lambda layout: (_downloads(layout), _slowest(layout)))


def _deal(bundles: list[list[_Group]], count: int) -> _Layout:
    """Hand each bundle, longest first, to the shard that has the least so far."""
    layout: _Layout = [[] for _ in range(count)]
    loads = [(0.0, index) for index in range(count)]
    for bundle in sorted(bundles, key=_load, reverse=True):
        load, index = loads[0]
        layout[index] += bundle
        heapq.heapreplace(loads, (load + _load(bundle), index))
    return layout


def _cut(groups: list[_Group], count: int) -> _Layout:
    """Cut the sequence into runs of about equal cost."""
    layout: _Layout = [[] for _ in range(count)]
    share = _load(groups) / count
    before = 0.0
    for group in groups:
        layout[min(int((before + group.cost / 2) / share), count - 1)].append(group)
        before += group.cost
    return layout


def _with_equal_assets(groups: list[_Group]) -> list[list[_Group]]:
    bundles = defaultdict(list)
    for group in groups:
        bundles[group.assets or group.ids].append(group)
    return list(bundles.values())


def _by_shared_assets(groups: list[_Group]) -> list[_Group]:
    """Order the groups so that those with assets in common are next to each other."""
    users = Counter(asset for group in groups for asset in group.assets)
    return sorted(groups, key=lambda group: sorted((-users[asset], asset) for asset in group.assets))


def _even_out(layout: _Layout, limit: float) -> _Layout:
    """Move or swap groups away from the slowest shard, until it is within `limit` or nothing helps."""
    for _ in range(MAX_EXCHANGES):
        if _is_within(layout, limit):
            break
        layout = sorted(layout, key=_load)
        *others, slowest = layout
        receivers = enumerate(others[:RECEIVING_SHARDS])
        options = [(*option, index) for index, other in receivers for option in _exchanges(slowest, other)]
        if not options:
            break
        _, given, taken, index = min(options, key=lambda option: option[0])
        slowest.remove(given)
        layout[index].append(given)
        if taken:
            layout[index].remove(taken)
            slowest.append(taken)
    return layout


def _exchanges(
    slow: list[_Group], quick: list[_Group]
) -> Iterator[tuple[tuple[int, float], _Group, _Group | None]]:
    """Each way to narrow the gap between two shards: its price, the group given and any taken back."""
    gap = _load(slow) - _load(quick)
    slow_assets, quick_assets = _assets(slow), _assets(quick)
    returns = [(group, group.cost, len(group.assets - slow_assets)) for group in _candidates(quick)]
    for given in _candidates(slow):
        downloads = len(given.assets - quick_assets)
        for taken, cost, more_downloads in [(None, 0.0, 0), *returns]:
            gap_after = abs(gap - 2 * (given.cost - cost))
            if gap_after < gap * 0.99:
                yield (downloads + more_downloads, gap_after - gap), given, taken


def _candidates(shard: list[_Group]) -> list[_Group]:
    """The costliest groups, and an even sample of the rest."""
    ordered = _longest_first(shard)
    half = CANDIDATES_PER_SHARD // 2
    return ordered[:half] + ordered[half :: max(1, len(ordered) // half)]


def _longest_first(groups: Iterable[_Group]) -> list[_Group]:
    return sorted(groups, key=lambda group: (-group.cost, group.ids))


def _is_within(layout: _Layout, limit: float) -> bool:
    return all(layout) and _slowest(layout) <= limit


def _load(groups: list[_Group]) -> float:
    return math.fsum([group.cost for group in groups])


def _slowest(layout: _Layout) -> float:
    return max(map(_load, layout))


def _assets(shard: list[_Group]) -> frozenset[str]:
    return frozenset().union(*(group.assets for group in shard))


def _downloads(layout: _Layout) -> int:
    return sum(len(_assets(shard)) for shard in layout)
