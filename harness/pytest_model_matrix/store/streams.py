"""Bytes on the move: what lets downloading, inflating and writing overlap, and the limits on them."""

import contextlib
import hashlib
import io
import math
import os
import queue
import shutil
import threading
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.files import POLL_SECONDS, Cancelled, read_chunks, stop_if_set

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

T = TypeVar("T")
_ITEMS_AHEAD = 4


def ahead(items: Generator[T, None, None], cancel: threading.Event) -> Generator[T, None, None]:
    """Produce `items` in another thread. `cancel` ends the wait even while that one is stuck in a socket."""
    ready: queue.SimpleQueue[tuple[T] | BaseException | None] = queue.SimpleQueue()
    room = threading.Semaphore(_ITEMS_AHEAD)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with contextlib.closing(items):
                for item in items:
                    ready.put((item,))
                    room.acquire()
                    if abandoned.is_set():
                        break
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    threading.Thread(target=produce, name="harness-read-ahead", daemon=True).start()
    try:
        while True:
            stop_if_set(cancel)
            try:
                message = ready.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if message is None:
                return
            if isinstance(message, BaseException):
                raise message
            room.release()
            yield message[0]
    finally:
        abandoned.set()
        room.release()


class GrowingFile:
    """A file that can be read while it is still being written."""

    def __init__(self, path: Path, *, complete: bool) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.abandoned = False
        self._complete = complete
        self._changed = threading.Condition()

    def grow(self, size: int) -> None:
        with self._changed:
            self.size = size
            self._changed.notify_all()

    def end(self, *, abandoned: bool) -> None:
        with self._changed:
            self.abandoned |= abandoned
            self._complete = True
            self._changed.notify_all()

    def reaches(self, size: float) -> bool:
        """Wait until the file has `size` bytes, or is known to end before that."""
        with self._changed:
            self._changed.wait_for(lambda: self._complete or self.size >= size)
            if self.abandoned:
                raise Cancelled
            return self.size >= size

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_Follower(self))


class _Follower(io.RawIOBase):
    def __init__(self, source: GrowingFile) -> None:
        self._source = source
        self._file = io.FileIO(source.path)
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        self._source.reaches(self._position + 1)
        count = self._file.readinto(buffer) or 0
        self._position += count
        return count

    def close(self) -> None:
        self._file.close()
        super().close()


class Spool:
    """A download on its way to the disk, hashed as it comes. It goes on from what `path` already holds."""

    def __init__(self, path: Path, algorithm: str, cancel: threading.Event) -> None:
        self.path = path
        self.size = 0
        self._algorithm = algorithm
        self._hasher = hashlib.new(algorithm, usedforsecurity=False)
        path.touch()
        for chunk in read_chunks(path, cancel):
            self._hasher.update(chunk)
            self.size += len(chunk)
        self._file = path.open("ab")
        # Abandoned at the first restart, since what was read from it until then is void.
        self.growing = GrowingFile(path, complete=False)

    @property
    def checksum(self) -> str:
        return f"{self._algorithm}:{self._hasher.hexdigest()}"

    def append(self, chunk: bytes) -> None:
        self._file.write(chunk)
        self._file.flush()
        self.size += len(chunk)
        self.growing.grow(self.size)
        self._hasher.update(chunk)

    def restart(self) -> None:
        if self.size:
            self.growing.end(abandoned=True)
            self._file.truncate(0)
            self._hasher = hashlib.new(self._algorithm, usedforsecurity=False)
            self.size = 0

    def move_contents_to(self, other: Path) -> None:
        shutil.copyfile(self.path, other)
        self.restart()

    def close(self) -> None:
        self._file.close()


class Opening(NamedTuple):
    offset: int  # Where in the file the chunks that follow begin.
    total: int | None
    gzip_encoded: bool = False
    ends_unmarked: bool = False  # A dropped connection would look like the end of the file.


Transfer = Generator[Opening | bytes, None, None]


class TransferError(Exception):
    """The message is free of secrets."""

    def __init__(
        self,
        message: str,
        *,
        transient: bool = False,
        timed_out: bool = False,
        retry_after: float = 0,
        status: int = 0,
    ) -> None:
        super().__init__(message)
        self.transient = transient or timed_out
        self.timed_out = timed_out
        self.retry_after = retry_after
        self.status = status


def read_local(path: Path) -> Transfer:
    try:
        yield Opening(0, path.stat().st_size)
        yield from read_chunks(path)
    except OSError as error:
        raise TransferError(error.strerror or "cannot be read") from None


class Tunable(NamedTuple):
    variable: str
    default: float

    def is_set(self) -> bool:
        return bool(os.environ.get(self.variable))

    def read(self) -> float:
        text = os.environ.get(self.variable) or self.default
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise SetupError(f"{self.variable} must be a number above zero, not {text!r}")
        return value


CONNECT_TIMEOUT = Tunable("HARNESS_CONNECT_TIMEOUT", 10)
STALL_TIMEOUT = Tunable("HARNESS_STALL_TIMEOUT", 20)
DOWNLOAD_TRIES = Tunable("HARNESS_DOWNLOAD_TRIES", 5)
MAX_UNPACKED_BYTES = Tunable("HARNESS_MAX_UNPACKED_BYTES", 500e9)
MAX_UNPACKED_MEMBERS = Tunable("HARNESS_MAX_UNPACKED_MEMBERS", 5_000_000)
