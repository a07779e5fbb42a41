"""A job, how it ended, and the runner's end of the supervisor that runs one job at a time."""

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

from msgspec import Struct

from pytest_model_matrix.child.call import Call
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.machine import child_environment
from pytest_model_matrix.run.supervisor.messages import Order, python_command, receive, send
from pytest_model_matrix.run.supervisor.system import DETACHED


class Job(Struct, kw_only=True):
    work: list[str] | Call  # an argv, or a kind's function
    env: dict[str, str | None] = {}  # on top of machine.child_environment(); None removes
    cwd: str
    log: str  # stdout and stderr together
    timeout: float  # 0 is none
    keep_leftovers: bool = False  # others need this test, so its servers stay until its supervisor closes
    awaits_filters: bool = False  # patterns judge its output, so all of it must arrive


class Exit(Struct, kw_only=True):
    seconds: float
    code: int | None = None  # negative for a signal; None if it never started or its end was not seen
    start_error: str = ""
    log_error: str = ""  # why the log is incomplete
    output: bytes | None = None  # all that a command printed, if that is short; it spares reading the log
    lost: bool = False  # the process that watched it was killed, so its end is unknown
    followed_another: bool = False  # its process had served another test
    timed_out: bool = False
    interrupted: bool = False
    stack: str = ""  # on a timeout or a crash, for Python
    peak_memory: int | None = None
    leftovers: list[str] = []  # the processes that outlived it, killed unless kept
    stuck_filters: list[str] = []  # those of them that may have held output back


def require_proc() -> None:
    if sys.platform == "linux" and not os.path.exists("/proc/self/stat"):
        raise HarnessError(
            "/proc is not mounted, and without it a test's processes cannot be found or stopped. "
            "Mount it in this container or chroot: mount -t proc proc /proc"
        )


class Supervisor:
    """Nothing that a job starts outlives its supervisor, nor this process, however it ends."""

    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self.environment = environment or child_environment()
        self._connection: _Connection | None = None
        self._turn = threading.Lock()  # held for the whole of a job
        self._state = threading.RLock()  # reentrant, so that a signal handler may interrupt
        self._running = False
        self._interrupt_next = False

    def run(self, job: Job) -> Exit:
        with self._turn:
            if isinstance(job.work, Call):
                return self._run_call(job, job.work)
            return self._run(_order(job, job.work))

    def start(self) -> None:
        with self._state, suppress(OSError):  # the first job will meet the same fault, and report it
            self._connection = self._connection or _Connection(self.environment)

    def warm(self, preload: Iterable[str]) -> None:
        """Start importing what kinds will need, without waiting for it."""
        with self._state, suppress(OSError):
            if not self._running:
                self._tell("warm", tuple(preload))

    def interrupt(self) -> None:
        """End the current job, or else the next one."""
        with self._state:
            if self._running and self._connection:
                with suppress(OSError):
                    self._connection.send("interrupt")
            else:
                self._interrupt_next = True

    def close(self) -> list[str]:
        """Kill the processes that were kept, and name them."""
        with self._state:
            if self._running:
                self.interrupt()
        with self._turn, self._state:
            if self._connection is None:
                return []
            with suppress(OSError):
                self._connection.send("close")
            kept: list[str] | None = self._connection.reply()
            self._dismiss(cleared_up=kept is not None)
            return kept or []

    def _run_call(self, job: Job, call: Call) -> Exit:
        call_file = Path(f"{job.log}.call").absolute()
        argv = [*python_command("pytest_model_matrix.child.main", "-u"), str(call_file)]
        order = _order(job, argv)._replace(
            call_file=str(call_file),
            preload=tuple(call.preload),
            import_paths=tuple(call.import_paths),
            shares_process=call.shares_process,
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
                connection = self._tell("run", *order)
                self._running = True
            fields = connection.reply()
        except OSError as error:
            return Exit(seconds=0, start_error=f"its supervisor: {error}")
        finally:
            with self._state:
                if self._running and fields is None:  # it died, or KeyboardInterrupt is passing through
                    self._dismiss(cleared_up=False)
                self._running = False
        return Exit(**fields) if fields else Exit(seconds=time.monotonic() - started, lost=True)

    def _tell(self, *message: object) -> "_Connection":
        if self._connection:
            try:
                self._connection.send(*message)
                return self._connection
            except OSError:  # it died while idle
                self._dismiss(cleared_up=False)
        self._connection = _Connection(self.environment)
        self._connection.send(*message)
        return self._connection

    def _dismiss(self, cleared_up: bool) -> None:
        connection, self._connection = self._connection, None
        if connection is None:
            return
        connection.hang_up()
        connection.process.wait()
        if not cleared_up:
            from pytest_model_matrix.run.supervisor.portable import kill_marked

            kill_marked(connection.mark)


class Spares:
    """Supervisors that start while the tests are being collected, on cores that would be idle."""

    def __init__(self, count: int = 0) -> None:
        self._waiting = [Supervisor() for _ in range(count)]
        for supervisor in self._waiting:
            supervisor.start()

    def take(self) -> Supervisor:
        return self._waiting.pop() if self._waiting else Supervisor()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().close()


def _order(job: Job, argv: list[str]) -> Order:
    cwd, log = os.path.abspath(job.cwd), os.path.abspath(job.log)
    return Order(argv, job.env, cwd, log, job.timeout, job.keep_leftovers, job.awaits_filters)


class _Connection:
    """It takes the closing of its input for the runner's death."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.mark = os.urandom(8).hex()
        self.process = subprocess.Popen(
            [*python_command("pytest_model_matrix.run.supervisor.main", "-S"), self.mark],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            **DETACHED,
        )
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        self._requests, self._replies = self.process.stdin, self.process.stdout
        _connections.add(self)

    def send(self, *message: object) -> None:
        send(self._requests.fileno(), *message)

    def reply(self) -> Any:
        """None if it died."""
        message = receive(self._replies.fileno())
        return message[1] if message else None

    def hang_up(self) -> None:
        self._requests.close()
        self._replies.close()


_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()


def _hang_up_in_fork() -> None:
    """A fork made by an ordinary test would keep the pipes open, and hide the runner's death."""
    for connection in _connections:
        connection.hang_up()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_hang_up_in_fork)
