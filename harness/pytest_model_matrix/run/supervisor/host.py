"""What a platform must do for the supervisor, and the ways to start, log and end a process that all share."""

import errno
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from pytest_model_matrix.run.supervisor.messages import MARK, Message, Order, write_all

REQUESTS, REPLIES = 0, 1  # the pipes from and to the runner
RUNNER_GONE: Message = ("gone",)

GRACE = 2.0  # from TERM to KILL
HASTY_GRACE = 0.5  # when the runner or the supervisor is gone
KILL_PATIENCE = 5.0  # a process in a stuck driver, or another user's, may never die

ON_WINDOWS = os.name == "nt"
# Logs are read as UTF-8, and there Python would write to a pipe in the system's code page.
DEFAULTS = {"PYTHONIOENCODING": "utf-8"} if ON_WINDOWS else {}
KIND_DEFAULTS = {
    # A pool of BLAS threads would take cores that the test was not given, and cannot be forked.
    "OPENBLAS_NUM_THREADS": "1",
    # glibc then hands one session's memory to the next, which saves faulting it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
CHUNK = 1 << 16
SHORT_OUTPUT = 4096  # bytes
Started = TypeVar("Started")
SAMPLE_BYTES = 128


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
        self.output: bytes | None = None
        self.lost = False
        self.followed_another = False  # in the same process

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
        self._environment = {**DEFAULTS, **os.environ, MARK: mark}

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
        if ON_WINDOWS:  # where case is ignored, and os.environ has every name in capitals
            changes = {name.upper(): value for name, value in changes.items()}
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


def open_log(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | getattr(os, "O_BINARY", 0)
    return os.open(path, flags, 0o666)


class Output:
    """A pipe that ends in a file.

    Given the file itself, a command would empty it with `echo done > /dev/stderr`, and erase what a
    fail pattern should have found. Nothing waits for the pipe to close, so a leftover cannot hold up a test.
    """

    def __init__(self, path: str) -> None:
        self._file = open_log(path)
        self.reader, self.writer = os.pipe()
        self.error = ""  # why the log is incomplete
        self.whole: bytes | None = None  # once it has ended, if it is short
        self._head = b""

    def copy(self) -> bool:
        """Move one chunk. Return False at the end of the output."""
        chunk = os.read(self.reader, CHUNK)
        is_short = len(self._head) < SHORT_OUTPUT
        if is_short:
            self._head += chunk
        if is_short and not chunk:
            self.whole = self._head
        try:
            write_all(self._file, chunk)
        except OSError as error:
            self.error = str(error.strerror)
        return bool(chunk)

    def close(self) -> None:
        os.close(self.reader)
        os.close(self._file)


def launch(start: Callable[[list[str]], Started], argv: list[str], env: dict[str, str], cwd: str) -> Started:
    """As execvp and so CTest do, give an executable script that has no `#!` line to the shell."""
    try:
        return start(argv)
    except OSError as error:
        script = (
            _text_file(argv[0], env, cwd) if error.errno == errno.ENOEXEC and os.name == "posix" else None
        )
        if script is None:
            raise
    return start(["/bin/sh", script, *argv[1:]])


def _text_file(program: str, env: dict[str, str], cwd: str) -> str | None:
    """Not an empty file or a binary for another machine: the shell's exit code could pass for a test's."""
    for folder in [""] if "/" in program else os.get_exec_path(env):
        path = os.path.join(cwd, folder, program)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                sample = file.read(SAMPLE_BYTES)
            return path if sample and b"\0" not in sample else None
    return None
