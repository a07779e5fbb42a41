"""One pass over a dataset: a batch is read once and given to each target, whose outputs become records."""

import dataclasses
import functools
import math
import shutil
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, ModelInput, fixed_batch_size, model_inputs
from pytest_model_matrix.datasets.samples import Batch, batches
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison.cores import in_order, most_at_once
from pytest_model_matrix.kinds.comparison.outputs import (
    TargetRunner,
    Workload,
    check_block,
    joined,
    require_no_nan,
)
from pytest_model_matrix.kinds.comparison.stages import Stages
from pytest_model_matrix.tasks.task import Block, Records, Values, as_records

# What is noted of every output, whatever the task.
TRACE = np.dtype([("checksum", "u4"), ("size", "i8"), ("width", "i8"), ("batch", "i8"), ("seconds", "f8")])
_RECORDS_FILE, _KEPT_FILE = "records.bin", "kept.bin"

# A stretch of batches is read, and then each target runs all of it while its weights are in the CPU's cache.
_MOST_BATCHES = 64
_MOST_OUTPUT_VALUES = 1 << 16
_MOST_INPUT_VALUES = 1 << 21
_LONG_RUN_SECONDS = 0.002  # below this the time is Python's, and threads would only wait for each other

_Stretch = Sequence[Sequence[Batch]]  # each item has a batch from each view
_Outcome = tuple[dict[str, "_Part"], dict[str, list[Values]]]  # by target, and the whole pairs by reference


@dataclass(frozen=True)
class Predictions:
    """What a target gave, sample by sample."""

    trace: Array
    records: Records
    kept_file: Path  # absent if the task keeps nothing
    cached: bool = False

    @classmethod
    def load(cls, folder: Path, *, cached: bool) -> "Predictions":
        trace, *named = _read_arrays(folder / _RECORDS_FILE)
        records = {str(name): column for name, column in zip(named[::2], named[1::2], strict=True)}
        return cls(trace.view(TRACE), records, folder / _KEPT_FILE, cached)

    def move_to(self, folder: Path) -> None:
        named = (np.asarray(it) for pair in self.records.items() for it in pair)
        _append_arrays(folder / _RECORDS_FILE, [self.trace.view(np.uint8), *named])
        if self.kept_file.exists():
            shutil.move(self.kept_file, folder / _KEPT_FILE)

    def moved_to(self, folder: Path) -> "Predictions":
        return dataclasses.replace(self, kept_file=folder / _KEPT_FILE)

    def kept(self) -> Iterator[Array]:
        return _read_arrays(self.kept_file)

    @property
    def is_constant(self) -> bool:
        return bool((self.trace["checksum"] == self.trace["checksum"][0]).all())

    def samples_per_second(self, skip_batches: int) -> float | None:
        timed = self.trace["seconds"][self.trace["batch"] >= skip_batches]
        return float(len(timed) / timed.sum()) if timed.any() else None


@dataclass(frozen=True)
class _Part:
    """What one target gave for one stretch."""

    trace: Array
    records: Records
    kept: list[Array]
    values: int  # in all of its outputs


