"""Linux: a subreaper, from which no process can escape, and a warm parent from which kinds fork."""

import ctypes
import os
import select
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pytest_model_matrix.run.supervisor import stacks
from pytest_model_matrix.run.supervisor.host import (
    HASTY_GRACE,
    REQUESTS,
    RUNNER_GONE,
    Child,
    Host,
    Output,
    launch,
    open_log,
)
from pytest_model_matrix.run.supervisor.messages import Order, python_command, receive, send

PR_SET_CHILD_SUBREAPER = 36
ANY_SORT_OF_CHILD = 0x4000_0000  # __WALL
KIB = 1024  # the unit of ru_maxrss
CHUNKS_IN_A_PIPE = 17  # more than the largest pipe holds
STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)


class Process(NamedTuple):
    pid: int
    name: str
    is_zombie: bool
    parent: int
    group: int


def adopt_orphans() -> bool:
    """Become the parent of every descendant that loses its own. Return whether the system allows it."""
    arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
    return bool(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *arguments) == 0)


def children() -> set[int]:
    """Those of this process, which has one thread. Every descendant hangs from one of them."""
    own = os.getpid()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | ANY_SORT_OF_CHILD)
        with open(f"/proc/self/task/{own}/children", "rb", buffering=0) as file:
            return set(map(int, file.read().split()))
    except ChildProcessError:
        return set()
    except FileNotFoundError:  # a kernel built without that file
        return {process.pid for process in _all() if process.parent == own}


def descendants() -> list[Process]:
    """Parents come before their children."""
    by_parent: dict[int, list[Process]] = {}
    for process in _all():
        by_parent.setdefault(process.parent, []).append(process)
    found = by_parent.pop(os.getpid(), [])
    for process in found:  # the list grows as children are found
        found.extend(by_parent.pop(process.pid, []))
    return found


def _all() -> list[Process]:
    processes = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                head, _, tail = file.read().rpartition(b")")
            state, parent, group, _ = tail.split(maxsplit=3)
        except (OSError, ValueError):  # the process ended while it was read
            continue
        name = head.partition(b"(")[2].decode(errors="replace")
        processes.append(Process(int(pid), name, state == b"Z", int(parent), int(group)))
    return processes


def guarded_host(mark: str) -> "LinuxHost":
    """Fork. The child is the supervisor; the parent stays only to clear up if that one is killed."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    supervisor = os.fork()
    if supervisor == 0:
        os.setsid()
        adopt_orphans()
        for number in STOP_SIGNALS:  # a shell may have ignored these, and tests would inherit that
            signal.signal(number, signal.SIG_DFL)
        host = LinuxHost(mark)
        host.listen()
        return host
    os.close(REQUESTS)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    os.waitpid(supervisor, 0)
    LinuxHost(mark).clear(HASTY_GRACE)
    os._exit(0)


def spawn(argv: list[str], env: dict[str, str] | None, cwd: str, null: int, output: int, *passed: int) -> int:
    """Start a process in a session of its own. Not every build of Python can ask posix_spawn for one."""
    process = subprocess.Popen(
        argv,
        env=env,
        cwd=cwd,
        stdin=null,
        stdout=output,
        stderr=output,
        pass_fds=passed,
        start_new_session=True,
    )
    process.returncode = 0  # the host reaps every child, and Popen must not get there first
    return process.pid


class WarmParent:
    """The supervisor's end of warm.py."""

    def __init__(self, env: dict[str, str], cwd: str, null: int) -> None:
        self.env, self.cwd = env, cwd
        self.reaped = False
        its_input, self.requests = os.pipe()
        self.replies, its_output = os.pipe()
        try:
            argv = python_command("pytest_model_matrix.run.supervisor.warm", "-u")
            pipes = its_input, its_output
            self.pid = spawn([*argv, *map(str, pipes)], env, cwd, null, null, *pipes)
        except (OSError, ValueError):
            self._hang_up()
            raise
        finally:
            os.close(its_input)
            os.close(its_output)

    def tell(self, *message: object) -> None:
        with suppress(BrokenPipeError):  # the end of its replies tells of its death
            send(self.requests, *message)

    def stop(self) -> None:
        if not self.reaped:
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)
        self._hang_up()

    def _hang_up(self) -> None:
        os.close(self.requests)
        os.close(self.replies)


