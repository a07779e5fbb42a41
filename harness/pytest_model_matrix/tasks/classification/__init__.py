"""`classification`: a class for each sample. Keys such as `min_accuracy` gate its metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Protocol

from pytest_model_matrix.keys import Fraction, KeyProblem, doc
from pytest_model_matrix.measures import Limit, Metric, Rule
from pytest_model_matrix.tasks.keys import TaskKeys

DEFAULT_THRESHOLD = 0.01
DEFAULT_MIN_ACCURACY = 0.5

AccDiffThreshold = Annotated[
    Fraction | None, doc("The top-1 that may be lost, absolute: 0.01 or 1% is one point, the default.")
]
Fp32DiffThreshold = Annotated[
    Fraction | None, doc("The top-1 that int8 may lose against fp32. Default: acc_diff_threshold.")
]
MinAccuracy = Annotated[Fraction | None, doc("Every target's top-1 must be above this. Default: 0.5.")]
EXPECT_ACCURACY = doc(
    "The known top-1 of the first reference, to the nearest sample; or of each target named."
)
AccuracyTolerance = Annotated[Fraction, doc("How much further from expect_accuracy top-1 may lie.")]
MinAgreement = Annotated[
    Fraction | None, doc("The share of samples on which the model must predict as each reference does.")
]
MinCosine = Annotated[
    Fraction | None, doc("The least cosine between a sample's outputs in the model and in each reference.")
]


class Classification(TaskKeys, frozen=True, kw_only=True, tag="classification"):
    metrics = (
        Metric("top1", "higher", "%", 0, 1, counted=True, title="top-1"),
        Metric("top5", "higher", "%", 0, 1, title="top-5"),
        Metric("f1", "higher", "%", 0, 1, title="F1"),
        Metric("agreement", "higher", "%", 0, 1, of_pair=True, counted=True),
        Metric("cosine", "higher", "", -1, 1, of_pair=True),
    )

    threshold: Annotated[
        float | None,
        doc("A single score above this is class 1. Default: 0.5 for probabilities, 0 for logits."),
    ] = None

    def default_limits(self, metrics: Sequence[Metric], written: Sequence[Limit]) -> list[Limit]:
        own = [limit for limit in written if limit.metric == "top1"]
        losses = {limit.target for limit in own if limit.rule == "max_loss"}
        limits = []
        if "" not in losses:
            target = "quant" if losses else ""
            limits.append(_top1("max_loss", DEFAULT_THRESHOLD, "acc_diff_threshold", target, is_default=True))
        if not any(limit.rule in ("min", "above") for limit in own):
            limits.append(_top1("above", DEFAULT_MIN_ACCURACY, "min_accuracy", is_default=True))
        return limits


class OldGateKeys(Protocol):
    @property
    def acc_diff_threshold(self) -> float | None: ...
    @property
    def min_accuracy(self) -> float | None: ...
    @property
    def expect_accuracy(self) -> float | Mapping[Any, float] | None: ...
    @property
    def accuracy_tolerance(self) -> float: ...
    @property
    def min_agreement(self) -> float | None: ...
    @property
    def min_cosine(self) -> float | None: ...


def old_limits(keys: OldGateKeys) -> Iterator[Limit]:
    """The gates that have a key of their own."""
    against_fp32 = getattr(keys, "fp32_diff_threshold", None)
    if against_fp32 is not None:
        yield _top1("max_loss", against_fp32, "fp32_diff_threshold", "fp32")
    if keys.acc_diff_threshold is not None:
        yield _top1(
            "max_loss", keys.acc_diff_threshold, "acc_diff_threshold", "" if against_fp32 is None else "quant"
        )
    if keys.min_accuracy is not None:
        yield _top1("above", keys.min_accuracy, "min_accuracy")
    if (expected := keys.expect_accuracy) == {}:
        raise KeyProblem("expect_accuracy", "'expect_accuracy' names no target, so it checks nothing")
    if expected is not None:
        for target, value in expected.items() if isinstance(expected, Mapping) else [("", expected)]:
            yield _top1("expect", value, "expect_accuracy", target, tolerance=keys.accuracy_tolerance)
    if keys.min_agreement is not None:
        yield Limit(metric="agreement", rule="min", value=keys.min_agreement, key="min_agreement")
    if keys.min_cosine is not None:
        yield Limit(metric="cosine", rule="min", value=keys.min_cosine, key="min_cosine")


def _top1(rule: Rule, value: float, key: str, target: str = "", **more: Any) -> Limit:
    return Limit(metric="top1", rule=rule, value=value, key=key, target=target, **more)
