"""Who may start, given the free slots and the locks: in this process, and among the xdist workers."""

import contextlib
import hashlib
import heapq
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_model_matrix.matrix.devices import place
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.store.files import POLL_SECONDS, Cancelled
from pytest_model_matrix.store.locks import locked, try_lock


@dataclass(order=True, slots=True)
class Claim:
    """Work that waits for its turn: a test, or the building of something that tests use."""

    priority: int  # lowest first
    slots: int = field(compare=False)
    locks: tuple[str, ...] = field(compare=False)
    work: Callable[..., Any] = field(compare=False)  # given a Lane, in a thread of its own
    done: Callable[[Any], None] = field(compare=False)  # given what `work` returned, in the runner's thread
    step: Step | None = field(compare=False, default=None)
    # Given the same as `done`: whether that could neither start nor stop other work.
    can_wait: Callable[[Any], bool] = field(compare=False, default=lambda ending: False)

    @property
    def needs_only_a_slot(self) -> bool:
        return self.slots == 1 and not self.locks and self.step is not None and not self.step.test.resources


class Admission:
    def __init__(self, slots: int, first_device: int = 0) -> None:
        """xdist's workers do not see each other's use of devices, so each prefers a different one."""
        self._first_device = first_device
        self._free = slots
        self._queue: list[Claim] = []
        self._held: set[str] = set()
        self._parked: dict[str, list[Claim]] = defaultdict(list)  # by the lock that they wait for
        self._in_use: Counter[tuple[str, str]] = Counter()  # slots, by kind of device and id

    @property
    def idle(self) -> int:
        return self._free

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
            elif claim.step and (kind := self._take_devices(claim.step)):
                self._parked[_device_lock(kind)].append(heapq.heappop(self._queue))
            else:
                self._free -= claim.slots
                self._held.update(claim.locks)
                yield heapq.heappop(self._queue)

    def successor(self, claim: Claim) -> Claim | None:
        """The next in line, if it can simply take the place of this one."""
        is_like = self._queue and claim.needs_only_a_slot and self._queue[0].needs_only_a_slot
        return heapq.heappop(self._queue) if is_like else None

    def release(self, claim: Claim) -> None:
        self._free += claim.slots
        self._held.difference_update(claim.locks)
        shares = _shares(claim.step)
        self._in_use -= shares
        for lock in (*claim.locks, *(_device_lock(kind) for kind, _ in shares)):
            for parked in self._parked.pop(lock, ()):
                self.push(parked)

    def withdraw(self, is_unwanted: Callable[[Claim], bool]) -> None:
        for claims in (self._queue, *self._parked.values()):
            claims[:] = sorted(claim for claim in claims if not is_unwanted(claim))

    def _take_devices(self, step: Step) -> str | None:
        """Give the step all that it asks for, or else name a kind of which too little is free."""
        taken = {}
        for kind, demand in step.test.resources.items():
            pool = deque(step.matrix.pools[kind].items())
            pool.rotate(-self._first_device)
            found = place(demand, {id: slots - self._in_use[kind, id] for id, slots in pool})
            if found is None:
                return kind
            taken[kind] = found
        if taken:
            step.devices = taken
            self._in_use += _shares(step)
        return None


def _shares(step: Step | None) -> Counter[tuple[str, str]]:
    shares: Counter[tuple[str, str]] = Counter()
    if step:
        for kind, ids in step.devices.items():
            demand = step.test.resources[kind]
            for number, id in enumerate(ids):
                shares[kind, id] += 1 if isinstance(demand, int) else demand[number]
    return shares


def _device_lock(kind: str, id: str = "") -> str:
    return f"\0{kind}\0{id}"  # no lock of a matrix has such a name


class MachineLocks:
    def __init__(self, folder: Path, slots: int) -> None:
        self._folder = folder
        self._slots = slots

    @contextlib.contextmanager
    def holding(self, claim: Claim, cancel: threading.Event) -> Iterator[None]:
        """Names are taken in order and before slots, so that no two workers wait for each other."""
        with contextlib.ExitStack() as held:
            for name in sorted([*claim.locks, *(_device_lock(*device) for device in _shares(claim.step))]):
                file = self._folder / f"lock-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
                held.enter_context(locked(file, cancel))
            # One worker gathers slots at a time, which reserves them for a test that needs several.
            with locked(self._folder / "turn", cancel):
                self._gather_slots(claim.slots, held, cancel)
            yield

    def _gather_slots(self, count: int, held: contextlib.ExitStack, cancel: threading.Event) -> None:
        taken: set[int] = set()
        while True:
            for number in range(self._slots):
                if number not in taken and (lock := try_lock(self._folder / f"slot-{number}")):
                    held.callback(lock.release)
                    taken.add(number)
                    if len(taken) == count:
                        return
            if cancel.wait(POLL_SECONDS):
                raise Cancelled
