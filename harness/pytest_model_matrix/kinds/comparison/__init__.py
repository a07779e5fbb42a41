"""`quant`, `quant2` and `nlp`: a model on integer kernels against its float references."""

from typing import Annotated, Literal

from pytest_model_matrix.datasets import Dataset
from pytest_model_matrix.keys import Fraction, KeyProblem, ModelPath, doc
from pytest_model_matrix.models.keys import Int8Keys

Target = Literal["fp32", "quant", "int8"]

DEFAULT_THRESHOLD = 0.01
DEFAULT_MIN_ACCURACY = 0.5


class QuantKeys(Int8Keys, frozen=True, kw_only=True):
    dataset: Annotated[Dataset, doc("The samples, with or without labels.")]
    skip_batch_num: Annotated[int, doc("Leave the first batches out of the timing only.", ge=0)] = 0
    acc_diff_threshold: Annotated[
        Fraction, doc("The top-1 that int8 may lose, as an absolute fraction: 0.01 is one point.")
    ] = DEFAULT_THRESHOLD
    min_accuracy: Annotated[Fraction, doc("Every target's top-1 must be above this.")] = DEFAULT_MIN_ACCURACY
    expect_accuracy: Annotated[
        Fraction | dict[Target, Fraction] | None,
        doc("The known top-1 of the float model, to the nearest sample; or one for each target named."),
    ] = None
    accuracy_tolerance: Annotated[Fraction, doc("How much further from expect_accuracy top-1 may lie.")] = 0.0
    min_agreement: Annotated[
        Fraction | None, doc("The share of samples on which int8 must predict as each reference does.")
    ] = None
    min_cosine: Annotated[
        Fraction | None, doc("The least cosine between a sample's outputs in int8 and in each reference.")
    ] = None
    min_speedup: Annotated[
        float | None, doc("How many times as fast as fp32 (else the simulated model) int8 must be.")
    ] = None
    output: Annotated[str | None, doc("The output to compare, where the model has several.")] = None
    verify_int8: Annotated[
        bool, doc("Prove that integer kernels run. Say false for a provider that compiles the graph.")
    ] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.expect_accuracy == {}:
            raise KeyProblem("expect_accuracy", "'expect_accuracy' names no target, so it checks nothing")
        if self.min_speedup is not None and not self.min_speedup > 0:
            raise KeyProblem("min_speedup", "'min_speedup' is a ratio above 0, such as 1.5")

    @property
    def sets_accuracy_gates(self) -> bool:
        """Whether the test has thresholds on top-1 of its own, beyond the defaults."""
        return self.acc_diff_threshold != DEFAULT_THRESHOLD or self.min_accuracy != DEFAULT_MIN_ACCURACY


class Quant2Keys(QuantKeys, frozen=True, kw_only=True):
    fp32_model: Annotated[ModelPath, doc("The float model.")]
    fp32_diff_threshold: Annotated[
        Fraction | None, doc("The top-1 that int8 may lose against fp32. Default: acc_diff_threshold.")
    ] = None

    @property
    def sets_accuracy_gates(self) -> bool:
        return super().sets_accuracy_gates or self.fp32_diff_threshold is not None
