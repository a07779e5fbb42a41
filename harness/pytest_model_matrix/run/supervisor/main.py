"""The supervisor's loop: take an order, run it under its limit, clear up, and say how it ended."""

import os
import sys
import time
from contextlib import suppress
from typing import Any

from pytest_model_matrix.run.supervisor import stacks
from pytest_model_matrix.run.supervisor.host import GRACE, HASTY_GRACE, REPLIES, Child, Host
from pytest_model_matrix.run.supervisor.messages import Order, send

SETTLE = 0.1  # a helper that is already on its way out is no leftover
IMPORT_ALLOWANCE = 30.0  # the warm parent's imports serve many tests, and count against none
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
    while True:
        while not host.inbox:
            host.wait(None)
        verb, *arguments = host.inbox.popleft()
        if verb == "run":
            send(REPLIES, "ended", _run(host, Order(*arguments)))
        elif verb == "warm":
            host.warm(*arguments)
        elif verb == "close":
            kept = _leftovers(host)
            host.clear(GRACE)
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
    if not (ran_its_course and order.keep_leftovers):
        host.clear(HASTY_GRACE if cut_short == "gone" else GRACE)
    host.finish(child)
    return {
        "seconds": seconds,
        "code": child.code,
        "start_error": child.start_error,
        "log_error": child.log_error,
        "timed_out": cut_short == "timeout",
        "interrupted": cut_short not in ("", "timeout"),
        "lost": child.lost,
        "stack": stacks.collect(order),
        "peak_memory": child.peak_memory or None,
        "leftovers": leftovers,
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
    if host.empties_within(SETTLE):
        return []
    # Arguments are left out, as they may hold secrets.
    return [f"{name} (pid {pid})" for pid, name in sorted(host.processes().items())]
