"""Linux: the parent that imports the libraries once, runs nothing itself, and forks a child for each kind."""

import ctypes  # noqa: F401  (every child needs it as it exits)
import gc
import importlib
import os
import sys
from contextlib import suppress
from typing import NoReturn

from pytest_model_matrix import machine
from pytest_model_matrix.child.main import run
from pytest_model_matrix.run.supervisor import stacks
from pytest_model_matrix.run.supervisor.host import open_log
from pytest_model_matrix.run.supervisor.messages import Order, receive, send
from pytest_model_matrix.run.supervisor.startup.sitecustomize import report_stacks_to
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
    while message := receive(requests):
        verb, *arguments = message
        if verb == "import":
            _preload(arguments[0], ())
            continue
        order = Order(*arguments)
        _preload(order.preload, order.import_paths)
        if not _can_fork():
            send(replies, "unforkable")
            return
        pid = os.fork()
        if pid == 0:
            _become_test(order, requests, replies)
        _, status, usage = os.wait4(pid, 0)
        send(replies, "ended", os.waitstatus_to_exitcode(status), usage.ru_maxrss)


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
    if _has_threads():
        # A pool that knows about fork, such as OpenBLAS's, stands down when it sees one.
        pid = os.fork()
        if pid == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return not _has_threads()


def _has_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def _become_test(order: Order, requests: int, replies: int) -> NoReturn:
    try:
        os.setsid()
        # Said from here, so that the supervisor cannot miss a test whose parent is killed as it forks.
        send(replies, "started", os.getpid())
        os.close(requests)
        os.close(replies)
        log = open_log(order.log)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.chdir(order.cwd)
        report_stacks_to(stacks.file_of(order), order.timeout)
        run(order.call_file)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(1)
