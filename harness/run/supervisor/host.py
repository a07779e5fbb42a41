"""What a platform must do for the supervisor, and the way of ending processes that all share."""

import os
import time
from abc import ABC, abstractmethod
from collections import deque

from harness.run.supervisor.messages import MARK, Message, Order

REQUESTS, REPLIES = 0, 1  # the pipes from and to the runner
RUNNER_GONE: Message = ("gone",)

GRACE = 2.0  # from TERM to KILL
HASTY_GRACE = 0.5  # when the runner or the supervisor is gone
KILL_PATIENCE = 5.0  # a process in a stuck driver, or another user's, may never die

KIND_DEFAULTS = {
    # A pool of BLAS threads would take cores that the test was not given, and cannot be forked.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc then hands one session's memory to the next, which saves faulting it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}


class Child:
    """The first process of a job. The host fills this in as it learns."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.pid: int | None = None  # None while the warm parent is still importing
        self.started = time.monotonic()
        self.ended: float | None = None
        self.code: int | None = None
        self.peak_memory = 0
        self.start_error = ""
        self.log_error = ""
        self.lost = False

    def restart_clock(self) -> None:
        self.started = time.monotonic()

    def end(self, code: int | None, peak_memory: int = 0) -> None:
        self.code = code
        self.peak_memory = max(self.peak_memory, peak_memory)
        self.ended = time.monotonic()

    def refuse(self, error: OSError | ValueError) -> None:
        self.start_error = str(error)
        if isinstance(error, OSError):
            self.start_error = f"{error.filename or self.order.argv[0]}: {error.strerror}"
        self.end(None)


class Host(ABC):
    def __init__(self, mark: str) -> None:
        self.inbox: deque[Message] = deque()  # from the runner
        self._environment = {**os.environ, MARK: mark}

    @abstractmethod
    def start(self, order: Order) -> Child: ...

    @abstractmethod
    def warm(self, preload: tuple[str, ...]) -> None:
        """Get ready for kinds that need these modules."""

    @abstractmethod
    def wait(self, seconds: float | None) -> None:
        """Return when a message or a child's news may have come, or after `seconds`."""

    @abstractmethod
    def finish(self, child: Child) -> None:
        """Complete the log of a job that is over."""

    @abstractmethod
    def is_empty(self) -> bool:
        """No process of a test is left."""

    @abstractmethod
    def processes(self) -> dict[int, str]:
        """The names of the tests' living processes."""

    @abstractmethod
    def terminate(self) -> None: ...

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def abandon(self) -> None:
        """Forget the processes that cannot be killed, so that later tests are not blamed for them."""

    @abstractmethod
    def close(self) -> None: ...

    def environment(self, changes: dict[str, str | None], for_kind: bool) -> dict[str, str]:
        merged = {**(KIND_DEFAULTS if for_kind else {}), **self._environment, **changes}
        return {name: value for name, value in merged.items() if value is not None}

    def empties_within(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.is_empty():
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return False
            self.wait(min(remaining, 0.05))
        return True

    def clear(self, grace: float) -> None:
        """End every process of the tests: TERM, a grace period, then KILL until none is left."""
        if self.is_empty():
            return
        self.terminate()
        if self.empties_within(grace):
            return
        deadline = time.monotonic() + KILL_PATIENCE
        while time.monotonic() < deadline:
            self.kill()
            if self.empties_within(0.05):
                return
        self.abandon()
