"""The tests that are running now: what they print, and a time limit that their output sets."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Iterator

from msgspec import Struct, field

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.kinds.command import Log, TimeoutAfter
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.run.jobs import Supervisor

OFTEN, SELDOM = 0.05, 0.5  # seconds between looks
_CHUNK_BYTES = 1 << 16


class Attempt(Struct, eq=False):
    step: Step
    log: str
    supervisor: Supervisor
    timeout: float = 0  # the limit that the watch keeps, in place of the supervisor; 0 is none
    timeout_after: TimeoutAfter | None = None  # until it has matched
    started: float = field(default_factory=time.monotonic)
    matched: float | None = None
    timed_out: bool = False
    has_ended: bool = False
    shown: int = 0  # bytes of the log
    searched: int = 0
    turn: threading.Lock = field(default_factory=threading.Lock)


class Listener:
    """Hears of tests while they run, from any thread. This one ignores them."""

    wants_output = False

    def starting(self, step: Step) -> None:
        """Only if it wants output, or the test takes the terminal."""

    def printed(self, step: Step, lines: list[bytes]) -> None:
        """Only if it wants output."""

    def running(self, attempts: list[Attempt]) -> None:
        """Now and then, from the runner's thread."""

    def clear(self) -> None:
        """Something else is about to write to the terminal."""


class Watch:
    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.terminal_is_lent = False
        self.patience = OFTEN if listener.wants_output else SELDOM
        self._attempts: dict[Attempt, None] = {}
        self._next_look = 0.0

    def begin(self, attempt: Attempt) -> None:
        if self.listener.wants_output:
            self.listener.starting(attempt.step)
        self._attempts[attempt] = None

    def end(self, attempt: Attempt) -> None:
        del self._attempts[attempt]
        with attempt.turn:
            attempt.has_ended = True
            if self.listener.wants_output:
                self._pass_on(attempt)

    @contextlib.contextmanager
    def lending_terminal(self, step: Step) -> Iterator[None]:
        self.terminal_is_lent = True
        self.listener.starting(step)
        try:
            yield
        finally:
            self.terminal_is_lent = False

    def look(self) -> None:
        if (now := time.monotonic()) < self._next_look or self.terminal_is_lent:
            return
        self._next_look = now + self.patience / 2
        attempts = list(self._attempts)
        for attempt in attempts:
            with attempt.turn:
                if not attempt.has_ended:
                    _keep_time(attempt, now)
                    if self.listener.wants_output:
                        self._pass_on(attempt)
        self.listener.running(attempts)

    def _pass_on(self, attempt: Attempt) -> None:
        """Whole lines only, so that no secret is parted. A test that floods must not hold the runner up."""
        deadline = math.inf if attempt.has_ended else time.monotonic() + SELDOM
        with contextlib.suppress(OSError), open(attempt.log, "rb") as file:
            file.seek(attempt.shown)
            while time.monotonic() < deadline and (lines := file.readlines(_CHUNK_BYTES)):
                if not (attempt.has_ended or lines[-1].endswith(b"\n")):
                    del lines[-1]
                    deadline = 0
                attempt.shown += sum(map(len, lines))
                self.listener.printed(attempt.step, lines)


def _keep_time(attempt: Attempt, now: float) -> None:
    if rule := attempt.timeout_after:
        from pytest_model_matrix.kinds.command.patterns import first_match

        with contextlib.suppress(SetupError, OSError):  # the log may not be there yet
            searched, attempt.searched = attempt.searched, os.path.getsize(attempt.log)
            if attempt.searched > searched and first_match(rule.regex, Log(attempt.log), timeout=1):
                attempt.matched, attempt.timeout, attempt.timeout_after = now, rule.timeout, None
    is_over = attempt.timeout and now > (attempt.matched or attempt.started) + attempt.timeout
    if is_over and not attempt.timed_out:
        attempt.timed_out = True
        attempt.supervisor.interrupt()
