"""What a comparison measured, as the JSON report holds it under `metrics`."""

import math
from typing import Literal

from msgspec import Struct

Rule = Literal["max_loss", "min", "max", "above", "expect", "max_drift"]


class Metric(Struct, frozen=True):
    """A number that a task gives for each target or, with `of_pair`, for the model beside each reference."""

    name: str
    better: Literal["higher", "lower"] = "higher"
    unit: str = ""  # "%" is for a fraction, which is shown as a percentage, and its loss in points
    least: float | None = None  # its range, by which a gate that cannot fail is known
    most: float | None = None
    of_pair: bool = False
    counted: bool = False  # it is a share of the samples
    title: str = ""  # for people, if that is not its name

    def __str__(self) -> str:
        return self.title or self.name

    def shown(self, value: float | None, more_digits: int = 0) -> str:
        if value is None:
            return ""
        if self.unit == "%":
            return f"{100 * float(value):z.{2 + more_digits}f}%"
        return f"{_digits(float(value), more_digits)} {self.unit}".rstrip()

    def shown_loss(self, loss: float | None, more_digits: int = 0) -> str:
        if loss is None:
            return ""
        return self.shown(loss, more_digits)[:-1] if self.unit == "%" else _digits(float(loss), more_digits)

    @property
    def loss_unit(self) -> str:
        return "points" if self.unit == "%" else self.unit

    def loss(self, reference: float, value: float) -> float:
        return reference - value if self.better == "higher" else value - reference


def _digits(value: float, more: int) -> str:
    if not math.isfinite(value) or 0 < abs(value) < 1e-4:
        return f"{value:.{2 + more}g}"
    return f"{value:z.{(4 if abs(value) < 10 else 2) + more}f}"


class Limit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One condition of a gate."""

    metric: str
    rule: Rule  # "above" is a floor under every target
    value: float
    key: str  # as the matrix spells it
    relative: bool = False  # `value` is a share of the reference's value, or of the baseline's
    tolerance: float = 0.0  # of expect
    target: str = ""  # the only target that it is about, or the only reference
    is_default: bool = False


class TargetMetrics(Struct, kw_only=True):
    """One way of running a model. The task's metrics lie beside these fields, each under its name."""

    samples: int
    samples_per_second: float | None = None
    cached: bool = False


class Difference(Struct, kw_only=True):
    """The model against one reference, in the headline metric. The metrics of the pair lie beside these."""

    loss: float | None = None  # positive if the model is worse
    allowed: float | None = None
    interval: tuple[float, float] | None = None  # paired, 95%, on the loss
    lost: int | None = None  # samples that only the reference got right, where a task counts those
    gained: int | None = None
    speedup: float | None = None


class ComparisonMetrics(Struct, kw_only=True):
    """What `metrics` holds beside the targets and `against`. Old reports define no metrics."""

    task: str = ""
    subject: str = "int8"  # the target under test
    definitions: list[Metric] = []  # the first is the headline
    gates: list[Limit] = []
    bounds: dict[str, float] = {}  # the gates on `speedup`, `int8_share` and the count of `float_kernels`
    integer_kernels: dict[str, int] = {}  # by op type
    float_kernels: list[str] = []  # nodes with quantized weights that ran in float
    int8_share: float | None = None  # of the products' weights
