"""The gates of a comparison. Each gives its problems, one a line; one that cannot apply is an error."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any

from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.measures import Limit, Metric
from pytest_model_matrix.tasks.comparison import Comparison, exactly, is_defined
from pytest_model_matrix.tasks.keys import holds_the_model, rounding_of
from pytest_model_matrix.tasks.task import Task

_MORE_DIGITS = range(10)


def limits_in_force(
    task: Task, limits: Sequence[Limit], targets: Sequence[str], notes: list[str]
) -> list[Limit]:
    """Raises before anything runs, where the test as written would check less than it seems to."""
    of_pairs = [metric.name for metric in task.metrics if metric.of_pair]
    on_pairs = [limit for limit in limits if limit.metric in of_pairs and not limit.is_default]
    written = [limit for limit in limits if limit.metric not in of_pairs and not limit.is_default]
    if not task.is_scored:
        source, named = task.samples.source, task.samples.likely_labels
        other_gates = f"gate {' or '.join(of_pairs)}" if of_pairs else "give it labels"
        if task.metrics[0].of_pair and not holds_the_model(on_pairs, task.metrics):
            raise SetupError(f"a task whose headline is of a pair has no default gate: {other_gates}")
        if named and (written or not on_pairs):
            raise SetupError(
                f"{source} has no labels under the usual name, so there is no accuracy to gate: "
                f"give the dataset `{named}`" + (f", or {other_gates} alone" if of_pairs else "")
            )
        if not holds_the_model(on_pairs, task.metrics):
            how = ", so that a worse model fails" if on_pairs else ""
            raise SetupError(f"{source} has no labels, so there is no accuracy to gate: {other_gates}{how}")
        for limit in written:
            if limit.rule in ("expect", limit.key):
                raise SetupError(f"{_name(limit)} cannot apply: {source} has no labels")
        if written:  # thresholds often stand in `defaults`, which tests without labels share
            notes.append("the dataset has no labels, so the thresholds on accuracy do not apply")
        return on_pairs
    for limit in written:
        if limit.target and limit.target not in targets:
            if limit.rule == "expect":
                raise SetupError(
                    f"{limit.key} names {limit.target}, but this test runs only {' and '.join(targets)}"
                )
            notes.append(
                f"{limit.key} does not apply: the model has no simulated form, so only fp32 is compared"
            )
    return [limit for limit in limits if limit.target in ("", *targets)]


def gate_problems(comparison: Comparison) -> list[str]:
    """The likeliest root first."""
    order = ["max_loss", "above", "expect", "min", "max", "max_drift"]
    if comparison.references[0] in comparison.below_floor:
        order.insert(0, "above")
    limits = sorted(comparison.limits, key=lambda limit: order.index(limit.rule))
    return list(dict.fromkeys(problem for limit in limits for problem in _problems(comparison, limit)))


def speed_problems(wanted: float | None, speedup: float | None, subject: str, reference: str) -> list[str]:
    if wanted is None or (speedup is not None and speedup >= wanted):
        return []
    if speedup is None:
        return ["min_speedup cannot apply: skip_batch_num leaves no batch to time"]
    found, least = _apart(speedup, wanted, lambda value, more: f"{value:.{2 + more}f}")
    return [f"{subject} ran {found} times as fast as {reference}; min_speedup is {least}"]


def _problems(comparison: Comparison, limit: Limit) -> Iterator[str]:
    metric = comparison.metric(limit.metric)
    measured = comparison.likenesses if metric.of_pair else comparison.scores
    for target, values in measured.items():
        if values.get(metric.name) is None:
            if limit.is_default and metric.of_pair:
                return  # as where the reference is sure of no detection
            raise SetupError(
                f"{_name(limit)} cannot apply: the task gives no {metric} for the outputs of {target}"
                + suggest(metric.name, {*values} - {it.name for it in comparison.task.metrics})
            )
        if not is_defined(values[metric.name]):
            pair = f"{comparison.subject} and " if metric.of_pair else ""
            yield f"the {metric} of {pair}{target} is {values[metric.name]}, which meets no gate"
            return
    if limit.rule == "max_drift":
        return  # the runner holds the baseline
    check = {"max_loss": _losses, "above": _floor, "expect": _expectation}.get(limit.rule, _bounds)
    yield from check(comparison, limit)


def _losses(comparison: Comparison, limit: Limit) -> Iterator[str]:
    metric, subject = comparison.metric(limit.metric), comparison.subject
    worst = metric.least if metric.better == "higher" else metric.most
    for reference in [limit.target] if limit.target else comparison.references:
        before, after = (comparison.scores[target][metric.name] for target in (reference, subject))
        loss, allowed = comparison.loss(reference, metric), comparison.allowance(limit, reference)
        if _is_useless(metric, before, after):
            yield (
                f"the {metric} of {reference} is {metric.shown(before)}, so no loss could show: "
                "check the labels, and how the samples are prepared"
            )
        elif limit.key == limit.rule and worst is not None and metric.loss(before, worst) <= allowed:
            amount = f"{metric.shown_loss(allowed)} {metric.loss_unit}".rstrip()
            raise SetupError(
                f"{_name(limit)} cannot fail: its max_loss allows {amount}, "
                f"and the {metric} of {reference} is only {metric.shown(before)}"
            )
        elif loss > allowed and limit.relative and before:
            lost, most = _apart(loss / abs(before), limit.value, lambda it, more: f"{float(it):.{2 + more}%}")
            change = f"{metric.shown(before)} to {metric.shown(after)}"
            yield f"{subject} is {lost} worse in {metric} than {reference} ({change}); {most} is allowed"
        elif loss > allowed:
            lost, most = _apart(loss, allowed, metric.shown_loss)
            amount = f"{lost} {metric.loss_unit}".rstrip()
            yield f"{subject} lost {amount} of {metric} against {reference}; {most} is allowed"


def _is_useless(metric: Metric, reference: Any, model: Any) -> bool:
    """Whether the reference is as bad as a model that answers nothing."""
    if metric.better == "lower":
        return bool(metric.unit == "%" and reference >= 1)
    return bool(reference <= 0 if metric.least is not None else reference == model == 0)


def _floor(comparison: Comparison, limit: Limit) -> Iterator[str]:
    metric = comparison.metric(limit.metric)
    if low := comparison.below(limit):
        scores = ", ".join(
            f"{it} {comparison.shown(metric, comparison.scores[it][metric.name])}" for it in low
        )
        yield f"{metric} is not above {limit.key} ({metric.shown(limit.value)}): {scores}"


def _expectation(comparison: Comparison, limit: Limit) -> Iterator[str]:
    metric, target = comparison.metric(limit.metric), limit.target or comparison.references[0]
    value, leeway = comparison.scores[target][metric.name], exactly(limit.tolerance)
    if metric.counted:
        leeway += Fraction(1, 2 * comparison.count)
    if abs(value - exactly(limit.value)) > (leeway or exactly(rounding_of(limit.value))):
        found, expected = _apart(value, limit.value, lambda it, more: comparison.shown(metric, it, more))
        tolerance = limit.tolerance * (100 if metric.unit == "%" else 1)
        within = f", within {tolerance:g} {metric.loss_unit}".rstrip() if tolerance else ""
        yield f"the {metric} of {target} is {found}; {limit.key} is {expected}{within}"


def _bounds(comparison: Comparison, limit: Limit) -> Iterator[str]:
    metric, subject = comparison.metric(limit.metric), comparison.subject
    measured = comparison.likenesses if metric.of_pair else {subject: comparison.scores[subject]}
    # A float is held against the float that was typed, and a count against the exact number.
    for target, values in measured.items():
        value = values[metric.name]
        bound = limit.value if isinstance(value, float) else exactly(limit.value)
        if value < bound if limit.rule == "min" else value > bound:
            more = _digits_apart(value, limit.value, metric.shown)
            found = comparison.shown(metric, value, more)
            key = f"the default {limit.key}" if limit.is_default else limit.key
            gate = f"{key} is {metric.shown(limit.value, more)}"
            if metric.of_pair:
                own_words = comparison.task.shortfall(comparison, limit, target, found, gate)
                yield own_words or f"the {metric} between {subject} and {target} is {found}; {gate}"
            else:
                yield f"the {metric} of {subject} is {found}; {gate}"


def _name(limit: Limit) -> str:
    return f"the gate on {limit.metric}" if limit.key == limit.rule else limit.key


def _digits_apart(found: Any, limit: Any, show: Callable[[Any, int], str]) -> int:
    return next((more for more in _MORE_DIGITS if show(found, more) != show(limit, more)), _MORE_DIGITS[-1])


def _apart(found: Any, limit: Any, show: Callable[[Any, int], str]) -> tuple[str, str]:
    """Both numbers, with as many digits as it takes to tell them apart."""
    more = _digits_apart(found, limit, show)
    return show(found, more), show(limit, more)
