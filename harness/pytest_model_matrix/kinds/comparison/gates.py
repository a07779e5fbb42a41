"""The gates of a comparison. Each gives its problems, one a line; a gate that cannot apply is one too."""

from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.kinds.comparison import QuantKeys, Target
from pytest_model_matrix.kinds.comparison.metrics import Comparison
from pytest_model_matrix.measures import TargetMetrics

_FEW_TIES = 4
_MOST_DIGITS = 12


def require_gates_apply(keys: QuantKeys, targets: list[Target], samples: Samples) -> None:
    """Fail before anything runs, where the test as written would check less than it seems to."""
    source, has_labels = samples.source, samples.labels is not None
    has_other_gates = keys.min_cosine is not None or keys.min_agreement is not None
    if samples.likely_labels and (keys.sets_accuracy_gates or not has_other_gates):
        raise Failure(
            f"{source} has no labels under the usual name, so there is no accuracy to gate: "
            f"give the dataset `{samples.likely_labels}`, or gate by min_cosine or min_agreement alone"
        )
    if not has_labels and not has_other_gates:
        raise Failure(
            f"{source} has no labels, so there is no accuracy to gate: set min_cosine or min_agreement"
        )
    if not has_labels and keys.expect_accuracy is not None:
        raise Failure(f"expect_accuracy cannot apply: {source} has no labels")
    for target in _expectations(keys, targets):
        if target not in targets:
            raise Failure(f"expect_accuracy names {target}, but this test runs only {' and '.join(targets)}")


def output_problems(comparison: Comparison, *, samples_differ: Callable[[], bool]) -> list[str]:
    """What is wrong with the outputs, the likeliest root first."""
    gates = [_constant_outputs(comparison, samples_differ), _ties(comparison)]
    if comparison.work.labels is not None:
        floor, losses = _min_accuracy(comparison), _losses(comparison)
        gates += [floor, losses] if comparison.references[0] in below_floor(comparison) else [losses, floor]
        gates.append(_expected_accuracy(comparison))
    gates += [_agreement(comparison), _cosine(comparison)]
    return [problem for gate in gates for problem in gate]


def speed_problems(comparison: Comparison) -> list[str]:
    wanted, reference = comparison.keys.min_speedup, comparison.references[0]
    speedup = comparison.differences[reference].speedup
    if wanted is None or (speedup is not None and speedup >= wanted):
        return []
    if speedup is None:
        return ["min_speedup cannot apply: skip_batch_num leaves no batch to time"]
    found, least = apart(speedup, wanted)
    return [f"int8 ran {found} times as fast as {reference}; min_speedup is {least}"]


def exactly(threshold: float) -> Fraction:
    """The number as it was typed: 0.1 is a tenth, which the float is not."""
    return Fraction(repr(threshold))


def below_floor(comparison: Comparison) -> list[Target]:
    floor = exactly(comparison.keys.min_accuracy) * comparison.work.count
    scores = comparison.scores.items()
    return [target for target, score in scores if score.correct is not None and score.correct <= floor]


def spare_samples(comparison: Comparison, reference: Target) -> Fraction:
    """How many more samples int8 could lose and pass. Below 0, it fails."""
    pair = comparison.pairs[reference]
    allowed = exactly(comparison.allowed_loss(reference)) * comparison.work.count
    return allowed - (len(pair.lost) - len(pair.gained))


def _constant_outputs(comparison: Comparison, samples_differ: Callable[[], bool]) -> Iterator[str]:
    constant = [target for target, it in comparison.targets.items() if it.records["repeats"].all()]
    if constant and samples_differ():
        yield (
            f"the output of {' and '.join(constant)} is constant: "
            f"the same values for all {comparison.work.count} samples"
        )


def _ties(comparison: Comparison) -> Iterator[str]:
    if comparison.work.labels is None and comparison.keys.min_agreement is None:
        return
    count = comparison.work.count
    for target, score in comparison.scores.items():
        is_constant = comparison.targets[target].records["repeats"].all()
        if (score.ties or 0) > max(count // 2, _FEW_TIES):
            cause = "" if is_constant else "; the output's scale may be too coarse"
            yield f"the best score of {target} is a tie on {score.ties} of {count} samples{cause}"
            return


def _min_accuracy(comparison: Comparison) -> Iterator[str]:
    if low := below_floor(comparison):
        scores = ", ".join(f"{target} {accuracy(comparison.scores[target])}" for target in low)
        yield f"top-1 is not above min_accuracy ({comparison.keys.min_accuracy:.2%}): {scores}"


def _losses(comparison: Comparison) -> Iterator[str]:
    for reference, difference in comparison.differences.items():
        if spare_samples(comparison, reference) < 0:
            lost, allowed = apart(100 * (difference.loss or 0), 100 * comparison.allowed_loss(reference))
            yield f"int8 lost {lost} points of top-1 against {reference}; {allowed} is allowed"


def _expectations(keys: QuantKeys, targets: list[Target]) -> dict[Target, float]:
    if keys.expect_accuracy is None or isinstance(keys.expect_accuracy, dict):
        return keys.expect_accuracy or {}
    return {targets[0]: keys.expect_accuracy}


def _expected_accuracy(comparison: Comparison) -> Iterator[str]:
    keys, count = comparison.keys, comparison.work.count
    leeway = exactly(keys.accuracy_tolerance) * count + Fraction(1, 2)
    for target, expected in _expectations(keys, list(comparison.targets)).items():
        score = comparison.scores[target]
        if abs((score.correct or 0) - exactly(expected) * count) > leeway:
            within = f", within {100 * keys.accuracy_tolerance:g} points" if keys.accuracy_tolerance else ""
            yield (
                f"the top-1 of {target} is {accuracy(score)}; "
                f"expect_accuracy is {expected:.2%} ({round(expected * count)}/{count}){within}"
            )


def _agreement(comparison: Comparison) -> Iterator[str]:
    wanted, count = comparison.keys.min_agreement, comparison.work.count
    if wanted is None:
        return
    if not comparison.has_classes:
        yield f"min_agreement cannot apply: the output {comparison.work.output!r} does not hold class scores"
        return
    for reference, pair in comparison.pairs.items():
        agreed = int(pair.agrees.sum())
        if agreed < exactly(wanted) * count:
            found, least = apart(100 * agreed / count, 100 * wanted)
            yield (
                f"int8 agrees with {reference} on {found}% of samples ({agreed}/{count}); "
                f"min_agreement is {least}%"
            )


def _cosine(comparison: Comparison) -> Iterator[str]:
    wanted = comparison.keys.min_cosine
    if wanted is None:
        return
    for reference, pair in comparison.pairs.items():
        if pair.cosines is None:
            yield f"min_cosine cannot apply: the output {comparison.work.output!r} is a single number"
            return
        if below := int(np.sum(pair.cosines < wanted)):
            found, least = apart(float(pair.cosines.min()), wanted, digits=4)
            yield (
                f"the cosine between int8 and {reference} falls to {found}; min_cosine is {least} "
                f"({below} of {comparison.work.count} samples are under it)"
            )


def accuracy(score: TargetMetrics) -> str:
    return "" if score.top1 is None else f"{score.top1:.2%} ({score.correct}/{score.samples})"


def apart(found: float, limit: float, digits: int = 2) -> tuple[str, str]:
    """Both numbers, with as many digits as it takes to tell them apart."""
    while digits < _MOST_DIGITS and f"{found:.{digits}f}" == f"{limit:.{digits}f}":
        digits += 1
    return f"{found:.{digits}f}", f"{limit:.{digits}f}"
