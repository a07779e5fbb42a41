"""The runner's event loop. Its one thread makes the decisions; a lane only takes the next test in line."""

import contextlib
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.run.jobs import Spares, Supervisor
from pytest_model_matrix.run.slots import Admission, Claim, MachineLocks
from pytest_model_matrix.store.files import POLL_SECONDS, Cancelled

T = TypeVar("T")
BUILDS_FIRST = -1
# Waking the loop costs as much as a trivial test, so it hears of a streak's tests only this often.
_REPORT_SECONDS = 0.1


class Dispatcher:
    def __init__(
        self, jobs: int, machine_locks: MachineLocks | None, first_device: int, spares: Spares
    ) -> None:
        self.jobs = jobs
        self._spares = spares
        self.admission = Admission(jobs, first_device)
        self.cancel = threading.Event()
        self.turn = threading.RLock()  # to touch the admission, or to act on which steps have started
        self._machine_locks = machine_locks
        self._unreported: deque[Callable[[], object]] = deque()  # the ends of a streak's tests
        # From an event until slots are next filled, which after a red result waits for a possible stop.
        self._is_deciding = True
        self._events: deque[Callable[[], object]] = deque()
        self._bell: queue.SimpleQueue[bool] = queue.SimpleQueue()  # true once for each event
        self._next_report = 0.0
        self._threads = ThreadPoolExecutor(jobs, "harness-lane")
        self._idle: list[Lane] = []
        self._busy: dict[Lane, Claim] = {}
        self._lanes: list[Lane] = []

    def post(self, event: Callable[[], object]) -> None:
        """Have the loop call `event`. Safe from any thread, and from a signal handler."""
        self._events.append(event)
        self._bell.put(True)

    def handle_next_event(self, patience: float = 1) -> None:
        has_event = False
        # With a timeout, since a signal does not end an endless wait on Windows.
        with contextlib.suppress(queue.Empty):
            has_event = self._bell.get(timeout=patience)
        while self._unreported:  # none of them can start or stop anything, so the lanes go on meanwhile
            self._unreported.popleft()()
        if has_event:
            with self.turn:
                self._is_deciding = True
                self._events.popleft()()

    def start_what_fits(self) -> None:
        with self.turn:
            for claim in self.admission.admit():
                lane = self._idle.pop() if self._idle else self._new_lane()
                lane.stop.clear()
                self._occupy(lane, claim)
                self._threads.submit(self._work, claim, lane)
            self._is_deciding = False

    def running(self) -> list[Step]:
        with self.turn:
            return [claim.step for claim in self._busy.values() if claim.step]

    def in_a_slot(self, work: Callable[["Lane"], T]) -> T:
        """From another thread: wait for a slot, and do `work` in it."""
        done: Future[T | None] = Future()
        self.post(partial(self.admission.push, Claim(BUILDS_FIRST, 1, (), work, done.set_result)))
        while not wait([done], POLL_SECONDS).done:
            if self.cancel.is_set():
                raise Cancelled
        result = done.result()
        if result is None:
            raise Cancelled
        return result

    def open_lanes(self, count: int) -> None:
        while len(self._lanes) < min(count, self.jobs):
            self._idle.insert(0, self._new_lane())
            self._idle[0].supervisor.start()

    def warm(self, modules: Iterable[str]) -> None:
        for lane in self._idle:
            lane.supervisor.warm(modules)

    def interrupt(self, is_spared: Callable[[Claim], bool]) -> None:
        with self.turn:
            for lane, claim in self._busy.items():
                if not is_spared(claim):
                    lane.stop.set()
                    lane.supervisor.interrupt()

    def close(self) -> None:
        self.cancel.set()
        self.interrupt(lambda claim: False)
        self._threads.shutdown()
        with ThreadPoolExecutor(self.jobs) as closing:  # each waits for its workers to end
            list(closing.map(Supervisor.close, (lane.supervisor for lane in self._lanes)))

    def _new_lane(self) -> "Lane":
        self._lanes.append(Lane(len(self._lanes) + 1, self._spares.take()))
        return self._lanes[-1]

    def _occupy(self, lane: "Lane", claim: Claim) -> None:
        self._busy[lane] = claim
        if claim.step:
            claim.step.has_started = True

    def _work(self, claim: Claim, lane: "Lane") -> None:
        result = self._perform(claim, lane)
        while following := self._go_on(claim, lane, result):
            claim, result = following, self._perform(following, lane)
        self.post(partial(self._free, claim, lane, result))

    def _perform(self, claim: Claim, lane: "Lane") -> Any:
        try:
            locks = self._machine_locks
            with contextlib.suppress(Cancelled), locks.holding(claim, lane.stop) if locks else _NOTHING:
                return claim.work(lane)
        except BaseException as error:
            self.post(partial(_reraise, error))
        return None

    def _go_on(self, claim: Claim, lane: "Lane", result: Any) -> Claim | None:
        """The claim that the loop would start next, where nothing has happened that it must hear of first."""
        with self.turn:
            is_calm = not (self._is_deciding or self._events or lane.stop.is_set())
            following = self.admission.successor(claim) if is_calm and claim.can_wait(result) else None
            if following:
                self._unreported.append(partial(claim.done, result))
                self._occupy(lane, following)
                if (now := time.monotonic()) > self._next_report:
                    self._next_report = now + _REPORT_SECONDS
                    self._bell.put(False)  # no event: only to have the loop report
            return following

    def _free(self, claim: Claim, lane: "Lane", result: Any) -> None:
        del self._busy[lane]
        if lane.stop.is_set():  # an interrupt that missed its job must not end the next one
            lane.replace_supervisor().close()
        self._idle.append(lane)
        self.admission.release(claim)
        claim.done(result)


class Lane:
    """Where one piece of work runs, however many slots it takes: a thread and its supervisor."""

    def __init__(self, number: int, supervisor: Supervisor) -> None:
        self.number = number
        self.supervisor = supervisor
        self.stop = threading.Event()

    def replace_supervisor(self) -> Supervisor:
        """Hand over the supervisor, with whatever still runs under it."""
        old, self.supervisor = self.supervisor, Supervisor(self.supervisor.environment)
        return old


_NOTHING = contextlib.nullcontext()


def _reraise(error: BaseException) -> None:
    raise error
