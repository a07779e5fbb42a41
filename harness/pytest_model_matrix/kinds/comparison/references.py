"""The targets that a model is held against. Their predictions are shared through the cache."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import dataset_digest
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.kinds.comparison import ComparisonKeys
from pytest_model_matrix.kinds.comparison.outputs import TargetRunner, Workload
from pytest_model_matrix.kinds.comparison.predictions import Predictions, predict
from pytest_model_matrix.kinds.comparison.replay import Replay
from pytest_model_matrix.kinds.traits import users_sources
from pytest_model_matrix.models.constants import AS_STORED
from pytest_model_matrix.models.keys import CPU, RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_outline, model_digest, runtime_fingerprint
from pytest_model_matrix.models.proof import has_quantized_weights
from pytest_model_matrix.models.sessions import Session, open_file, taking_turns
from pytest_model_matrix.models.simulation import open_optimized_simulation, open_simulated
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.entry import Entry
from pytest_model_matrix.store.files import NEVER
from pytest_model_matrix.store.locks import try_lock
from pytest_model_matrix.tasks import task_digest
from pytest_model_matrix.tasks.task import Records

_SECTION = "predictions"
# Up to here, dequantizing the weights for each batch is quicker than setting up to do it once.
_FEW_BATCHES = 8


@dataclass(frozen=True)
class Reference:
    target: str  # "fp32", "quant" or "reference"
    file: Path
    runtime: RuntimeKeys = AS_STORED

    def open(self, work: Workload, scratch: Path | None = None) -> Session:
        """With `scratch`, it may be tuned for this work: no gate is held against its timing."""
        if self.target == "quant":
            optimized = scratch and open_optimized_simulation(self.file, work.threads, scratch)
            many_runs = work.count > _FEW_BATCHES * work.batch_size
            return optimized or open_simulated(
                self.file, work.threads, many_runs=many_runs, is_timed=not scratch
            )
        if self.target == "fp32" and has_quantized_weights(load_outline(self.file)):
            raise Failure(f"fp32_model is not a float model: {self.file.name} is quantized")
        return open_file(self.file, taking_turns(self.runtime) if scratch else self.runtime, work.threads)

    def runner(
        self, work: Workload, scratch: Path | None = None, replay: Replay | None = None
    ) -> TargetRunner:
        return TargetRunner(self.target, self.open(work, scratch), work, replay)


@dataclass(frozen=True)
class _Shared:
    """A reference's place in the cache."""

    reference: Reference
    keys: ComparisonKeys
    work: Workload
    cache: Cache

    def find(self) -> Predictions | None:
        folder = self.cache.find(self._entry)
        return Predictions.load(folder, cached=True) if folder else None

    def claim(self, locks: ExitStack) -> bool:
        """False if another test is at work on it."""
        lock = try_lock(self._entry.lock_file)
        if lock is not None:
            locks.callback(lock.release)
        return lock is not None

    def store(self, predictions: Predictions) -> Predictions:
        """After `claim`."""
        self.cache.hold_entry(self._entry)
        self._entry.create(lambda folder: self._fill(folder, predictions), self._label, NEVER)
        return predictions.moved_to(self._entry.data)

    def wait(self, compute: Callable[[], Predictions]) -> Predictions:
        """`compute` is for when the other test gave up."""
        own: list[Predictions] = []

        def build(folder: Path) -> None:
            own.append(compute())
            self._fill(folder, own[0])

        return Predictions.load(self.cache.ensure(self._entry, build, self._label), cached=not own)

    @cached_property
    def replay(self) -> Replay:
        return Replay(self.cache, self._key)

    def store_replay(self, predictions: Predictions) -> Predictions:
        self._require_unchanged()
        self.replay.store(self._label)
        return replace(predictions, cached=not self.replay.has_run)

    def _fill(self, folder: Path, predictions: Predictions) -> None:
        self._require_unchanged()
        predictions.move_to(folder)

    def _require_unchanged(self) -> None:
        if self._present_key() != self._key:
            raise SetupError(
                f"{self.reference.file} or {self.work.samples.source} changed while the test ran"
            )

    @property
    def _label(self) -> str:
        return f"{self.reference.target} of {self.reference.file.name} on {self.work.count} samples"

    @cached_property
    def _entry(self) -> Entry:
        return self.cache.computed_entry(_SECTION, self._key)

    @cached_property
    def _key(self) -> object:
        return self._present_key()

    def _present_key(self) -> object:
        cache, work, reference = self.cache, self.work, self.reference
        # Digests stand for these two.
        settings = {name: it for name, it in vars(work).items() if name not in ("task", "views")}
        return [
            [runtime_fingerprint(cache), reference.target, reference.runtime, settings],
            [dataset_digest(self.keys.dataset, cache), model_digest(reference.file, cache)],
            [task_digest(self.keys.task, cache), work.task.is_scored, work.task.settled()],
        ]


def predict_all(
    keys: ComparisonKeys,
    subject: TargetRunner,
    references: Sequence[Reference],
    work: Workload,
    context: Context,
) -> tuple[dict[str, Predictions], dict[str, Records]]:
    """As `predict` gives. A reference that another test is computing is waited for last."""
    spare_cores = context.spare_cores if context.loan_file else None

    def run(runners: Sequence[TargetRunner]) -> tuple[dict[str, Predictions], dict[str, Records]]:
        return predict(runners, work, context.out, subject.target, context.stage, spare_cores)

    def runner_of(reference: Reference) -> TargetRunner:
        replay = replayed[reference.target].replay if reference.target in replayed else None
        # What a timing is gated against does not change with the size of the model.
        return reference.runner(work, None if reference is timed else context.out, replay)

    context.stage("hashing the dataset and the references")
    side_by_side = not set(work.task.whole_metrics).isdisjoint(work.task.gated)
    timed = references[0] if keys.min_speedup is not None else None
    found: dict[str, Predictions] = {}
    claimed: list[_Shared] = []
    awaited, running = [], []
    replayed: dict[str, _Shared] = {}
    with ExitStack() as locks:
        for reference in references:
            shared = _Shared(reference, keys, work, context.cache)
            # No key covers another provider's device and driver.
            if side_by_side or reference is timed or reference.runtime.provider != CPU:
                running.append(reference)
            elif users_sources(keys):
                replayed[reference.target] = shared
                running.append(reference)
            elif (ready := shared.find()) is None and not shared.claim(locks):
                awaited.append(shared)
            elif ready := ready or shared.find():
                found[reference.target] = ready
            elif context.decoded and reference.target != "quant" and not claimed:
                # Other tests have this dataset, and would hold their slots idle while they waited for it.
                found[reference.target] = shared.store(run([runner_of(reference)])[0][reference.target])
                locks.close()
            else:
                claimed.append(shared)
                running.append(reference)
        # Idle threads spin and caches go cold, so a gated timing takes its turn alone.
        if timed and not side_by_side:
            running.remove(timed)
            found |= run([runner_of(timed)])[0]
            found |= run([runner_of(it) for it in running])[0] if running else {}
            running = []
        context.stage("loading the references")
        predictions, wholes = run([*map(runner_of, running), subject])
        found |= predictions
        for shared in claimed:
            found[shared.reference.target] = shared.store(found[shared.reference.target])
    for target, shared in replayed.items():
        found[target] = shared.store_replay(found[target])
    for shared in awaited:
        context.stage("waiting for a reference that another test computes")
        reference = shared.reference
        found[reference.target] = shared.wait(lambda it=reference: run([runner_of(it)])[0][it.target])  # type: ignore[misc]
    return {target: found[target] for target in (*(it.target for it in references), subject.target)}, wholes
