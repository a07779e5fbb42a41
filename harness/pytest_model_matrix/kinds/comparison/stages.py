"""How far a pass over a dataset has come: in the stage that a timeout or a crash names, and in the log."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_STAGE_SECONDS = 1.0
_LOG_SECONDS = 15.0


class Stages:
    """Safe to share between threads."""

    def __init__(self, stage: Callable[[str], None], targets: Sequence[str], count: int) -> None:
        self._stage = stage
        self._targets = " and ".join(targets)
        self._count = count
        self._started = self._staged = self._logged = time.monotonic()
        self._done = 0
        self._starting: list[str] = []  # the targets that are at their first samples
        self._named = ""
        self._turn = threading.Lock()
        self.is_slow = False

    @contextmanager
    def running(self, target: str, *, done: int) -> Iterator[None]:
        began = time.monotonic()
        with self._turn:
            if done:
                self._show(done, began)
            else:
                self._starting.append(target)
                self._name_starting()
        yield
        with self._turn:
            self.is_slow = time.monotonic() - began > _STAGE_SECONDS
            if not done:
                self._starting.remove(target)
                self._name_starting()

    def _name_starting(self) -> None:
        if (named := " and ".join(self._starting)) not in ("", self._named):
            self._named = named
            self._stage(f"running {named}")

    def _show(self, done: int, now: float) -> None:
        if self._starting or (self._done and now - self._staged < _STAGE_SECONDS):
            return
        self._staged, self._done = now, done
        text = f"running {self._targets}: {done:,} of {self._count:,} samples"
        self._stage(text)
        if now - self._logged > _LOG_SECONDS:
            self._logged = now
            print(f"{text}, about {(now - self._started) * (self._count / done - 1):.0f} s left", flush=True)
