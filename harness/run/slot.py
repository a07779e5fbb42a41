"""A place to run one job at a time: the runner's end of a supervisor."""

import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.kinds.protocol import Call
from harness.machine import child_environment
from harness.run.jobs import Exit, Job
from harness.run.supervisor.messages import Order, python_command, receive, send

if sys.platform == "win32":
    from harness.run.supervisor.windows import DETACHED
else:
    from harness.run.supervisor.posix import DETACHED


class Slot:
    """Nothing that a job starts outlives the slot, nor this process, however it ends."""

    def __init__(self) -> None:
        self._environment = child_environment()
        self._supervisor: _Supervisor | None = None
        self._turn = threading.Lock()  # held for the whole of a job
        self._state = threading.RLock()  # reentrant, so that a signal handler may interrupt
        self._running = False
        self._interrupt_next = False

    def run(self, job: Job) -> Exit:
        with self._turn:
            if isinstance(job.work, Call):
                return self._run_call(job, job.work)
            return self._run(_order(job, job.work))

    def warm(self, preload: Iterable[str]) -> None:
        """Start importing what kinds will need, without waiting for it."""
        with self._state, suppress(OSError):  # the first job will meet the same fault, and report it
            if not self._running:
                self._tell("warm", tuple(preload))

    def interrupt(self) -> None:
        """End the current job, or else the next one."""
        with self._state:
            if self._running and self._supervisor:
                with suppress(OSError):
                    self._supervisor.send("interrupt")
            else:
                self._interrupt_next = True

    def close(self) -> list[str]:
        """Kill the processes that were kept, and name them."""
        with self._state:
            if self._running:
                self.interrupt()
        with self._turn, self._state:
            if self._supervisor is None:
                return []
            with suppress(OSError):
                self._supervisor.send("close")
            kept: list[str] | None = self._supervisor.reply()
            self._dismiss(cleared_up=kept is not None)
            return kept or []

    def _run_call(self, job: Job, call: Call) -> Exit:
        call_file = Path(f"{job.log}.call").absolute()
        argv = [*python_command("harness.kinds.child", "-u"), str(call_file)]
        order = _order(job, argv)._replace(
            call_file=str(call_file), preload=tuple(call.preload), import_paths=tuple(call.import_paths)
        )
        try:
            Path(call.journal).unlink(missing_ok=True)  # an earlier attempt's verdict is not this one's
            call_file.write_bytes(pickle.dumps(call))  # JSON would lose a NaN among the keys
        except OSError as error:
            return Exit(seconds=0, start_error=f"{error.filename or call_file}: {error.strerror}")
        try:
            return self._run(order)
        finally:
            call_file.unlink(missing_ok=True)

    def _run(self, order: Order) -> Exit:
        started = time.monotonic()
        fields = None
        try:
            with self._state:
                if self._interrupt_next:
                    self._interrupt_next = False
                    return Exit(seconds=0, interrupted=True)
                supervisor = self._tell("run", *order)
                self._running = True
            fields = supervisor.reply()
        except OSError as error:
            return Exit(seconds=0, start_error=f"its supervisor: {error}")
        finally:
            with self._state:
                if self._running and fields is None:  # it died, or KeyboardInterrupt is passing through
                    self._dismiss(cleared_up=False)
                self._running = False
        return Exit(**fields) if fields else Exit(seconds=time.monotonic() - started, lost=True)

    def _tell(self, *message: object) -> "_Supervisor":
        if self._supervisor:
            try:
                self._supervisor.send(*message)
                return self._supervisor
            except OSError:  # it died while idle
                self._dismiss(cleared_up=False)
        self._supervisor = _Supervisor(self._environment)
        self._supervisor.send(*message)
        return self._supervisor

    def _dismiss(self, cleared_up: bool) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor is None:
            return
        supervisor.hang_up()
        supervisor.process.wait()
        if not cleared_up:
            from harness.run.supervisor.marked import kill_marked

            kill_marked(supervisor.mark)


def _order(job: Job, argv: list[str]) -> Order:
    cwd, log = os.path.abspath(job.cwd), os.path.abspath(job.log)
    return Order(argv, job.env, cwd, log, job.timeout, job.keep_leftovers)


class _Supervisor:
    """It takes the closing of its input for the runner's death."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.mark = os.urandom(8).hex()
        self.process = subprocess.Popen(
            [*python_command("harness.run.supervisor.main", "-S"), self.mark],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            **DETACHED,
        )
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self._requests, self._replies = self.process.stdin, self.process.stdout
        _supervisors.add(self)

    def send(self, *message: object) -> None:
        send(self._requests.fileno(), *message)

    def reply(self) -> Any:
        """None if it died."""
        message = receive(self._replies.fileno())
        return message[1] if message else None

    def hang_up(self) -> None:
        self._requests.close()
        self._replies.close()


_supervisors: weakref.WeakSet[_Supervisor] = weakref.WeakSet()


def _hang_up_in_fork() -> None:
    """A fork made by an ordinary test would keep the pipes open, and hide the runner's death."""
    for supervisor in _supervisors:
        supervisor.hang_up()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_hang_up_in_fork)
