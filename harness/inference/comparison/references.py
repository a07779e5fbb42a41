"""The predictions that int8 is held against. Each is computed once, however many tests share it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.errors import Failure, SetupError
from harness.inference.comparison.outputs import Workload
from harness.inference.comparison.predictions import Predictions, predict
from harness.inference.constants import AS_STORED
from harness.inference.models import load_model
from harness.inference.proof import form_of
from harness.inference.sessions import Session, open_session
from harness.inference.simulation import open_simulated
from harness.matrix.keys.comparison import Target
from harness.matrix.keys.runtime import CPU, RuntimeKeys
from harness.store.cache import Cache
from harness.store.locks import try_lock

_SECTION = "predictions"
# Up to here, dequantizing the weights for each batch is quicker than setting up to do it once.
_FEW_BATCHES = 8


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
        del settings["samples"]  # `contents` stands for them
        return [self.contents(), self.reference.target, self.reference.runtime, settings]
