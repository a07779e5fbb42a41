"""Finding a slot's processes with no help from the kernel: by session, descent and inherited mark."""

import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from harness.run.supervisor.host import KILL_PATIENCE
from harness.run.supervisor.messages import MARK

EXEC_PATIENCE = 0.02


class Family:
    """A process stays a member once seen, whatever becomes of its parent."""

    def __init__(self, mark: str, strangers: Iterable[psutil.Process] = ()) -> None:
        self._mark = mark
        self._strangers = set(strangers)
        self._members: set[psutil.Process] = set()
        self.leader: int | None = None  # the pid of the test's first process, which is also its session's

    def living(self) -> set[psutil.Process]:
        found = set()
        everyone = set(psutil.process_iter())
        self._strangers &= everyone
        for process in (everyone - self._strangers) | (everyone & self._members):
            with suppress(psutil.Error, OSError):
                if process not in found and self._belongs(process):
                    found.add(process)
                    found.update(process.children(recursive=True))
        self._members = set(filter(_is_alive, found))
        return self._members

    def kill(self) -> None:
        for process in self.living():
            with suppress(psutil.Error):
                process.kill()

    def disown(self) -> None:
        self._strangers |= self._members
        self._members = set()

    def _belongs(self, process: psutil.Process) -> bool:
        if process in self._members or process.pid == self.leader:
            return True
        if sys.platform != "win32" and os.getsid(process.pid) == self.leader:
            return True
        environment = process.environ()
        if not environment:  # as it reads for a moment in the middle of an exec
            time.sleep(EXEC_PATIENCE)
            environment = process.environ()
        if not environment:
            self._strangers.add(process)  # not to be waited for again
        return environment.get(MARK) == self._mark


def kill_marked(mark: str) -> None:
    """Clear up after a supervisor that could not."""
    # Nothing older than this process can be ours.
    born = psutil.Process().create_time()
    everyone = psutil.process_iter(["create_time"], ad_value=0)
    family = Family(mark, strangers=(process for process in everyone if process.info["create_time"] < born))
    deadline = time.monotonic() + KILL_PATIENCE
    while family.living() and time.monotonic() < deadline:
        family.kill()
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
