"""A model's output over a dataset, as blocks that hold one row for each sample and no padding."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.samples import Batch, Samples
from pytest_model_matrix.errors import Failure, suggest
from pytest_model_matrix.models.sessions import Session

_BLOCK_VALUES = 1 << 16


@dataclass(frozen=True)
class Workload:
    """What every target of a comparison is given, and asked for."""

    samples: Samples
    count: int  # the first so many samples
    batch_size: int
    threads: int
    output: str  # by the quantized model's name for it
    is_only_output: bool  # if so, another model may have another name for it
    checks_all_outputs: bool  # for NaN
    allows_nan_inputs: bool
    keeps_values: bool  # cosines need them

    @cached_property
    def labels(self) -> Array | None:
        return None if self.samples.labels is None else self.samples.labels[: self.count]

    @cached_property
    def highest_label(self) -> int:
        return 0 if self.labels is None else int(self.labels.max())


def choose_output(session: Session, asked: str | None, *, has_labels: bool) -> str:
    names = session.output_names
    if asked is not None and asked not in names:
        raise Failure(
            f"{session.name} has no output {asked!r}{suggest(asked, names)}; it has {', '.join(names)}"
        )
    # With labels, a wrong guess cannot reach min_accuracy. Without them, nothing would show it.
    if asked is None and len(names) > 1 and not has_labels:
        raise Failure(f"{session.name} has several outputs ({', '.join(names)}): say which with 'output'")
    return asked or names[0]


def matching_output(session: Session, work: Workload) -> str:
    """This model's name for the compared output. Outputs are never matched by position."""
    if work.output in session.output_names:
        return work.output
    if work.is_only_output and len(session.outputs) == 1:
        return session.output_names[0]
    raise Failure(
        f"the quantized model's output {work.output!r} is not among those of {session.name} "
        f"({', '.join(session.output_names)}); outputs are matched by name"
    )


def output_blocks(session: Session, work: Workload, target: str, records: Array) -> Iterator[Array]:
    """Run the model, and write each sample's `batch` and `seconds` into `records`."""
    return _merged(_blocks(session, work, target, records["batch"], records["seconds"]))


def _require_no_nan(batch: Batch, samples: Samples) -> None:
    """Rounding turns NaN into a number, so no output would show it."""
    for name, values in batch.feed.items():
        if values.dtype.kind == "f" and np.isnan(values).any():
            row = int(np.isnan(values).reshape(len(values), -1).any(axis=1).argmax())
            where = samples.describe(batch.indices[row])
            raise Failure(f"{samples.source}: the input {name!r} holds NaN, first at {where}")


def non_finite(values: Any) -> tuple[str, int] | None:
    """The first value that is not a finite number, in words, and its row."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f" or np.isfinite(values).all():
        return None
    values = np.atleast_1d(values)
    position = np.unravel_index(np.isfinite(values).argmin(), values.shape)
    return "NaN" if np.isnan(values[position]) else "an infinite value", int(position[0])


def require_finite(values: Any, first: int, samples: Samples, what: str) -> None:
    """`values` has a row for each sample from `first` on."""
    if found := non_finite(values):
        fault, row = found
        raise Failure(
            f"{what} holds {fault}, first at {samples.describe(min(first + row, len(samples) - 1))}"
        )


def _blocks(session: Session, work: Workload, target: str, numbers: Array, seconds: Array) -> Iterator[Array]:
    name = matching_output(session, work)
    others = [other for other in session.output_names if other != name and work.checks_all_outputs]
    for number, batch in enumerate(session.batches(work.samples, work.batch_size, range(work.count))):
        if target == "int8" and not work.allows_nan_inputs:
            _require_no_nan(batch, work.samples)
        started = time.perf_counter()
        outputs = session.run(batch.feed, [name, *others])
        elapsed = time.perf_counter() - started
        first = batch.indices[0]
        numbers[first : first + batch.rows] = number
        seconds[first : first + batch.rows] = elapsed / batch.rows
        for other in others:
            require_finite(outputs[other], first, work.samples, f"the output {other!r} of {target}")
        values = _rows(outputs[name], batch, f"the output {name!r} of {target}")
        if (
            batch.mask is not None
            and work.labels is None
            and _runs_along_tokens(session, name, values, batch.mask)
        ):
            yield from (row[keep][np.newaxis] for row, keep in zip(values, batch.mask, strict=True))
        else:
            yield values


def _rows(values: Any, batch: Batch, what: str) -> Array:
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise Failure(f"{what} is not a tensor of numbers; choose another with 'output'")
    fed = len(next(iter(batch.feed.values())))
    if values.shape[:1] == (fed,):
        return values[: batch.rows]
    if fed == 1:
        return values[np.newaxis]
    raise Failure(f"{what} has shape {list(values.shape)} for a batch of {fed}: not a row for each sample")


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


def _merged(blocks: Iterable[Array]) -> Iterator[Array]:
    """Join small blocks of one shape: for a small model, numpy's calls cost more than its run."""
    pending: list[Array] = []
    size = 0
    for block in blocks:
        if pending and (size >= _BLOCK_VALUES or block.shape[1:] != pending[0].shape[1:]):
            yield np.concatenate(pending)
            pending, size = [], 0
        pending.append(block)
        size += max(block.size, 64)
    if pending:
        yield np.concatenate(pending)
