"""The keys that the tasks share, and gates: from what the matrix says to limits that can fail."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, ClassVar

import msgspec

from pytest_model_matrix.errors import suggest
from pytest_model_matrix.keys import USERS_OWN, FunctionName, KeyProblem, Keys, Share, doc
from pytest_model_matrix.measures import Limit, Metric, Rule

DEFAULT_LOSS = "1%"  # of the reference's value, as in MLPerf
_PERCENTAGE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?%")
_LEAST_DIGITS = 4


class TaskKeys(Keys, frozen=True, kw_only=True, tag_field="name"):
    metrics: ClassVar[Sequence[Metric]] = ()  # the first is the headline
    # Loose default gates on the pair, for damage that the headline misses, as it does with wrong labels.
    backstops: ClassVar[dict[str, dict[str, float]]] = {}
    # What `harness init` writes for the metrics of a pair, which need no labels.
    starting_gates: ClassVar[dict[str, dict[str, float]]] = {}
    library: ClassVar[str] = ""  # a package whose next version may give other records

    @property
    def title(self) -> str:
        return str(self.__struct_config__.tag)

    def default_limits(self, metrics: Sequence[Metric], written: Sequence[Limit]) -> list[Limit]:
        """They hold until the test has a gate that a worse model would miss."""
        if metrics[0].of_pair or holds_the_model(written, metrics):
            return []
        gates = {metrics[0].name: Gate(max_loss=DEFAULT_LOSS)}
        gates |= {name: msgspec.convert(gate, Gate) for name, gate in self.backstops.items()}
        return [msgspec.structs.replace(limit, is_default=True) for limit in limits_of(gates)]


class UserTask(TaskKeys, frozen=True, kw_only=True, tag=USERS_OWN):
    source: FunctionName
    settings: dict[str, Any] = {}

    @property
    def title(self) -> str:
        return self.source.rpartition(":")[2]


class Gate(Keys, frozen=True, kw_only=True):
    max_loss: Annotated[
        float | str | None, doc("How much worse than each reference: absolute, or relative as in 1%.")
    ] = None
    min: Annotated[Share | None, doc("The least value of the model under test, or of each pair.")] = None
    max: Annotated[Share | None, doc("The greatest value of the model under test, or of each pair.")] = None
    expect: Annotated[Share | None, doc("The known value of the first reference.")] = None
    tolerance: Annotated[Share | None, doc("How far from `expect` it may lie.")] = None
    max_drift: Annotated[
        float | str | None, doc("How far any target may move from the baseline: absolute, or as in 1%.")
    ] = None

    def __post_init__(self) -> None:
        for key, written in self.amounts.items():
            if "$" not in str(written):
                _amount(key, written)
        if self.tolerance is not None and (self.expect is None or not self.tolerance >= 0):
            raise KeyProblem("tolerance", "'tolerance' is a distance from 'expect', which it needs beside it")
        if not self.amounts and (self.min, self.max, self.expect) == (None,) * 3:
            raise ValueError("this gate checks nothing: give it max_loss, min, max or expect")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise KeyProblem("min", "'min' is above 'max', so nothing can pass")

    @property
    def amounts(self) -> dict[Rule, float | str]:
        """The limits that are absolute or relative."""
        given: dict[Rule, float | str | None] = {"max_loss": self.max_loss, "max_drift": self.max_drift}
        return {key: written for key, written in given.items() if written is not None}


def _amount(key: str, written: float | str) -> tuple[float, bool]:
    """The amount, and whether it is relative."""
    if not isinstance(written, str):
        return written, False
    if match := _PERCENTAGE.fullmatch(written):
        return float(Decimal(match[1]) / 100), True
    raise KeyProblem(key, f"{key!r} takes a number, or a percentage such as 1%, not {written!r}")


def limits_of(gates: Mapping[str, Gate]) -> Iterator[Limit]:
    for name, gate in gates.items():
        for rule, written in gate.amounts.items():
            amount, relative = _amount(rule, written)
            yield Limit(metric=name, rule=rule, value=amount, relative=relative, key=rule)
        if gate.min is not None:
            yield Limit(metric=name, rule="min", value=gate.min, key="min")
        if gate.max is not None:
            yield Limit(metric=name, rule="max", value=gate.max, key="max")
        if gate.expect is not None:
            yield Limit(
                metric=name, rule="expect", value=gate.expect, tolerance=gate.tolerance or 0, key="expect"
            )


def holds_the_model(limits: Sequence[Limit], metrics: Sequence[Metric]) -> bool:
    """Whether a worse model would miss one. `expect` is of the reference, and a baseline may be absent."""
    bound = {metric.name: "min" if metric.better == "higher" else "max" for metric in metrics}
    return any(limit.rule in ("max_loss", "above", bound[limit.metric]) for limit in limits)


def rounding_of(value: float) -> float:
    """Half a unit in the last digit of a published figure. 0.8 may have been typed as 0.8000."""
    typed = Decimal(repr(value))
    last = min(int(typed.as_tuple().exponent), typed.adjusted() + 1 - _LEAST_DIGITS)
    return float(Decimal(5).scaleb(last - 1))


def check_limits(limits: Sequence[Limit], metrics: Sequence[Metric], task: str) -> None:
    """Raise KeyProblem for a gate on a metric that the task lacks, or one whose verdict is known already."""
    by_name = {metric.name: metric for metric in metrics}
    for limit in limits:
        in_gates = limit.key == limit.rule
        if limit.metric not in by_name:
            hint = suggest(limit.metric, by_name) if in_gates else f" for {limit.key!r} to gate"
            problem = f"the task {task!r} has no metric {limit.metric!r}{hint}; it has {', '.join(by_name)}"
        elif problem := _problem(limit, by_name[limit.metric]):
            problem = f"{limit.key!r}{f' of {limit.metric}' if in_gates else ''} {problem}"
        if problem:
            raise KeyProblem("gates" if in_gates else limit.key, problem)


def _problem(limit: Limit, metric: Metric) -> str:
    value, rule = limit.value, limit.rule
    least = -math.inf if metric.least is None else metric.least
    most = math.inf if metric.most is None else metric.most
    span = f"{metric} runs from {least:g} to {most:g}"
    if not (math.isfinite(value) and math.isfinite(limit.tolerance)):
        return "must be a finite number"
    if metric.of_pair and rule in ("max_loss", "expect"):
        return f"cannot apply: {metric} is of a pair of targets, so give it 'min' or 'max'"
    if rule in ("max_loss", "max_drift") and limit.relative:
        return "cannot fail: all may be lost" if value >= 1 and metric.better == "higher" else ""
    if rule in ("max_loss", "max_drift"):
        if value < 0:
            return "is how much may be lost, so it is not negative"
        # A fraction may be unbounded, as an error rate is, yet 1 is still a point that was mistyped.
        if value >= (1 if metric.unit == "%" else most - max(least, 0)):
            return (
                f"of {value:g} allows any loss: {span}. For {value:g}%, write {value:g}% or {value / 100:g}"
            )
        return ""
    if (rule == "min" and value <= least) or (rule == "max" and value >= most):
        return f"of {value:g} cannot fail: {span}"
    if rule == "max" and metric.unit == "%" and value >= 1:
        return f"of {value:g} is {value:.0%}. For {value:g}%, write {value:g}% or {value / 100:g}"
    if not least <= value <= most or (rule == "above" and value == most):
        return f"of {value:g} cannot be met: {span}"
    if rule == "expect" and limit.tolerance >= max(value - least, most - value):
        return f"cannot fail with a tolerance of {limit.tolerance:g}: {span}"
    return ""
