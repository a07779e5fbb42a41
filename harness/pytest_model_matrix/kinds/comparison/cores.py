"""Running several batches at once on the cores that the runner has lent.

A session with one thread gives the same bits however many batches it runs at a time.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from time import monotonic
from typing import TypeVar

from pytest_model_matrix import machine

T = TypeVar("T")

_MOST_CORES = 8  # one thread reads for them all
_MOST_UNCLAIMED = 4 * _MOST_CORES  # results that wait behind a slow one
_ALONE_SECONDS = 0.05  # a test that is over by then would not repay a thread
_LOOK_SECONDS = 0.05
# Each of three targets may yet need as much again as the whole process has now.
_MEMORY_MARGIN = 4


def in_order(
    jobs: Iterator[Callable[[], T]], spare_cores: Callable[[], int] | None, is_worthwhile: Callable[[], bool]
) -> Iterator[T]:
    """Each job's result, or the first fault, as if they had run one after the other.

    `jobs` is advanced in the caller's thread, and only once a core is free for the next one.
    """
    started = monotonic()
    for job in jobs:
        yield job()
        if spare_cores and monotonic() - started > _ALONE_SECONDS and is_worthwhile():
            yield from _side_by_side(jobs, spare_cores)


def _side_by_side(jobs: Iterator[Callable[[], T]], spare_cores: Callable[[], int]) -> Iterator[T]:
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(_MOST_CORES, "harness-batch") as pool:
        while True:
            try:
                job = next(jobs)
            except Exception as error:
                yield from (future.result() for future in pending)
                if isinstance(error, StopIteration):
                    return
                raise
            pending.append(pool.submit(job))
            while pending:
                running = [future for future in pending if not future.done()]
                if pending[0].done():
                    yield pending.popleft().result()
                elif len(pending) < _MOST_UNCLAIMED and _has_room(len(running), spare_cores()):
                    break
                else:
                    wait(running, _LOOK_SECONDS, FIRST_COMPLETED)


def most_at_once() -> int:
    return min(_MOST_CORES, machine.usable_cores())


def _has_room(running: int, spare_cores: int) -> bool:
    if running > min(spare_cores, most_at_once() - 1):
        return False
    used, free = machine.memory()
    return free > running * _MEMORY_MARGIN * used
