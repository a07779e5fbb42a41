"""From the targets' records to the numbers that gates and reports read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from numbers import Integral
from typing import Any

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.measures import Limit, Metric
from pytest_model_matrix.tasks.task import Records, Task, Values


def exactly(threshold: float) -> Fraction:
    """The number as it was typed: 0.1 is a tenth, which the float is not."""
    return Fraction(repr(threshold))


@dataclass(frozen=True)
class Comparison:
    task: Task
    limits: Sequence[Limit]  # those in force
    count: int
    records: dict[str, Records]  # by target, from the most exact to the one under test
    pairs: dict[str, Records]  # by reference
    guessed_output: str  # its name, if it was our choice among several

    @property
    def subject(self) -> str:
        return next(reversed(self.records))

    @property
    def references(self) -> list[str]:
        return list(self.pairs)

    @property
    def headline(self) -> Metric:
        return self.task.metrics[0]

    def metric(self, name: str) -> Metric:
        return next(metric for metric in self.task.metrics if metric.name == name)

    @cached_property
    def scores(self) -> dict[str, Values]:
        """By target."""
        task = self.task
        return {name: _numbers(task.score(it)) if task.is_scored else {} for name, it in self.records.items()}

    @cached_property
    def likenesses(self) -> dict[str, Values]:
        """The metrics of each pair, by reference."""
        ours = self.records[self.subject]
        return {
            name: _numbers(self.task.compare(it, self.records[name], ours)) for name, it in self.pairs.items()
        }

    @cached_property
    def uncertainties(self) -> dict[str, Values]:
        ours, losses = self.records[self.subject], {name: self.loss(name) for name in self.references}
        return {
            name: {} if loss is None else self.task.uncertainty(self.records[name], ours, float(loss))
            for name, loss in losses.items()
        }

    def loss(self, reference: str, metric: Metric | None = None) -> Any:
        """None where either target lacks the metric, which is the headline unless another is given."""
        metric = metric or self.headline
        values = [self.scores[target].get(metric.name) for target in (reference, self.subject)]
        return metric.loss(values[0], values[1]) if all(map(is_defined, values)) else None  # type: ignore[arg-type]

    def allowance(self, limit: Limit, reference: str) -> Any:
        """What a max_loss lets the model lose, in the metric's unit."""
        return exactly(limit.value) * (abs(self.scores[reference][limit.metric]) if limit.relative else 1)

    def allowed(self, reference: str) -> Any:
        """How much of the headline may be lost; None if any amount may."""
        if self.loss(reference) is None:
            return None
        limits = [it for it in self.limits if it.rule == "max_loss" and it.metric == self.headline.name]
        return min(
            (self.allowance(it, reference) for it in limits if it.target in ("", reference)), default=None
        )

    def slack(self, reference: str) -> Any:
        """How much more of the headline the model could lose and pass. Below 0, it fails."""
        allowed = self.allowed(reference)
        return math.inf if allowed is None else allowed - self.loss(reference)

    def below(self, floor: Limit) -> list[str]:
        return [name for name, it in self.scores.items() if not it[floor.metric] > exactly(floor.value)]

    @cached_property
    def below_floor(self) -> set[str]:
        return {target for limit in self.limits if limit.rule == "above" for target in self.below(limit)}

    @property
    def worst_reference(self) -> str:
        return min(self.references, key=self.slack)

    def shown(self, metric: Metric, value: Any, more_digits: int = 0) -> str:
        """With its count, if it has one."""
        text = metric.shown(value, more_digits)
        return f"{text} ({round(value * self.count)}/{self.count})" if metric.counted and text else text


def is_defined(value: Any) -> bool:
    return value is not None and math.isfinite(value)


def _number(value: Any) -> Any:
    if value is None or isinstance(value, Fraction):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def _numbers(values: Values) -> Values:
    """Python's own, since numpy's do not compare exactly with a Fraction."""
    try:
        return {name: _number(it) for name, it in values.items()}
    except (AttributeError, TypeError, ValueError):
        raise SetupError(f"a task gives its metrics as a dict of numbers, not as {values!r}") from None