class _Recorder:
    """Gathers one target's records."""

    def __init__(self, runner: TargetRunner, work: Workload, scratch: Path) -> None:
        self.runner = runner
        self.inputs = tuple(model_inputs(runner.session))
        self._work = work
        self._kept_file = scratch / f"{runner.target}.{_KEPT_FILE}"
        self._traces: list[Array] = []
        self._varies = False  # checksums only tell whether the output is constant
        self.quickest_run = 0.0  # seconds for a batch, once one has run
        self._records: list[Records] = []

    def run(self, stretch: _Stretch) -> tuple[_Part, list[Block]]:
        """It changes nothing, so stretches may overlap."""
        task, blocks, first = self._work.task, [], stretch[0][0].indices[0]
        trace = np.zeros(stretch[-1][0].indices[-1] + 1 - first, TRACE)

        def trace_of(block: Block) -> Array:
            return trace[block.indices[0] - first : block.indices[-1] + 1 - first]

        for number, sides in enumerate(stretch):
            (block, *others), seconds = zip(*map(self.runner.run, sides), strict=True)
            own = trace_of(block)
            own["batch"], own["seconds"] = number, sum(seconds) / len(own)
            blocks.append(dataclasses.replace(block, other_sides=others) if others else block)
        blocks = list(joined(blocks)) if task.joins_batches else blocks
        for block in blocks:
            check_block(block, self._work.samples)
            own, rows = trace_of(block), list(block.rows())
            own["checksum"] = 0 if self._varies else list(map(_checksum, rows))
            own["size"] = [row.size for row in rows]
            own["width"] = [next((size for size in reversed(row.shape) if size != 1), 1) for row in rows]
        records = _stacked([task.record(block) for block in blocks])
        kept = [kept for block in blocks for kept in task.kept(block)]
        values = sum(it.size for block in blocks for it in block.outputs.values())
        return _Part(trace, records, kept, values), blocks

    def add(self, part: _Part) -> None:
        """In the order of the samples."""
        if self._traces:
            part.trace["batch"] += self._traces[-1]["batch"][-1] + 1
        seconds = np.bincount(part.trace["batch"] - part.trace["batch"][0], part.trace["seconds"]).min()
        self.quickest_run = min(self.quickest_run or math.inf, seconds)
        self._traces.append(part.trace)
        self._varies |= bool((part.trace["checksum"] != self._traces[0]["checksum"][0]).any())
        self._records.append(part.records)
        _append_arrays(self._kept_file, part.kept)

    def predictions(self) -> Predictions:
        return Predictions(np.concatenate(self._traces), _stacked(self._records), self._kept_file)


def predict(
    runners: Sequence[TargetRunner],
    work: Workload,
    scratch: Path,
    subject: str,
    stage: Callable[[str], None],
    spare_cores: Callable[[], int] | None,
) -> tuple[dict[str, Predictions], dict[str, Records]]:
    """Each target's predictions and, for each reference that ran beside the subject, its whole pairs."""
    recorders = {it.target: _Recorder(it, work, scratch) for it in runners}
    paired = [it for it in recorders if it != subject and subject in recorders and work.task.whole_metrics]
    wholes: dict[str, list[Values]] = {target: [] for target in paired}
    given = dict.fromkeys(recorders, 1.0)  # output values for each sample, in the latest stretch
    # Whole outputs are large. While half of the cores hold a pair of them, the rest run the references.
    holding_pairs = threading.Semaphore(math.ceil(most_at_once() / 2))
    stages = Stages(stage, list(recorders), work.count)

    def run(stretches: dict[str, _Stretch]) -> _Outcome:
        parts, blocks = {}, {}
        with ExitStack() as turn:
            for target, stretch in stretches.items():
                if paired and target == subject:
                    turn.enter_context(holding_pairs)
                with stages.running(target, done=stretch[0][0].indices[0]):
                    parts[target], blocks[target] = recorders[target].run(stretch)
            pairs = {it: list(_whole_pairs(blocks[it], blocks[subject], work)) for it in paired}
            blocks.clear()
        return parts, pairs

    def jobs() -> Iterator[Callable[[], _Outcome]]:
        # A model may fix its batch size, and every stretch must end where each target's batch does.
        sampled = (work.samples.sampled_inputs(it.inputs) for it in recorders.values())
        step = math.lcm(*(fixed_batch_size(inputs) or work.batch_size for inputs in sampled))
        groups = [list(recorders)] if paired else [[target] for target in recorders]
        start, steps = 0, 1
        while start < work.count:
            indices = range(start, min(start + steps * step, work.count))
            read: dict[tuple[ModelInput, ...], _Stretch] = {}
            for group in groups:
                for target in group:
                    if (inputs := recorders[target].inputs) not in read:
                        with stages.running(target, done=start):
                            read[inputs] = _read(work, indices, inputs)
                yield functools.partial(run, {target: read[recorders[target].inputs] for target in group})
            fed = max(
                sum(it.size for sides in each for it in sides[0].feed.values()) for each in read.values()
            )
            room = min(
                _MOST_INPUT_VALUES / max(fed, 1),
                _MOST_OUTPUT_VALUES / (max(given.values()) * len(indices)),
                1 if stages.is_slow else math.inf,
            )
            start, steps = indices.stop, max(1, min(int(steps * room), 4 * steps, _MOST_BATCHES))

    def is_worthwhile() -> bool:
        return max(it.quickest_run for it in recorders.values()) >= _LONG_RUN_SECONDS

    for parts, pairs in in_order(jobs(), spare_cores, is_worthwhile):
        for target, part in parts.items():
            recorders[target].add(part)
            given[target] = part.values / len(part.trace)
        for target, found in pairs.items():
            wholes[target] += found
    predictions = {target: recorder.predictions() for target, recorder in recorders.items()}
    return predictions, {target: as_records(found) for target, found in wholes.items()}