class LinuxHost(Host):
    def __init__(self, mark: str) -> None:
        super().__init__(mark)
        os.environ.update(self._environment)  # most tests then inherit it, which spares encoding it for each
        self._home = os.path.realpath("/proc/self/cwd")
        self._null = os.open(os.devnull, os.O_RDWR)
        self._child: Child | None = None
        self._forked: Child | None = None  # the same, while it is the warm parent's to report on
        self._output: Output | None = None
        self._warm: WarmParent | None = None
        self._unforkable: list[object] = []
        self._abandoned: set[int] = set()
        self._idle_worker: int | None = None  # it ends by itself once its parent has gone

        self._wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._readers: dict[int, Callable[[], object]] = {self._wakeups: self._reap}
        os.write(waker, b"\0")  # to reap children that ended before the handler was set

    def listen(self) -> None:
        self._readers[REQUESTS] = self._hear_runner

    def start(self, order: Order) -> Child:
        child = self._child = Child(order)
        if order.call_file and (order.env, order.preload) not in self._unforkable:
            with suppress(OSError, ValueError):  # spawning will meet the same fault, and report it
                self._fork(child)
                return child
        self._spawn(child)
        return child

    def warm(self, preload: tuple[str, ...]) -> None:
        with suppress(OSError):
            warm = self._warm or self._warm_parent({}, self._home)
            warm.tell("import", preload)

    def wait(self, seconds: float | None) -> None:
        ready, _, _ = select.select(list(self._readers), [], [], seconds)
        for descriptor in ready:
            self._readers[descriptor]()

    def finish(self, child: Child) -> None:
        if output := self._output:
            os.close(output.writer)
            # Only what is in the pipe now: a server that is kept may go on writing.
            for _ in range(CHUNKS_IN_A_PIPE):
                if not self._copy(output):
                    break
            child.log_error, child.output = output.error, output.whole
        self._child = self._output = None

    def is_empty(self) -> bool:
        return self._forked is None and children() <= self._spared()

    def processes(self) -> dict[int, str]:
        return {process.pid: process.name for process in self._tree() if not process.is_zombie}

    def terminate(self) -> None:
        if self._forked and self._forked.pid is None:
            self._stop_warm_parent()  # it is still importing, and would go on to start the test
        for process in self._tree():
            with suppress(OSError):
                os.kill(process.pid, signal.SIGTERM)
                os.kill(process.pid, signal.SIGCONT)

    def kill(self) -> None:
        if self._forked and not any(not process.is_zombie for process in self._tree()):
            self._stop_warm_parent()  # the test is dead, yet its parent has not said so
        # By group, which also takes what was forked since the tree was read.
        for group in {process.group for process in self._tree()} - {os.getpgrp()}:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)

    def abandon(self) -> None:
        self._stop_warm_parent()
        self._abandoned |= {process.pid for process in self._tree()}

    def close(self) -> None:
        self._stop_warm_parent()

    def _spared(self) -> set[int | None]:
        return {*self._abandoned, self._idle_worker, self._warm.pid if self._warm else None}

    def _tree(self) -> list[Process]:
        spared = self._spared()
        return [process for process in descendants() if process.pid not in spared]

    def _spawn(self, child: Child) -> None:
        order = child.order
        is_plain = not (order.env or order.call_file or stacks.is_python(order))
        env = self._environment
        if not is_plain:
            env = stacks.hooked(order, self.environment(order.env, for_kind=bool(order.call_file)))
        try:
            output = self._output = Output(order.log)
            os.set_blocking(output.reader, False)
            self._readers[output.reader] = lambda: self._copy(output)
            child.restart_clock()
            own = None if is_plain else env
            child.pid = launch(
                lambda argv: spawn(argv, own, order.cwd, self._null, output.writer),
                order.argv,
                env,
                order.cwd,
            )
        except (OSError, ValueError) as error:
            child.refuse(error)

    def _fork(self, child: Child) -> None:
        order = child.order
        os.close(open_log(order.log))
        os.chdir(order.cwd)
        # A test's own variables may hold paths relative to its folder.
        self._warm_parent(order.env, order.cwd if order.env else self._home).tell("run", *order)
        self._forked = child

    def _warm_parent(self, changes: dict[str, str | None], cwd: str) -> WarmParent:
        env = self.environment(changes, for_kind=True)
        if self._warm is None or self._warm.reaped or (self._warm.env, self._warm.cwd) != (env, cwd):
            self._stop_warm_parent()
            self._warm = WarmParent(env, cwd, self._null)
            self._readers[self._warm.replies] = self._hear_warm_parent
        return self._warm

    def _stop_warm_parent(self) -> None:
        if self._warm:
            del self._readers[self._warm.replies]
            self._warm.stop()
        self._warm = self._forked = None

    def _hear_runner(self) -> None:
        message = receive(REQUESTS)
        if message is None:
            del self._readers[REQUESTS]
        self.inbox.append(message or RUNNER_GONE)

    def _hear_warm_parent(self) -> None:
        assert self._warm is not None
        verb, *arguments = receive(self._warm.replies) or ("died",)
        child = self._forked
        if child is None:
            self._stop_warm_parent()
        elif verb == "started":
            child.restart_clock()
            child.pid, child.followed_another = arguments
            self._idle_worker = None
        elif verb == "ended":
            code, peak, stays = arguments
            child.end(code, peak * KIB)
            self._idle_worker = child.pid if stays else None
            self._forked = None
        else:
            self._stop_warm_parent()
            if verb == "unforkable":
                self._unforkable.append((child.order.env, child.order.preload))
            if child.pid is None:
                self._spawn(child)
            else:
                child.lost = True
                child.end(None)

    def _copy(self, output: Output) -> bool:
        """Return whether there may be more to copy now."""
        try:
            if output.copy():
                return True
        except BlockingIOError:
            return False
        del self._readers[output.reader]
        output.close()
        return False

    def _reap(self) -> None:
        os.read(self._wakeups, 4096)
        child = self._child
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self._abandoned.discard(pid)
                if self._warm and pid == self._warm.pid:
                    self._warm.reaped = True
                elif pid == self._idle_worker:
                    self._idle_worker = None
                elif child and pid == child.pid and child.ended is None:
                    child.end(os.waitstatus_to_exitcode(status), usage.ru_maxrss * KIB)
                elif child:
                    child.peak_memory = max(child.peak_memory, usage.ru_maxrss * KIB)
