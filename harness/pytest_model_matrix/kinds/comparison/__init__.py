"""`quant`, `quant2` and `nlp`: a model on integer kernels against float references. `compare`: any two."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pytest_model_matrix.datasets import Dataset
from pytest_model_matrix.keys import Duration, Fraction, KeyProblem, ModelPath, doc
from pytest_model_matrix.measures import Limit, Metric
from pytest_model_matrix.models.keys import Int8Keys, RuntimeKeys
from pytest_model_matrix.tasks import DEFAULT_TASK, AnyTask
from pytest_model_matrix.tasks import classification as old
from pytest_model_matrix.tasks.keys import Gate, check_limits, limits_of

# A struct has one base, so the keys that both sorts of comparison take are shared as types.
_Dataset = Annotated[Dataset, doc("The samples, with or without labels.")]
_Task = Annotated[AnyTask, doc("What the outputs mean: a name, {name: ..., settings} or file.py:Name.")]
_Gates = Annotated[dict[str, Gate], doc("Limits on the task's metrics, such as {f1: {max_loss: 1%}}.")]
_SkipBatchNum = Annotated[int, doc("Leave the first batches out of the timing only.", ge=0)]
_MinSpeedup = Annotated[float | None, doc("How many times as fast as the first reference it must be.")]
_Output = Annotated[str | None, doc("The output to compare, where the model has several.")]


class QuantKeys(Int8Keys, frozen=True, kw_only=True):
    dataset: _Dataset
    task: _Task = DEFAULT_TASK
    gates: _Gates = {}
    skip_batch_num: _SkipBatchNum = 0
    acc_diff_threshold: old.AccDiffThreshold = None
    min_accuracy: old.MinAccuracy = None
    expect_accuracy: Annotated[
        Fraction | dict[Literal["fp32", "quant", "int8"], Fraction] | None, old.EXPECT_ACCURACY
    ] = None
    accuracy_tolerance: old.AccuracyTolerance = 0.0
    min_agreement: old.MinAgreement = None
    min_cosine: old.MinCosine = None
    min_speedup: _MinSpeedup = None
    output: _Output = None
    verify_int8: Annotated[
        bool, doc("Prove that integer kernels run. Say false for a provider that compiles the graph.")
    ] = True
    diagnosis_timeout: Annotated[
        Duration, doc("For finding out why it failed, within what is left of 'timeout'; 0 is no diagnosis.")
    ] = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self)
        if self.min_int8_share and not self.verify_int8:
            raise KeyProblem("min_int8_share", "'min_int8_share' cannot fail while 'verify_int8' is false")


class Quant2Keys(QuantKeys, frozen=True, kw_only=True):
    fp32_model: Annotated[ModelPath, doc("The float model.")]
    fp32_diff_threshold: old.Fp32DiffThreshold = None


class CompareKeys(RuntimeKeys, frozen=True, kw_only=True):
    model: Annotated[ModelPath, doc("The model under test. The test's provider and settings are for it.")]
    reference: Annotated[ModelPath, doc("The model that it is held against.")]
    reference_runtime: Annotated[
        RuntimeKeys, doc("The reference's provider, level and options. Default: the CPU, optimized.")
    ] = RuntimeKeys()
    dataset: _Dataset
    task: _Task = DEFAULT_TASK
    gates: _Gates = {}
    batch_size: Annotated[int, doc("Samples in a batch.", ge=1)] = 1
    batch_num: Annotated[int, doc("Use the first batch_size * batch_num samples; 0 is all.", ge=0)] = 0
    skip_batch_num: _SkipBatchNum = 0
    acc_diff_threshold: old.AccDiffThreshold = None
    min_accuracy: old.MinAccuracy = None
    expect_accuracy: Annotated[
        Fraction | dict[Literal["reference", "model"], Fraction] | None, old.EXPECT_ACCURACY
    ] = None
    accuracy_tolerance: old.AccuracyTolerance = 0.0
    min_agreement: old.MinAgreement = None
    min_cosine: old.MinCosine = None
    min_speedup: _MinSpeedup = None
    output: _Output = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check(self)

    def sample_count(self, available: int) -> int:
        return min(available, self.batch_size * self.batch_num or available)


ComparisonKeys = QuantKeys | CompareKeys


def written_limits(keys: ComparisonKeys, metrics: Sequence[Metric]) -> list[Limit]:
    """The gates that the test spells out. Raises KeyProblem."""
    limits = [*old.old_limits(keys), *limits_of(keys.gates)]
    check_limits(limits, metrics, keys.task.title)
    return limits


def _check(keys: ComparisonKeys) -> None:
    if keys.min_speedup is not None and not keys.min_speedup > 0:
        raise KeyProblem("min_speedup", "'min_speedup' is a ratio above 0, such as 1.5")
    # A user's task is code, which only the test's own process loads; and names are filled in by then.
    if keys.task.metrics and not any("$" in str(gate.amounts) for gate in keys.gates.values()):
        written_limits(keys, keys.task.metrics)
