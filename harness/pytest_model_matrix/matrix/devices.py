"""`resources`: the devices that a machine has, and finding room on them for what a test asks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from pytest_model_matrix.errors import HarnessError, suggest
from pytest_model_matrix.keys import role

Count = Annotated[int, msgspec.Meta(ge=1)]
Pool = Mapping[str, int]  # each device's slots, by its id
Pools = Mapping[str, Pool]
WrittenPools = dict[str, dict[str, Annotated[int, msgspec.Meta(ge=0)]] | list[Annotated[str, role("final")]]]
# One slot on each of so many devices; or the slots of each share, of which a device may hold several.
Demand = int | list[int]


def with_slots(written: WrittenPools) -> Pools:
    """In a list, a device has a slot for each time that it is named."""
    return {kind: dict(Counter(pool)) for kind, pool in written.items()}


def mistakes_in(demands: Mapping[str, Demand], used: Iterable[str], pools: Pools) -> Iterator[str]:
    """`used` has what follows `resources.` in the names of a test's keys."""
    for kind in demands.keys() - pools.keys():
        hint = suggest(kind, pools) or f"; list them at the top, as in `resources: {{{kind}: [0, 1]}}`"
        yield f"resources: the matrix has no {kind!r}{hint}"
    for name in used:
        kind, _, number = name.partition(".")
        demand = demands.get(kind, 0)
        count = demand if isinstance(demand, int) else len(demand)
        if number not in (["", *map(str, range(count))] if count else []):
            yield f"${{resources.{name}}} has no value, as the test's `resources` takes {count} of {kind!r}"


def value_of(name: str, held: Mapping[str, list[str]]) -> str:
    """`gpus` gives all of the test's, with commas between them, and `gpus.0` the first."""
    kind, _, number = name.partition(".")
    return held[kind][int(number)] if number else ",".join(held[kind])


def place(demand: Demand, free: Pool) -> list[str] | None:
    """A device for each share, the emptiest first. None if they do not fit."""
    if isinstance(demand, int):
        usable = sorted((id for id in free if free[id] > 0), key=lambda id: -free[id])
        return usable[:demand] if len(usable) >= demand else None
    if not demand:
        return []
    if sum(demand) > sum(free.values()):
        return None
    at = demand.index(max(demand))
    # Devices with equal room are interchangeable, so only the first of them is tried.
    by_room = {room: id for id, room in reversed(list(free.items())) if room >= demand[at]}
    for room, id in sorted(by_room.items(), reverse=True):
        rest = place(demand[:at] + demand[at + 1 :], {**free, id: room - demand[at]})
        if rest is not None:
            return [*rest[:at], id, *rest[at:]]
    return None


def shortage(demands: Mapping[str, Demand], pools: Pools) -> str | None:
    """Why the demands could not be met even with nothing else running."""
    for kind, demand in demands.items():
        pool = pools.get(kind, {})
        if place(demand, pool) is None:
            wanted = f"{demand} of {kind}" if isinstance(demand, int) else f"slots {demand} of {kind}"
            there = ", ".join(f"{id} (slots: {slots})" for id, slots in pool.items()) or "none"
            return f"it needs {wanted}, and `resources` has {there}"
    return None


class _Device(msgspec.Struct):
    id: str
    slots: Annotated[int, msgspec.Meta(ge=0)] = 1


class _Spec(msgspec.Struct):
    local: Annotated[list[dict[str, list[_Device]]], msgspec.Meta(max_length=1)]


def read_resource_spec(file: Path) -> Pools:
    """The devices in a file of CTest's format."""
    try:
        spec = msgspec.json.decode(file.read_text(encoding="utf-8-sig"), type=_Spec)
    except OSError as error:
        raise HarnessError(f"{file}: the resource spec file cannot be read: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise HarnessError(f"{file}: not a resource spec file of CTest's: {error}") from None
    return {
        kind: {device.id: device.slots for device in devices}
        for machine in spec.local
        for kind, devices in machine.items()
    }
