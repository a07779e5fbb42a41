"""Slots and locks shared by the xdist workers of one machine."""

import contextlib
import hashlib
import threading
from collections.abc import Iterator
from pathlib import Path

from harness.run.admission import Claim
from harness.store.files import POLL_SECONDS, Cancelled
from harness.store.locks import locked, try_lock


class MachineLocks:
    def __init__(self, folder: Path, slots: int) -> None:
        self._folder = folder
        self._slots = slots

    @contextlib.contextmanager
    def holding(self, claim: Claim, cancel: threading.Event) -> Iterator[None]:
        """Names are taken in order and before slots, so that no two workers wait for each other."""
        with contextlib.ExitStack() as held:
            for name in sorted(claim.locks):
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
