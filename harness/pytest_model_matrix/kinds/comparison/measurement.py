"""What every sort of comparison does: run its targets, hold the metrics to the gates, and publish them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.display import table
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import KeyProblem
from pytest_model_matrix.kinds.comparison import ComparisonKeys, gates, written_limits
from pytest_model_matrix.kinds.comparison.outputs import TargetRunner, Workload, choose_outputs, results_of
from pytest_model_matrix.kinds.comparison.predictions import (
    Predictions,
    kept_pairs,
    remove_kept,
    require_same_shapes,
)
from pytest_model_matrix.kinds.comparison.references import Reference, predict_all
from pytest_model_matrix.kinds.comparison.remarks import subset_remarks
from pytest_model_matrix.machine import usable_cores
from pytest_model_matrix.measures import Difference, Limit, Metric, TargetMetrics
from pytest_model_matrix.models.sessions import Session
from pytest_model_matrix.tasks import open_task
from pytest_model_matrix.tasks.comparison import Comparison, is_defined
from pytest_model_matrix.tasks.task import Block, Task, Values

_TAKEN_NAMES = {*TargetMetrics.__struct_fields__, *Difference.__struct_fields__}


@dataclass(frozen=True)
class Measurement:
    keys: ComparisonKeys
    work: Workload
    session: Session  # of the model under test
    predictions: dict[str, Predictions]
    comparison: Comparison

    def output_problems(self) -> list[str]:
        """The likeliest root first."""
        comparison = self.comparison
        constant = [target for target, it in self.predictions.items() if it.is_constant]
        problems = [*comparison.task.problems(comparison), *gates.gate_problems(comparison)]
        if constant and self._samples_differ():
            same = f"the same values for all {self.work.count} samples"
            problems.insert(0, f"the output of {' and '.join(constant)} is constant: {same}")
        return problems

    def speed_problems(self) -> list[str]:
        first = self.comparison.references[0]
        return gates.speed_problems(
            self.keys.min_speedup, self._speedup(first), self.comparison.subject, first
        )

    def table(self) -> list[str]:
        comparison, scores = self.comparison, self.comparison.scores.values()
        own = [metric for metric in comparison.task.metrics if not metric.of_pair]
        rates = [self._rate(target) for target in self.predictions]
        columns = {
            "target": list(self.predictions),
            **{
                str(metric): [comparison.shown(metric, it.get(metric.name)) for it in scores]
                for metric in own
            },
            "samples": ["" if comparison.headline.counted and it else str(self.work.count) for it in scores],
            "samples/s": ["" if rate is None else f"{rate:.{0 if rate >= 100 else 1}f}" for rate in rates],
            "": ["(cached)" if it.cached else "" for it in self.predictions.values()],
        }
        return table(columns, left=["target", *(str(metric) for metric in own if metric.counted)])

    def published(self) -> dict[str, Any]:
        """For the JSON report."""
        comparison, task = self.comparison, self.comparison.task
        own = [*task.counts, *(metric.name for metric in task.metrics if not metric.of_pair)]
        of_pairs = [metric.name for metric in task.metrics if metric.of_pair]
        metrics: dict[str, Any] = {}
        for target, it in self.predictions.items():
            shared = TargetMetrics(
                samples=self.work.count, samples_per_second=self._rate(target), cached=it.cached
            )
            metrics[target] = _plain(comparison.scores[target], own) | msgspec.to_builtins(shared)
        metrics["against"] = {}
        for name in comparison.references:
            loss = _plain(
                {"loss": comparison.loss(name), "allowed": comparison.allowed(name)}, ["loss", "allowed"]
            )
            difference = Difference(**loss, **comparison.uncertainties[name], speedup=self._speedup(name))
            metrics["against"][name] = msgspec.to_builtins(difference) | _plain(
                comparison.likenesses[name], of_pairs
            )
        metrics["definitions"] = msgspec.to_builtins(list(task.metrics))
        metrics["gates"] = msgspec.to_builtins(comparison.limits)
        return metrics

    def _rate(self, target: str) -> float | None:
        return self.predictions[target].samples_per_second(self.keys.skip_batch_num)

    def _speedup(self, reference: str) -> float | None:
        ours, theirs = self._rate(self.comparison.subject), self._rate(reference)
        return ours / theirs if ours and theirs else None

    def _samples_differ(self) -> bool:
        """Whether a sound model would give them different outputs."""
        task, indices = self.work.task, range(self.work.count)
        if task.is_scored and task.samples.has_labels:
            labels = task.samples.stored_labels
            return any(not np.array_equal(labels[0], labels[index]) for index in indices)
        feeds = (
            batch.feed for index in indices for batch in self.session.batches(self.work.samples, 1, [index])
        )
        first = next(feeds)
        return any(not np.array_equal(first[name], other[name]) for other in feeds for name in first)


def measure(
    keys: ComparisonKeys,
    samples: Samples,
    subject: str,
    session: Session,
    references: Sequence[Reference],
    context: Context,
    *,
    allows_nan_inputs: bool,
) -> Measurement:
    """`session` is the model under test, and `subject` its name as a target."""
    task, written = _open_task(keys, samples)
    work = Workload(
        task=task,
        views=task.views(samples),
        count=keys.sample_count(len(samples)),
        batch_size=keys.batch_size,
        threads=min(context.threads, usable_cores()),
        outputs=choose_outputs(session, keys.output, task),
        is_only_output=len(results_of(session)) == 1,
        checks_all_outputs=keys.output is None,
        allows_nan_inputs=allows_nan_inputs,
    )
    runner = TargetRunner(subject, session, work)

    @functools.cache
    def first_block() -> Block:
        context.stage(f"running {subject}")
        return runner.run(next(session.batches(work.samples, 1, [0])))[0]

    context.notes.extend(task.prepare(work.count, first_block))
    first_block.cache_clear()
    choose_outputs(session, keys.output, task)  # a guess that labels would have borne out may now lack them
    limits = [*written, *keys.task.default_limits(task.metrics, written)]
    limits = gates.limits_in_force(task, limits, [*(it.target for it in references), subject], context.notes)
    context.notes.extend(subset_remarks(keys, samples))

    try:
        predictions, wholes = predict_all(keys, runner, references, work, context)
        context.stage("comparing")
        if task.has_fixed_shapes:
            require_same_shapes(predictions, subject, work)
        pairs = {
            it.target: kept_pairs(predictions[it.target], predictions[subject], work)
            | wholes.get(it.target, {})
            for it in references
        }
    finally:
        remove_kept(context.out)
    records = {target: dict(it.records) for target, it in predictions.items()}
    task.complete(list(records.values()))
    guess = "" if keys.output or work.is_only_output else work.outputs[0]
    comparison = Comparison(task, limits, work.count, records, pairs, guess)
    measurement = Measurement(keys, work, session, predictions, comparison)
    context.metrics.update(measurement.published())
    context.notes.extend(task.remarks(comparison))
    return measurement


def _open_task(keys: ComparisonKeys, samples: Samples) -> tuple[Task, list[Limit]]:
    task, title = open_task(keys.task), keys.task.title
    if not (task.metrics and all(isinstance(metric, Metric) for metric in task.metrics)):
        raise SetupError(f"the task {title} needs `metrics`: a list of Metric, with the headline first")
    for metric in task.metrics:
        if metric.name in _TAKEN_NAMES:
            raise SetupError(f"the task {title} cannot call a metric {metric.name!r}: reports use that name")
        if metric.better not in ("higher", "lower"):
            raise SetupError(f"the task {title}: 'higher' or 'lower' is better, not {metric.better!r}")
    try:
        written = written_limits(keys, task.metrics)
    except KeyProblem as problem:
        raise SetupError(str(problem)) from None
    task.samples = samples
    task.is_scored = not task.metrics[0].of_pair and (samples.has_labels or not task.needs_labels)
    task.gated = {limit.metric for limit in written}
    return task, written


def _plain(values: Values, names: Sequence[str]) -> dict[str, Any]:
    """JSON has no Fraction and no NaN."""
    numbers = {name: values[name] if is_defined(values.get(name)) else None for name in names}
    return {name: it if isinstance(it, int | None) else float(it) for name, it in numbers.items()}