def remove_kept(scratch: Path) -> None:
    for file in scratch.glob(f"*.{_KEPT_FILE}"):
        file.unlink()


def kept_pairs(reference: Predictions, model: Predictions, work: Workload) -> Records:
    kept = as_records(map(work.task.pair, reference.kept(), model.kept()))
    return kept | work.task.pairs(reference.records, model.records)


def require_same_shapes(targets: dict[str, Predictions], subject: str, work: Workload) -> None:
    ours = targets[subject].trace
    for target, predictions in targets.items():
        theirs = predictions.trace
        if (differs := (theirs["size"] != ours["size"]) | (theirs["width"] != ours["width"])).any():
            index = int(differs.argmax())
            shapes = [_shape(it["size"][index], it["width"][index]) for it in (theirs, ours)]
            raise _shapes_differ(work, index, f"{shapes[0]} from {target}, {shapes[1]} from {subject}")


def _shapes_differ(work: Workload, index: int, how: str) -> Failure:
    return Failure(
        f"the output {work.outputs[0]!r} differs in shape for {work.samples.describe(index)}: {how}"
    )


def _shape(size: int, width: int) -> str:
    return f"{width} values" if size == width else f"{size // width} rows of {width} values"


def _read(work: Workload, indices: range, inputs: Sequence[ModelInput]) -> _Stretch:
    stretch = list(
        zip(*(batches(view, indices, inputs, work.batch_size) for view in work.views), strict=True)
    )
    for sides in () if work.allows_nan_inputs else stretch:
        for batch in sides:
            require_no_nan(batch, work.samples)
    return stretch


def _whole_pairs(reference: list[Block], model: list[Block], work: Workload) -> Iterator[Values]:
    rows = ((row for block in blocks for row in block.rows()) for blocks in (reference, model))
    for index, (theirs, ours) in enumerate(zip(*rows, strict=True), start=model[0].indices[0]):
        if theirs.shape != ours.shape:
            how = (
                f"{list(theirs.shape)} from {reference[0].target}, {list(ours.shape)} from {model[0].target}"
            )
            raise _shapes_differ(work, index, how)
        yield work.task.pair_whole(theirs, ours)


def _checksum(row: Array) -> int:
    values, checksum = row.reshape(-1), 0
    for start in range(0, len(values), _MOST_OUTPUT_VALUES):
        # Adding 0 turns -0.0 into 0.0.
        checksum = zlib.crc32((values[start : start + _MOST_OUTPUT_VALUES] + 0).data, checksum)
    return checksum


def _stacked(parts: Sequence[Records]) -> Records:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _append_arrays(path: Path, arrays: Iterable[Array]) -> None:
    """A line of type and shape, then the bytes. Parsing .npy headers would cost more than a small model."""
    with ExitStack() as stack:
        file = None
        for array in arrays:
            if array.dtype.hasobject:
                raise SetupError("a task's records and what it keeps must be numbers, text or arrays of them")
            file = file or stack.enter_context(path.open("ab"))
            file.write(" ".join(map(str, [array.dtype.str, *array.shape])).encode() + b"\n")
            file.write(array.tobytes())


def _read_arrays(path: Path) -> Iterator[Array]:
    if path.exists():
        with path.open("rb") as file:
            while header := file.readline().split():
                dtype, shape = np.dtype(header[0].decode()), [int(size) for size in header[1:]]
                yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
