"""Linux: holding on to a tree of processes, and reading it from /proc."""

import ctypes
import os
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36


class Process(NamedTuple):
    pid: int
    name: str
    is_zombie: bool
    parent: int
    group: int


def adopt_orphans() -> bool:
    """Become the parent of every descendant that loses its own. Return whether the system allows it."""
    if not os.path.exists("/proc/self/stat"):
        return False
    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *arguments) == 0)


def children() -> set[int]:
    """Those of this process, which has one thread. Every descendant hangs from one of them."""
    own = os.getpid()
    try:
        with open(f"/proc/self/task/{own}/children", "rb", buffering=0) as file:
            return set(map(int, file.read().split()))
    except FileNotFoundError:  # a kernel built without that file
        return {process.pid for process in _all() if process.parent == own}


def descendants() -> list[Process]:
    """Parents come before their children."""
    by_parent: dict[int, list[Process]] = {}
    for process in _all():
        by_parent.setdefault(process.parent, []).append(process)
    found = by_parent.pop(os.getpid(), [])
    for process in found:  # which grows on the way
        found.extend(by_parent.pop(process.pid, []))
    return found


def _all() -> list[Process]:
    processes = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                head, _, tail = file.read().rpartition(b")")
            state, parent, group, _ = tail.split(maxsplit=3)
        except (OSError, ValueError):  # it has just gone
            continue
        name = head.partition(b"(")[2].decode(errors="replace")
        processes.append(Process(int(pid), name, state == b"Z", int(parent), int(group)))
    return processes
