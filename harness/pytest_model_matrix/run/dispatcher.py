"""The runner's event loop. All decisions are made in its one thread; the others only wait for work."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any, TypeVar

from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.run.jobs import Supervisor
from pytest_model_matrix.run.slots import Admission, Claim, MachineLocks
from pytest_model_matrix.store.files import POLL_SECONDS, Cancelled

T = TypeVar("T")
BUILDS_FIRST = -1


class Dispatcher:
    def __init__(self, jobs: int, machine_locks: MachineLocks | None, first_device: int = 0) -> None:
        self.jobs = jobs
        self.admission = Admission(jobs, first_device)
        self.cancel = threading.Event()
        self._machine_locks = machine_locks
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._threads = ThreadPoolExecutor(jobs, "harness-lane")
        self._idle: list[Lane] = []
        self._busy: dict[Lane, Claim] = {}
        self._lanes: list[Lane] = []

    def post(self, event: Callable[[], object]) -> None:
        """Have the loop call `event`. Safe from any thread, and from a signal handler."""
        self._events.put(event)

    def handle_next_event(self, patience: float = 1) -> None:
        # With a timeout, since a signal does not end an endless wait on Windows.
        with contextlib.suppress(queue.Empty):
            self._events.get(timeout=patience)()

    def start_what_fits(self) -> None:
        for claim in self.admission.admit():
            lane = self._idle.pop() if self._idle else self._new_lane()
            lane.stop.clear()
            self._busy[lane] = claim
            if claim.step:
                claim.step.has_started = True
            self._threads.submit(self._work, claim, lane)

    def running(self) -> Iterator[Step]:
        return (claim.step for claim in self._busy.values() if claim.step)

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

    def warm(self, count: int, modules: Iterable[str]) -> None:
        while len(self._lanes) < min(count, self.jobs):
            self._idle.insert(0, self._new_lane())
        for lane in self._idle:
            lane.supervisor.warm(modules)

    def interrupt(self, is_spared: Callable[[Claim], bool]) -> None:
        for lane, claim in self._busy.items():
            if not is_spared(claim):
                lane.stop.set()
                lane.supervisor.interrupt()

    def close(self) -> None:
        self.cancel.set()
        self.interrupt(lambda claim: False)
        self._threads.shutdown()
        for lane in self._lanes:
            lane.supervisor.close()

    def _new_lane(self) -> "Lane":
        self._lanes.append(Lane(len(self._lanes) + 1))
        return self._lanes[-1]

    def _work(self, claim: Claim, lane: "Lane") -> None:
        result = None
        try:
            locks = self._machine_locks
            with contextlib.suppress(Cancelled), locks.holding(claim, lane.stop) if locks else _NOTHING:
                result = claim.work(lane)
        except BaseException as error:
            self.post(partial(_reraise, error))
        self.post(partial(self._free, claim, lane, result))

    def _free(self, claim: Claim, lane: "Lane", result: Any) -> None:
        del self._busy[lane]
        if lane.stop.is_set():  # an interrupt that missed its job must not end the next one
            lane.replace_supervisor().close()
        self._idle.append(lane)
        self.admission.release(claim)
        claim.done(result)


class Lane:
    """Where one piece of work runs, however many slots it takes: a thread and its supervisor."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.supervisor = Supervisor()
        self.stop = threading.Event()

    def replace_supervisor(self) -> Supervisor:
        """Hand over the supervisor, with whatever still runs under it."""
        old, self.supervisor = self.supervisor, Supervisor(self.supervisor.environment)
        return old


_NOTHING = contextlib.nullcontext()


def _reraise(error: BaseException) -> None:
    raise error
