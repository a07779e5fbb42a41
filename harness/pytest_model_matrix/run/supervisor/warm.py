"""Linux: the parent that imports the libraries once, runs nothing itself, and forks the workers."""

import ctypes  # noqa: F401  (every child needs it as it exits)
import gc
import importlib
import os
import sys
from contextlib import suppress

from pytest_model_matrix import machine
from pytest_model_matrix.run.supervisor.messages import Order, receive, send
from pytest_model_matrix.run.supervisor.worker import Worker, has_threads
from pytest_model_matrix.store import cache


def main() -> None:
    # Not stdin and stdout, where a library's banner would pass for a message.
    replies, requests = int(sys.argv.pop()), int(sys.argv.pop())
    os.set_inheritable(requests, False)
    os.set_inheritable(replies, False)
    # Each remembers its answer, which the children then inherit.
    cache.warm_up()
    machine.usable_cores()
    machine.runtime_binaries()
    worker = None
    while message := receive(requests):
        verb, *arguments = message
        if verb == "import":
            _preload(arguments[0], ())
            continue
        order = Order(*arguments)
        is_loaded = all(name in sys.modules for name in order.preload)
        if worker and order.shares_process and is_loaded and worker.is_alive():
            send(replies, "started", worker.pid, True)
            worker.give(order)
        else:
            if worker:
                worker.dismiss()
            _preload(order.preload, order.import_paths)
            if not _can_fork():
                send(replies, "unforkable")
                return
            worker = Worker(order, requests, replies)
        code, peak, stays = worker.wait()
        send(replies, "ended", code, peak, stays)
        worker = worker if stays else None


def _preload(modules: tuple[str, ...], import_paths: tuple[str, ...]) -> None:
    missing = [name for name in modules if name not in sys.modules]
    if not missing:
        return
    added = [path for path in import_paths if path not in sys.path]
    sys.path += added
    gc.disable()
    for name in missing:
        with suppress(Exception):  # the child imports it again, and reports the fault as its own
            importlib.import_module(name)
    gc.freeze()  # a collection in a child would copy every page
    gc.enable()
    sys.path[:] = [path for path in sys.path if path not in added]


def _can_fork() -> bool:
    """A child has only the thread that forked, and would wait for ever on the locks of any other."""
    if has_threads():
        # A pool that knows about fork, such as OpenBLAS's, stands down when it sees one.
        pid = os.fork()
        if pid == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return not has_threads()
