"""What a target predicted, sample by sample. A reference's predictions are shared through the cache."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison import Target
from pytest_model_matrix.kinds.comparison.outputs import Workload, output_blocks, require_finite
from pytest_model_matrix.models.constants import AS_STORED, open_simulated
from pytest_model_matrix.models.keys import CPU, RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proof import form_of
from pytest_model_matrix.models.sessions import Session, open_session
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.locks import try_lock

RECORD = np.dtype(
    [
        ("predicted", "i8"),  # a class or, for a class at every token, a checksum of them all
        ("rank", "i4"),  # of the label among the scores, from 0
        ("tied", "?"),  # the best score is shared
        ("repeats", "?"),  # the output equals the first sample's
        ("size", "i8"),  # the number of values in the output,
        ("axes", "i1"),  # its axes longer than 1,
        ("width", "i8"),  # and the length of the last
        ("is_float", "?"),
        ("batch", "i8"),
        ("seconds", "f8"),  # this sample's share of its batch's time
    ]
)
_RECORDS_FILE = "records.bin"
_SECTION = "predictions"
# Up to here, dequantizing the weights for each batch is quicker than setting up to do it once.
_FEW_BATCHES = 8


@dataclass(frozen=True)
class Predictions:
    records: Array
    kept: Path  # the outputs, if the workload keeps them
    cached: bool = False

    @classmethod
    def load(cls, folder: Path, target: str, *, cached: bool) -> "Predictions":
        return cls(np.fromfile(folder / _RECORDS_FILE, RECORD), values_file(folder, target), cached)

    def save(self) -> None:
        self.records.tofile(self.kept.with_name(_RECORDS_FILE))

    @property
    def classes(self) -> Array:
        return self.records["predicted"]

    def values(self) -> Iterator[Array]:
        """Each sample's output in turn, flat and without padding."""
        with self.kept.open("rb") as file:
            for size in self.records["size"]:
                yield np.frombuffer(file.read(4 * size), np.float32).astype(np.float64)

    def samples_per_second(self, skip_batches: int) -> float | None:
        timed = self.records["seconds"][self.records["batch"] >= skip_batches]
        return float(len(timed) / timed.sum()) if timed.any() else None


def predict(session: Session, work: Workload, target: str, folder: Path) -> Predictions:
    """Run the whole workload. `folder` receives the outputs, if the workload keeps them."""
    records = np.zeros(work.count, RECORD)
    what = f"the output {work.output!r} of {target}"
    kept = values_file(folder, target)
    first_output = None
    start = 0
    with ExitStack() as stack:
        file = stack.enter_context(kept.open("wb")) if work.keeps_values else None
        for block in output_blocks(session, work, target, records):
            if block.size == 0:
                raise Failure(f"{what} is empty for {work.samples.describe(start)}")
            require_finite(block, start, work.samples, what)
            block = block.reshape(len(block), *(size for size in block.shape[1:] if size != 1))
            own = records[start : start + len(block)]
            _describe(block, own)
            if work.labels is not None:
                _check_class_scores(block, work, what)
                own["rank"] = _label_ranks(block, work.labels[start : start + len(block)])
            first_output = block[0].copy() if first_output is None else first_output
            if block.shape[1:] == first_output.shape:
                own["repeats"] = (block == first_output).reshape(len(block), -1).all(axis=1)
            if file is not None:
                file.write(np.ascontiguousarray(block, np.float32).data)
            start += len(block)
    return Predictions(records, kept)


def values_file(folder: Path, target: str) -> Path:
    return folder / f"{target}.f32"


