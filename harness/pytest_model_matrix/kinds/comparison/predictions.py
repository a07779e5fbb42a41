"""One pass over a dataset: a batch is read once and given to each target, whose outputs become records."""

import dataclasses
import math
import shutil
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, ModelInput, fixed_batch_size, model_inputs
from pytest_model_matrix.datasets.samples import Batch, batches
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison.outputs import Runner, Workload, check_block, joined, require_no_nan
from pytest_model_matrix.tasks.task import Block, Records, Values, as_records

# What is noted of every output, whatever the task.
TRACE = np.dtype([("checksum", "u4"), ("size", "i8"), ("width", "i8"), ("batch", "i8"), ("seconds", "f8")])
_TRACE_FILE, _RECORDS_FILE, _KEPT_FILE = "trace.bin", "records.bin", "kept.bin"

# A stretch of batches is read, and then each target runs all of it while its weights are in the CPU's cache.
_MOST_BATCHES = 64
_MOST_OUTPUT_VALUES = 1 << 16
_MOST_INPUT_VALUES = 1 << 21
_STAGE_SECONDS = 1.0
_LOG_SECONDS = 15.0


@dataclass(frozen=True)
class Predictions:
    """What a target gave, sample by sample."""

    trace: Array
    records: Records
    folder: Path  # holds what the task kept
    cached: bool = False

    @classmethod
    def load(cls, folder: Path, *, cached: bool) -> "Predictions":
        records = {str(name): column for name, column in _in_twos(_read_arrays(folder / _RECORDS_FILE))}
        return cls(np.fromfile(folder / _TRACE_FILE, TRACE), records, folder, cached)

    def move_to(self, folder: Path) -> None:
        self.trace.tofile(folder / _TRACE_FILE)
        _append_arrays(
            folder / _RECORDS_FILE, (it for pair in self.records.items() for it in map(np.asarray, pair))
        )
        if (self.folder / _KEPT_FILE).exists():
            shutil.move(self.folder / _KEPT_FILE, folder)

    def kept(self) -> Iterator[Array]:
        return _read_arrays(self.folder / _KEPT_FILE)

    @property
    def is_constant(self) -> bool:
        return bool((self.trace["checksum"] == self.trace["checksum"][0]).all())

    def samples_per_second(self, skip_batches: int) -> float | None:
        timed = self.trace["seconds"][self.trace["batch"] >= skip_batches]
        return float(len(timed) / timed.sum()) if timed.any() else None


class _Recorder:
    """Gathers one target's records."""

    def __init__(self, runner: Runner, work: Workload, folder: Path) -> None:
        self.runner = runner
        self.inputs = tuple(model_inputs(runner.session))
        self._work = work
        self._folder = folder
        self._trace = np.zeros(work.count, TRACE)
        self._parts: list[Records] = []
        self._batches = 0
        folder.mkdir(parents=True, exist_ok=True)

    def run(self, stretch: Sequence[Sequence[Batch]]) -> list[Block]:
        """Each item of the stretch has a batch from each view."""
        task, blocks = self._work.task, []
        for sides in stretch:
            (block, *others), seconds = zip(*map(self.runner.run, sides), strict=True)
            own = self._trace[block.indices[0] : block.indices[-1] + 1]
            own["batch"], own["seconds"] = self._batches, sum(seconds) / len(own)
            self._batches += 1
            blocks.append(dataclasses.replace(block, other_sides=others) if others else block)
        blocks = list(joined(blocks)) if task.joins_batches else blocks
        for block in blocks:
            check_block(block, self._work.samples)
            own = self._trace[block.indices[0] : block.indices[-1] + 1]
            rows = list(block.rows())
            # Adding 0 turns -0.0 into 0.0.
            own["checksum"] = [zlib.crc32(np.ascontiguousarray(row + 0).data) for row in rows]
            own["size"] = [row.size for row in rows]
            own["width"] = [next((size for size in reversed(row.shape) if size != 1), 1) for row in rows]
        self._parts.append(_stacked([task.record(block) for block in blocks]))
        _append_arrays(self._folder / _KEPT_FILE, (kept for block in blocks for kept in task.kept(block)))
        return blocks

    def predictions(self) -> Predictions:
        return Predictions(self._trace, _stacked(self._parts), self._folder)


def predict(
    runners: Sequence[Runner], work: Workload, scratch: Path, stage: Callable[[str], None], subject: str
) -> tuple[dict[str, Predictions], dict[str, Records]]:
    """Each target's predictions and, for each reference that ran beside the subject, its whole pairs."""
    recorders = {it.target: _Recorder(it, work, scratch / it.target) for it in runners}
    pairs_whole = bool(work.task.whole_metrics) and subject in recorders
    wholes: dict[str, list[Values]] = {
        target: [] for target in recorders if pairs_whole and target != subject
    }
    # A model may fix its batch size, and every stretch must end where each target's batch does.
    step = math.lcm(*(fixed_batch_size(it.inputs) or work.batch_size for it in recorders.values()))
    progress = _Progress(stage, list(recorders), work.count)
    start, steps = 0, 1
    while start < work.count:
        indices = range(start, min(start + steps * step, work.count))
        read: dict[tuple[ModelInput, ...], list[tuple[Batch, ...]]] = {}
        blocks = {}
        for target, recorder in recorders.items():
            progress.show(target, start)
            if recorder.inputs not in read:
                read[recorder.inputs] = _read(work, indices, recorder.inputs)
            blocks[target] = recorder.run(read[recorder.inputs])
        for target, found in wholes.items():
            found += _whole_pairs(blocks[target], blocks[subject], work)
        fed = max(sum(it.size for sides in each for it in sides[0].feed.values()) for each in read.values())
        given = max(
            sum(it.size for block in each for it in block.outputs.values()) for each in blocks.values()
        )
        room = min(
            _MOST_INPUT_VALUES / max(fed, 1), _MOST_OUTPUT_VALUES / given, 1 if progress.is_slow else math.inf
        )
        start, steps = indices.stop, max(1, min(int(steps * room), 4 * steps, _MOST_BATCHES))
    predictions = {target: recorder.predictions() for target, recorder in recorders.items()}
    return predictions, {target: as_records(found) for target, found in wholes.items()}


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


def _read(work: Workload, indices: range, inputs: Sequence[ModelInput]) -> list[tuple[Batch, ...]]:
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


class _Progress:
    """Keeps the stage, which a timeout or a crash names, and a long test's log up to date."""

    def __init__(self, stage: Callable[[str], None], targets: Sequence[str], count: int) -> None:
        self._stage = stage
        self._targets = " and ".join(targets)
        self._count = count
        self._started = self._staged = self._logged = self._asked = time.monotonic()
        self._done = 0
        self.is_slow = False

    def show(self, target: str, done: int) -> None:
        now = time.monotonic()
        self.is_slow, self._asked = now - self._asked > _STAGE_SECONDS, now
        if not done:
            self._stage(f"running {target}")
        elif not self._done or now - self._staged > _STAGE_SECONDS:
            self._staged, self._done = now, done
            text = f"running {self._targets}: {done:,} of {self._count:,} samples"
            self._stage(text)
            if now - self._logged > _LOG_SECONDS:
                self._logged = now
                print(
                    f"{text}, about {(now - self._started) * (self._count / done - 1):.0f} s left", flush=True
                )


def _stacked(parts: Sequence[Records]) -> Records:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _in_twos(items: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(items, items, strict=True)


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
