"""Running a model on batches, and checking what comes out before a task reads it."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.samples import Batch, Samples
from pytest_model_matrix.errors import Failure, SetupError, suggest
from pytest_model_matrix.kinds.comparison.replay import Outputs, Replay
from pytest_model_matrix.models.sessions import Session
from pytest_model_matrix.tasks.task import Block, Task


@dataclass(frozen=True)
class Workload:
    """What every target of a comparison is given, and asked for."""

    task: Task
    views: Sequence[Samples]  # what the models run on; mostly the dataset itself
    count: int  # the first so many samples
    batch_size: int
    threads: int
    outputs: list[str]  # by the names that the model under test has for them
    is_only_output: bool  # if so, another model may have another name for it
    checks_all_outputs: bool  # for NaN
    allows_nan_inputs: bool

    @property
    def samples(self) -> Samples:
        return self.views[0]


def results_of(session: Session) -> list[str]:
    """Its outputs, without a decoder's cache of keys and values."""
    return [name for name in session.output_names if not name.startswith("present.")] or session.output_names


def choose_outputs(session: Session, asked: str | None, task: Task) -> list[str]:
    names = session.output_names
    if asked is not None and asked not in names:
        raise SetupError(
            f"{session.name} has no output {asked!r}{suggest(asked, names)}; it has {', '.join(names)}"
        )
    names = results_of(session)
    if chosen := [asked] if asked else task.choose_outputs(names):
        return chosen
    raise SetupError(f"{session.name} has several outputs ({', '.join(names)}): say which with 'output'")


def matching_outputs(session: Session, work: Workload) -> list[str]:
    """This model's names for the compared outputs, which are never matched by position."""
    missing = [name for name in work.outputs if name not in session.output_names]
    if not missing:
        return work.outputs
    if work.is_only_output and len(results_of(session)) == 1:
        return results_of(session)
    raise Failure(
        f"the output {missing[0]!r} of the model under test is not among those of {session.name} "
        f"({', '.join(session.output_names)}); outputs are matched by name"
    )


class TargetRunner:
    """One model's session, which turns a batch into a checked block."""

    def __init__(self, target: str, session: Session, work: Workload, replay: Replay | None = None) -> None:
        self.target = target
        self._replay = replay
        self.session = session
        self._work = work
        self._names = matching_outputs(session, work)
        others = results_of(session) if work.checks_all_outputs else []
        self._others = [name for name in others if name not in self._names]

    def run(self, batch: Batch) -> tuple[Block, float]:
        """The block, and the seconds that the model took."""
        names = [*self._names, *self._others]

        def timed() -> Outputs:
            started = time.perf_counter()
            return self.session.run(batch.feed, names), time.perf_counter() - started

        found, seconds = self._replay.outputs(batch.feed, names, timed) if self._replay else timed()
        for name in self._others:
            require_finite(
                found[name], batch.indices, self._work.samples, f"the output {name!r} of {self.target}"
            )
        outputs = {
            name: _rows(found[own], batch, f"the output {own!r} of {self.target}")
            for name, own in zip(self._work.outputs, self._names, strict=True)
        }
        first, mask = outputs[self._work.outputs[0]], batch.mask
        if mask is not None and not _runs_along_tokens(self.session, self._names[0], first, mask):
            mask = None
        return Block(self.target, batch.indices, outputs, batch.feed, mask), seconds


def check_block(block: Block, samples: Samples) -> None:
    for side in (block, *block.other_sides):
        for name, values in side.outputs.items():
            what = f"the output {name!r} of {block.target}"
            if values.size == 0:
                raise Failure(f"{what} is empty for {samples.describe(block.indices[0])}")
            if side.mask is None or values is not side.output:
                require_finite(values, block.indices, samples, what)
            elif non_finite(values):  # at padding it does no harm
                for index, row in zip(block.indices, side.rows(), strict=True):
                    require_finite(row, [index], samples, what)


def require_no_nan(batch: Batch, samples: Samples) -> None:
    """Rounding turns NaN into a number, so no output would show it."""
    for name, values in batch.feed.items():
        if values.dtype.kind == "f" and math.isnan(values.min(initial=0)):
            row = int(np.isnan(values).reshape(len(values), -1).any(axis=1).argmax())
            where = samples.describe(batch.indices[row])
            raise SetupError(f"{samples.source}: the input {name!r} holds NaN, first at {where}")


def non_finite(values: Any) -> tuple[str, int] | None:
    """The first value that is not a finite number, in words, and its row."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f":
        return None
    if math.isfinite(values.min(initial=0)) and math.isfinite(values.max(initial=0)):  # needs no memory
        return None
    values = np.atleast_1d(values)
    position = np.unravel_index(np.isfinite(values).argmin(), values.shape)
    return "NaN" if np.isnan(values[position]) else "an infinite value", int(position[0])


def require_finite(values: Any, indices: Sequence[int], samples: Samples, what: str) -> None:
    if found := non_finite(values):
        fault, row = found
        raise Failure(
            f"{what} holds {fault}, first at {samples.describe(indices[min(row, len(indices) - 1)])}"
        )


def _rows(values: Any, batch: Batch, what: str) -> Array:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise SetupError(f"{what} is not a tensor of numbers; choose another with 'output'")
    fed = len(next(iter(batch.feed.values())))
    if values.shape[:1] == (fed,):
        return values[: batch.rows]
    if fed == 1:
        return values[np.newaxis]
    raise SetupError(f"{what} has shape {list(values.shape)} for a batch of {fed}: not a row for each sample")


def _runs_along_tokens(session: Session, name: str, values: Array, mask: Array) -> bool:
    """Whether axis 1 is the tokens. Its size alone cannot tell: there may be as many classes."""
    if values.shape[1:2] != mask.shape[1:2]:
        return False
    shape = session.outputs[session.output_names.index(name)].shape
    declared = shape[1] if len(shape) > 1 else None
    is_an_inputs = declared is not None and any(it.shape[1:2] == [declared] for it in session.inputs)
    if values.ndim == 2:
        return is_an_inputs and isinstance(declared, str)
    return is_an_inputs or not isinstance(declared, int)


def joined(blocks: Sequence[Block]) -> Iterator[Block]:
    """Join neighbours of one shape: for a small model, numpy's calls cost more than its run."""
    for (has_mask, _), group in itertools.groupby(
        blocks, lambda it: (it.mask is not None, it.output.shape[1:])
    ):
        first, *rest = parts = list(group)
        if has_mask or not rest:
            yield from parts
        else:
            outputs = {name: np.concatenate([it.outputs[name] for it in parts]) for name in first.outputs}
            yield Block(first.target, range(first.indices[0], rest[-1].indices[-1] + 1), outputs, {}, None)
