"""Any platform: spawn every test, wait in threads, and search for what it left."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import psutil

from harness.run.supervisor import scripts, stacks
from harness.run.supervisor.host import REQUESTS, RUNNER_GONE, Child, Host
from harness.run.supervisor.marked import Family
from harness.run.supervisor.messages import Order, receive
from harness.run.supervisor.output import Output

if sys.platform == "win32":
    from harness.run.supervisor import windows as system
else:
    from harness.run.supervisor import posix as system

LAST_OUTPUT_PATIENCE = 0.5  # the pipe stays open while a server that is kept holds it


class PortableHost(Host):
    def __init__(self, mark: str) -> None:
        super().__init__(mark)
        self._family = Family(mark, strangers=psutil.process_iter())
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
            process = scripts.launch(spawn, system.resolve(order.argv, env, order.cwd), env, order.cwd)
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
                self.wait(LAST_OUTPUT_PATIENCE)  # for the exit of one that was killed
            child.log_error = output.error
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
