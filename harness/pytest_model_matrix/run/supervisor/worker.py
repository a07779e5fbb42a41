"""Linux: a child of the warm parent. It runs one kind, and more while each passes and leaves no trace."""

import faulthandler
import gc
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from pytest_model_matrix.child.main import flush_output, leave, perform
from pytest_model_matrix.run.supervisor import stacks
from pytest_model_matrix.run.supervisor.host import open_log
from pytest_model_matrix.run.supervisor.messages import Order, receive, send
from pytest_model_matrix.run.supervisor.startup.sitecustomize import report_stacks_to

MOST_GROWTH = 64 << 10  # KiB. A test that needs more hardly notices the cost of a new process


class Worker:
    """The warm parent's end."""

    def __init__(self, first: Order, requests: int, replies: int) -> None:
        """`requests` and `replies` are the parent's pipes to the supervisor."""
        its_orders, self._orders = os.pipe()
        self._news, its_news = os.pipe()
        limit = _peak() + MOST_GROWTH
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()
                # Said from here, so that the supervisor cannot miss a test whose parent dies as it forks.
                send(replies, "started", os.getpid(), False)
                for pipe in (requests, replies, self._orders, self._news):
                    os.close(pipe)
                _serve(first, its_orders, its_news, limit)
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
            finally:
                os._exit(1)
        os.close(its_orders)
        os.close(its_news)

    def is_alive(self) -> bool:
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def give(self, order: Order) -> None:
        with suppress(BrokenPipeError):  # `wait` tells of its death
            send(self._orders, *order)

    def wait(self) -> tuple[int, int, bool]:
        """Its test's exit code and peak memory, and whether the worker is still there."""
        news = receive(self._news)
        return (0, news[0], True) if news else (*self._reap(), False)

    def dismiss(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self._reap()

    def _reap(self) -> tuple[int, int]:
        _, status, usage = os.wait4(self.pid, 0)
        os.close(self._orders)
        os.close(self._news)
        return os.waitstatus_to_exitcode(status), usage.ru_maxrss


def has_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def _serve(order: Order, orders: int, news: int, memory_limit: int) -> NoReturn:
    if not order.shares_process:  # a process that the user's code forks would hold them open
        os.close(orders)
        os.close(news)
    while True:
        log = open_log(order.log)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.chdir(order.cwd)
        stack_file = report_stacks_to(stacks.file_of(order), order.timeout)
        if not (perform(order.call_file) and order.shares_process and _peak() < memory_limit):
            leave()
        gc.collect()  # its sessions end here, and a crash in that is this test's
        if has_threads() or _has_children():
            leave()
        flush_output()
        send(news, _peak())
        if (message := receive(orders)) is None:
            os._exit(0)
        order = Order(*message)
        faulthandler.disable()
        os.close(stack_file)
        with suppress(OSError), open("/proc/self/clear_refs", "w") as file:
            file.write("5")  # resets the peak


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _has_children() -> bool:
    with suppress(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)
        return True
    return False
