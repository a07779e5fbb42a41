"""What a comparison measured, as the JSON report holds it under `metrics`."""

from msgspec import Struct


class TargetMetrics(Struct, kw_only=True):
    """One way of running a model in a comparison. Without labels there are no accuracies."""

    correct: int | None = None
    samples: int
    top1: float | None = None
    top5: float | None = None
    samples_per_second: float | None = None
    cached: bool = False
    ties: int | None = None  # samples whose best score is shared; the lowest class wins, as in argmax


class Difference(Struct, kw_only=True):
    """int8 against one reference. Accuracies are fractions, and a loss is positive."""

    loss: float | None = None
    allowed: float | None = None
    interval: tuple[float, float] | None = None  # paired, 95%, on the loss
    lost: int | None = None  # samples that only the reference got right
    gained: int | None = None  # samples that only int8 got right
    agreement: float | None = None
    cosine: float | None = None  # of the worst sample
    speedup: float | None = None


class ComparisonMetrics(Struct, kw_only=True, omit_defaults=True):
    """The `metrics` of a quant, quant2 or nlp test."""

    fp32: TargetMetrics | None = None
    quant: TargetMetrics | None = None
    int8: TargetMetrics
    against: dict[str, Difference]  # by reference: "fp32", "quant"
    integer_kernels: dict[str, int] = {}  # by op type
    float_kernels: list[str] = []  # nodes with quantized weights that ran in float
