"""Lending idle slots to the comparisons that are running, until another test wants them."""

import os
from collections.abc import Iterable
from contextlib import suppress

from pytest_model_matrix.kinds.traits import is_timed, traits_of
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.run.folder import RunFolder


def borrows(step: Step) -> bool:
    """Not a test that has its own threads, nor one with locks, which may be what guards its memory."""
    test = step.test
    return test.threads == 1 and not test.locks and traits_of(test.kind, test.keys).borrows_cores


class Loans:
    """A loan is the size of a file, which one side can change at any time and the other read cheaply."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._lent: dict[Step, int] = {}

    def settle(self, running: Iterable[Step], idle: int) -> None:
        if not (idle or self._lent):
            return
        steps = list(running)
        borrowers = [] if any(is_timed(it.test.keys) for it in steps) else list(filter(borrows, steps))
        shares = {step: len(range(place, idle, len(borrowers))) for place, step in enumerate(borrowers)}
        lent = {step: share for step, share in shares.items() if share}
        for step in self._lent.keys() | lent.keys():
            if lent.get(step) != self._lent.get(step):
                self._write(self._folder.loan(step.id), lent.get(step, 0))
        self._lent = lent

    def _write(self, path: str, slots: int) -> None:
        with suppress(OSError):
            if slots:
                with open(path, "ab") as file:
                    file.truncate(slots)
            else:
                os.remove(path)
