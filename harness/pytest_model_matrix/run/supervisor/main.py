"""The supervisor's loop: take an order, run it under its limit, clear up, and say how it ended."""

import os
import signal
import stat
import sys
import time
from contextlib import suppress
from typing import Any

from pytest_model_matrix.run.supervisor import stacks
from pytest_model_matrix.run.supervisor.host import GRACE, HASTY_GRACE, REPLIES, Child, Host
from pytest_model_matrix.run.supervisor.messages import Order, send

SETTLE = 0.1  # a helper that is already on its way out is no leftover
IMPORT_ALLOWANCE = 30.0  # the warm parent's imports serve many tests, and count against none
FILTER_PATIENCE = 30.0
LONGEST_WAIT = 3600.0


def main() -> None:
    mark = sys.argv[1]
    host = _choose_host(mark)
    try:
        with suppress(BrokenPipeError):  # the runner is gone
            _serve(host)
    finally:
        host.clear(HASTY_GRACE)
        host.close()
    os._exit(0)


def _choose_host(mark: str) -> Host:
    if sys.platform == "linux" and os.environ.get("HARNESS_PORTABLE", "0") in ("", "0"):
        from pytest_model_matrix.run.supervisor import linux
        from pytest_model_matrix.run.supervisor.linux import adopt_orphans

        if adopt_orphans():
            return linux.guarded_host(mark)
    import site

    sys.stdout = sys.stderr  # what a .pth file prints must not pass for a reply
    site.main()  # this process started without site-packages, where psutil lies
    from pytest_model_matrix.run.supervisor.portable import PortableHost

    return PortableHost(mark)


def _serve(host: Host) -> None:
    order = None
    while True:
        while not host.inbox:
            host.wait(None)
        verb, *arguments = host.inbox.popleft()
        if verb == "run":
            order = Order(*arguments)
            send(REPLIES, "ended", _run(host, order))
        elif verb == "warm":
            host.warm(*arguments)
        elif verb == "close":
            kept = _leftovers(host)
            if kept and order and order.awaits_filters:
                _drain_filters(host, order)
            host.clear(GRACE)
            host.wait(0)  # their last words may still be in the pipe
            send(REPLIES, "closed", kept)
            return
        elif verb != "interrupt":  # a late interrupt is ignored; anything else means the end
            return


def _run(host: Host, order: Order) -> dict[str, Any]:
    """Return the fields of an `Exit`."""
    child = host.start(order)
    cut_short = _watch(host, child)
    seconds = (child.ended or time.monotonic()) - child.started
    if cut_short == "timeout" and child.pid is not None:
        stacks.request(order, child.pid)

    ran_its_course = not cut_short and not child.lost
    leftovers = _leftovers(host) if ran_its_course else []
    stuck_filters = []
    if leftovers and order.awaits_filters and not order.keep_leftovers:
        filters = _named(_filters(host))
        stuck_filters = _drain_filters(host, order)
        leftovers = [it for it in leftovers if it not in filters or it in stuck_filters]
    if not (ran_its_course and order.keep_leftovers):
        host.clear(HASTY_GRACE if cut_short == "gone" else GRACE)
    host.finish(child)
    return {
        "seconds": seconds,
        "code": child.code,
        "start_error": child.start_error,
        "log_error": child.log_error,
        "output": child.output,
        "timed_out": cut_short == "timeout",
        "interrupted": cut_short not in ("", "timeout"),
        "lost": child.lost,
        "followed_another": child.followed_another,
        "stack": stacks.collect(order),
        "peak_memory": child.peak_memory or None,
        "leftovers": leftovers,
        "stuck_filters": stuck_filters,
    }


def _watch(host: Host, child: Child) -> str:
    """Wait for the child's end, or else return "timeout" or the verb of the message that stops it."""
    timeout = child.order.timeout or float("inf")
    while child.ended is None:
        for verb, *_ in host.inbox:
            if verb != "warm":
                return str(verb)
        limit = max(timeout, IMPORT_ALLOWANCE) if child.pid is None else timeout
        remaining = child.started + limit - time.monotonic()
        if remaining <= 0:
            return "timeout"
        host.wait(min(remaining, LONGEST_WAIT))
    return ""


def _leftovers(host: Host) -> list[str]:
    return [] if host.empties_within(SETTLE) else _named(host.processes())


def _named(processes: dict[int, str]) -> list[str]:
    # Arguments are left out, as they may hold secrets.
    return [f"{name} (pid {pid})" for pid, name in sorted(processes.items())]


def _filters(host: Host) -> dict[int, str]:
    """The processes that read a pipe, as `tee` or `sed` does. A test's own input is not one."""
    found = {}
    for pid, name in host.processes().items():
        with suppress(OSError):
            if stat.S_ISFIFO(os.stat(f"/proc/{pid}/fd/0").st_mode):
                found[pid] = name
    return found


def _drain_filters(host: Host, order: Order) -> list[str]:
    """End what feeds the filters, and let them pass on what they hold. Name those that do not end."""
    if sys.platform != "linux":  # nothing tells a filter from any other process
        host.empties_within(GRACE)
        return []
    started = time.monotonic()
    known: dict[int, str] = {}  # a filter may close its input before it writes, as `sort` does
    while True:
        known |= _filters(host)
        living = host.processes()
        filters = {pid: name for pid, name in living.items() if pid in known}
        waited = time.monotonic() - started
        if not filters or host.inbox or waited > min(order.timeout or FILTER_PATIENCE, FILTER_PATIENCE):
            return _named(filters)
        for pid in living.keys() - known.keys() - _filters(host).keys():
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM if waited < GRACE else signal.SIGKILL)
        host.empties_within(SETTLE)
