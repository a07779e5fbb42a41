"""Deciding what may start, given the free slots and the locks that are held."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from harness.plan.tasks import Task


@dataclass(order=True, slots=True)
class Claim:
    """Work that waits for its turn: a test, or the building of something that tests use."""

    priority: int  # lowest first
    slots: int = field(compare=False)
    locks: tuple[str, ...] = field(compare=False)
    work: Callable[..., Any] = field(compare=False)  # given a Slot, in a thread of its own
    done: Callable[[Any], None] = field(compare=False)  # given what `work` returned, in the runner's thread
    task: Task | None = field(compare=False, default=None)


class Admission:
    def __init__(self, slots: int) -> None:
        self._free = slots
        self._queue: list[Claim] = []
        self._held: set[str] = set()
        self._parked: dict[str, list[Claim]] = defaultdict(list)  # by the lock that they wait for

    def push(self, claim: Claim) -> None:
        heapq.heappush(self._queue, claim)

    def admit(self) -> Iterator[Claim]:
        while self._queue:
            claim = self._queue[0]
            lock = next((name for name in claim.locks if name in self._held), None)
            if lock is not None:
                self._parked[lock].append(heapq.heappop(self._queue))
            elif claim.slots > self._free:
                return  # nothing overtakes it, or a wide test would starve
            else:
                self._free -= claim.slots
                self._held.update(claim.locks)
                yield heapq.heappop(self._queue)

    def release(self, claim: Claim) -> None:
        self._free += claim.slots
        self._held.difference_update(claim.locks)
        for lock in claim.locks:
            for parked in self._parked.pop(lock, ()):
                self.push(parked)

    def withdraw(self, is_unwanted: Callable[[Claim], bool]) -> None:
        for claims in (self._queue, *self._parked.values()):
            claims[:] = sorted(claim for claim in claims if not is_unwanted(claim))
