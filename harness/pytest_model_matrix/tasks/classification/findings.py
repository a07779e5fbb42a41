"""What to know about a classifier's counts: ties, small samples, flips and their likely cause."""

from collections.abc import Iterator

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.tasks.classification.intervals import samples_needed
from pytest_model_matrix.tasks.comparison import Comparison
from pytest_model_matrix.tasks.task import SAMPLES_SHOWN, Records

_FEW_TIES = 4
_NEARLY_ENOUGH = 1.25


def lost_and_gained(reference: Records, model: Records) -> tuple[Array, Array]:
    """The samples that only the reference got right, and those that only the model did."""
    before, after = _is_right(reference), _is_right(model)
    return np.flatnonzero(before & ~after), np.flatnonzero(after & ~before)


def _is_right(records: Records) -> Array:
    right: Array = records["predicted"] == records["label"]
    return right


def ties(comparison: Comparison) -> Iterator[str]:
    count = comparison.count
    for target, records in comparison.records.items():
        if (tied := int(records["tied"].sum())) > max(count // 2, _FEW_TIES):
            yield (
                f"the best score of {target} is a tie on {tied} of {count} samples; "
                "the output's scale may be too coarse"
            )
            return


def remarks(comparison: Comparison) -> Iterator[str]:
    if not comparison.task.is_scored:
        first = comparison.references[0]
        classes = comparison.records[first]["predicted"]
        if "cosine" not in comparison.task.gated and len(classes) > 1 and (classes == classes[0]).all():
            yield f"{first} predicts the same for every sample, so agreement shows little; add min_cosine"
    elif all(comparison.slack(reference) >= 0 for reference in comparison.references):
        yield from _too_few_samples(comparison)
        yield from _lucky_ties(comparison)


def _too_few_samples(comparison: Comparison) -> Iterator[str]:
    count = comparison.count
    for reference, it in comparison.uncertainties.items():
        if not (allowed := float(comparison.allowed(reference) or 0)):
            continue
        _, high = it["interval"]
        needed = samples_needed(it["lost"], it["gained"], count, allowed)
        if high > allowed and needed > _NEARLY_ENOUGH * count:
            yield (
                f"{count} samples are too few to see a loss of {100 * allowed:.2f} points: "
                f"against {reference} it may be as much as {100 * high:.2f} (95% interval); "
                f"about {needed} samples would do"
            )
            return


def _lucky_ties(comparison: Comparison) -> Iterator[str]:
    ours = comparison.records[comparison.subject]
    for reference in comparison.references:
        theirs = comparison.records[reference]
        lucky = int((_is_right(ours) & ours["tied"] & _is_right(theirs) & ~theirs["tied"]).sum())
        if comparison.slack(reference) * comparison.count < lucky:
            yield (
                f"the pass against {reference} rests on ties: on {lucky} samples {comparison.subject} gives "
                "the label and another class the same score, and argmax takes the lower class"
            )
            return


def flips(comparison: Comparison, reference: str) -> Iterator[str]:
    theirs, ours = comparison.records[reference], comparison.records[comparison.subject]
    describe = comparison.task.samples.describe
    floors = [it.value for it in comparison.limits if (it.metric, it.rule) == ("cosine", "min")]
    if floors and (cosines := comparison.pairs[reference].get("cosine")) is not None:
        for index in np.argsort(cosines)[:SAMPLES_SHOWN]:
            if cosines[index] < max(floors):
                yield f"cosine {cosines[index]:.4f}: {describe(int(index))}"
    if "agreement" not in comparison.likenesses[reference]:
        return
    flipped = np.flatnonzero(theirs["predicted"] != ours["predicted"])
    if comparison.task.is_scored and len(lost := lost_and_gained(theirs, ours)[0]):
        flipped = lost
    for index in flipped[:SAMPLES_SHOWN]:
        before, after = theirs["predicted"][index], ours["predicted"][index]
        change = f" from class {before} to {after}" if ours["axes"][index] <= 1 else ""
        yield f"flipped{change}: {describe(int(index))}"


def causes(comparison: Comparison) -> Iterator[str]:
    first = comparison.references[0]
    if first not in comparison.below_floor:
        return
    offsets = comparison.records[first]["predicted"] - comparison.records[first]["label"]
    for offset in (1, -1):
        if np.mean(offsets == offset) > 0.5:
            yield (
                f"likely cause: the labels are off by one; {first} mostly predicts label {offset:+}; "
                f"give the dataset `label_offset: {comparison.task.samples.label_offset + offset}`"
            )
            return
    if comparison.guessed_output:
        yield f"{comparison.guessed_output!r} is only the first of several outputs; 'output' chooses another"
    broken = ", or the quantized model is broken" if first == "quant" else ""
    yield (
        f"likely cause: {first} misses too, so the labels are shuffled or in another class order, "
        f"or the inputs are not prepared as in training{broken}"
    )