def _describe(block: Array, records: Array) -> None:
    records["size"] = block[0].size
    records["axes"] = block.ndim - 1
    records["width"] = block.shape[-1] if block.ndim > 1 else 1
    records["is_float"] = block.dtype.kind == "f"
    if block.ndim == 1 and block.dtype.kind != "f":  # the model took the argmax itself
        records["predicted"] = block
    elif block.ndim == 2:
        records["predicted"] = block.argmax(axis=1)
        records["tied"] = (block == block.max(axis=1, keepdims=True)).sum(axis=1) > 1
    elif block.ndim == 3:
        records["predicted"] = [zlib.crc32(tokens.tobytes()) for tokens in block.argmax(axis=2)]


def _check_class_scores(block: Array, work: Workload, what: str) -> None:
    if block.ndim == 1 and block.dtype.kind == "f":
        raise Failure(f"{what} is one number for each sample, but top-1 needs a score for each class")
    if block.ndim > 2:
        raise Failure(
            f"{what} has shape {list(block.shape[1:])} for each sample, but top-1 needs one score for each "
            "class; choose another with 'output', or give min_cosine and no gate on accuracy"
        )
    labels = work.labels
    if block.ndim == 2 and labels is not None and work.highest_label >= block.shape[1]:
        index = int(np.argmax(labels >= block.shape[1]))
        raise Failure(
            f"labels go beyond the model's classes: {work.samples.describe(index)} has the label "
            f"{labels[index]}, but {what} has {block.shape[1]} classes (0 to {block.shape[1] - 1})"
        )


def _label_ranks(block: Array, labels: Array) -> Array | int:
    """How many classes come before each label. In a tie the lower class does, as in argmax."""
    if block.ndim == 1:
        return 0
    labels = labels[:, np.newaxis]
    own = np.take_along_axis(block, labels, axis=1)
    is_before = (block > own) | ((block == own) & (np.arange(block.shape[1]) < labels))
    ranks: Array = is_before.sum(axis=1)
    return ranks


@dataclass(frozen=True)
class Reference:
    target: Target  # "fp32" or "quant"
    file: Path
    runtime: RuntimeKeys = AS_STORED

    def open(self, work: Workload) -> Session:
        if self.target == "quant":
            return open_simulated(
                self.file, work.threads, many_runs=work.count > _FEW_BATCHES * work.batch_size
            )
        form = form_of(load_model(self.file, weights=False))
        if form.integer or (form.qdq and form.quantized_weights):
            raise Failure(f"fp32_model is not a float model: {self.file.name} is quantized")
        return open_session(self.file, self.runtime, threads=work.threads)

    @property
    def is_cacheable(self) -> bool:
        """No key covers another provider's device and driver."""
        return self.runtime.provider == CPU


@dataclass(frozen=True)
class CachedReference:
    reference: Reference
    work: Workload
    cache: Cache
    contents: Callable[[], object]  # gives the digests of the model, the dataset and the runtime

    def is_being_computed(self) -> bool:
        """Whether another test is at work on it, so that asking for it now would mean waiting."""
        entry = self.cache.computed_entry(_SECTION, self._key)
        if entry.folder.exists() or not entry.lock_file.exists():
            return False
        lock = try_lock(entry.lock_file)
        if lock is not None:
            lock.release()
        return lock is None

    def predictions(self) -> Predictions:
        reference, work = self.reference, self.work
        computed_here = False

        def build(folder: Path) -> None:
            nonlocal computed_here
            predict(reference.open(work), work, reference.target, folder).save()
            if self._present_key() != self._key:
                raise SetupError(f"{reference.file} or {work.samples.source} changed while the test ran")
            computed_here = True

        label = f"{reference.target} of {reference.file.name} on {work.count} samples"
        folder = self.cache.computed(_SECTION, self._key, build, label)
        return Predictions.load(folder, reference.target, cached=not computed_here)

    @cached_property
    def _key(self) -> object:
        return self._present_key()

    def _present_key(self) -> object:
        settings = {name: getattr(self.work, name) for name in self.work.__dataclass_fields__}
        del settings["samples"]  # their digest is in `contents`
        return [self.contents(), self.reference.target, self.reference.runtime, settings]
