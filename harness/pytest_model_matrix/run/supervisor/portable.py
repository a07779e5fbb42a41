"""Any platform: spawn every test, wait in threads, and find what it left by session, descent and mark."""

import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import psutil

from pytest_model_matrix.run.supervisor import stacks, system
from pytest_model_matrix.run.supervisor.host import (
    KILL_PATIENCE,
    REQUESTS,
    RUNNER_GONE,
    Child,
    Host,
    Output,
    launch,
)
from pytest_model_matrix.run.supervisor.messages import MARK, Order, receive

EXEC_PATIENCE = 0.02


LAST_OUTPUT_PATIENCE = 0.5  # the pipe stays open while a server that is kept holds it


class MarkedProcesses:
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
    family = MarkedProcesses(
        mark, strangers=(process for process in everyone if process.info["create_time"] < born)
    )
    deadline = time.monotonic() + KILL_PATIENCE
    while family.living() and time.monotonic() < deadline:
        family.kill()
        time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


class PortableHost(Host):
    def __init__(self, mark: str) -> None:
        super().__init__(mark)
        self._family = MarkedProcesses(mark, strangers=psutil.process_iter())
        # Threads only queue what is to be done, so that all state belongs to the main one.
        self._events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._copying: tuple[Output, threading.Thread] | None = None
        _in_background(self._hear_runner)

    def start(self, order: Order) -> Child:
        child = Child(order)
        env = stacks.hooked(order, self.environment(order.env, for_kind=bool(order.call_file)))
        try:
            output = Output(order.log)
            self._copying = output, _in_background(lambda: _copy(output))
            spawn = partial(_spawn, env=env, cwd=order.cwd, output=output.writer)
            process = launch(spawn, system.resolve(order.argv, env, order.cwd), env, order.cwd)
        except (OSError, ValueError) as error:
            child.refuse(error)
        else:
            child.pid = self._family.leader = process.pid
            _in_background(lambda: self._await(child, process))
        return child

    def warm(self, preload: tuple[str, ...]) -> None:
        """Nothing forks here."""

    def wait(self, seconds: float | None) -> None:
        with suppress(queue.Empty):
            self._events.get(timeout=seconds)()

    def finish(self, child: Child) -> None:
        if self._copying:
            output, thread = self._copying
            os.close(output.writer)
            thread.join(LAST_OUTPUT_PATIENCE)
            if child.ended is None:
                self.wait(LAST_OUTPUT_PATIENCE)  # a killed test's exit code may still be on its way
            child.log_error, child.output = output.error, output.whole
        self._copying = self._family.leader = None

    def is_empty(self) -> bool:
        return not self._family.living()

    def processes(self) -> dict[int, str]:
        names = {}
        for process in self._family.living():
            with suppress(psutil.Error):
                names[process.pid] = process.name()
        return names

    def terminate(self) -> None:
        # Parents first, so that each hears of it before it sees its children die.
        for process in sorted(self._family.living(), key=lambda process: process.pid):
            with suppress(psutil.Error):
                process.terminate()
                process.resume()

    def kill(self) -> None:
        self._family.kill()

    def abandon(self) -> None:
        self._family.disown()

    def close(self) -> None:
        """Nothing lasts from one test to the next."""

    def _hear_runner(self) -> None:
        while message := receive(REQUESTS):
            self._events.put(partial(self.inbox.append, message))
        self._events.put(partial(self.inbox.append, RUNNER_GONE))

    def _await(self, child: Child, process: "subprocess.Popen[bytes]") -> None:
        self._events.put(partial(child.end, *system.wait(process)))


def _spawn(argv: list[str], env: dict[str, str], cwd: str, output: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **system.DETACHED
    )


def _copy(output: Output) -> None:
    while output.copy():
        pass
    output.close()


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread
