"""Locks that end with their process, and the leases that say which entries are in use."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_model_matrix.store.files import POLL_SECONDS, Cancelled

if TYPE_CHECKING:
    from filelock import BaseFileLock

_LEASE_NAME = re.compile(r"[0-9a-f]{32}\.lease")


def try_lock(path: Path) -> "BaseFileLock | None":
    """Take the lock if it is free. The caller releases it."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    # Whoever may write in the folder may take its locks, whatever the umask of the one who came first.
    lock = filelock.FileLock(path, thread_local=False, mode=path.parent.stat().st_mode & 0o666 | 0o600)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        return None
    return lock


@contextlib.contextmanager
def locked(path: Path, cancel: threading.Event) -> Iterator[None]:
    while (lock := try_lock(path)) is None:
        if cancel.wait(POLL_SECONDS):
            raise Cancelled
    try:
        yield
    finally:
        lock.release()


class Lease:
    """The entries that one process uses: a list in a file, which counts while its lock is held."""

    def __init__(self, root: Path, shared: str = "") -> None:
        """`shared` is what `share` gave in a process that outlives this one."""
        self._file = Path(shared) if shared else root / "leases" / f"{os.urandom(16).hex()}.lease"
        self._is_own = not shared
        self._lock: BaseFileLock | None = None
        self._names: set[str] = set()
        self._guard = threading.Lock()

    def add(self, name: str) -> None:
        # A cache on a read-only or full disk can still be read.
        with self._guard, contextlib.suppress(OSError):
            if name in self._names:
                return
            self._hold()
            with self._file.open("ab") as file:
                file.write(f"{name}\n".encode())
            self._names.add(name)

    def share(self) -> str:
        """Empty where the cache cannot be written."""
        with self._guard, contextlib.suppress(OSError):
            self._hold()
            return str(self._file)
        return ""

    def _hold(self) -> None:
        if self._is_own and not self._lock:
            self._lock = try_lock(self._file.with_suffix(".lock"))
            self._file.touch()  # by which a prune finds the lock, once this process is gone

    def close(self) -> None:
        with self._guard, contextlib.suppress(OSError):
            if self._lock is not None:
                _end_lease(self._file, self._lock)
                self._lock = None
                self._names.clear()


def leased_entries(root: Path) -> set[str]:
    """Name the entries that live processes use, and clear away the leases of the rest."""
    names: set[str] = set()
    for file in (root / "leases").glob("*.lease"):
        if not _LEASE_NAME.fullmatch(file.name):
            continue
        if lock := try_lock(file.with_suffix(".lock")):
            _end_lease(file, lock)
        else:
            with contextlib.suppress(FileNotFoundError):
                names.update(file.read_text(encoding="utf-8").split())
    return names


def _end_lease(file: Path, lock: "BaseFileLock") -> None:
    file.unlink(missing_ok=True)
    lock.release()
    file.with_suffix(".lock").unlink(missing_ok=True)
