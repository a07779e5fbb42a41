"""A comparison's table, and what a reader should know about its numbers. No remark changes the verdict."""

from collections.abc import Iterator

from pytest_model_matrix.datasets.samples import Samples, one_class_note
from pytest_model_matrix.display import table
from pytest_model_matrix.kinds.comparison import DEFAULT_THRESHOLD, Quant2Keys, Target
from pytest_model_matrix.kinds.comparison.gates import accuracy, spare_samples
from pytest_model_matrix.kinds.comparison.metrics import Comparison, samples_needed
from pytest_model_matrix.measures import TargetMetrics
from pytest_model_matrix.models.keys import Int8Keys

_NEARLY_ENOUGH = 1.25


def subset_remarks(keys: Int8Keys, samples: Samples) -> Iterator[str]:
    asked, count = keys.batch_size * keys.batch_num, keys.sample_count(len(samples))
    if asked > count:
        yield f"batch_num asks for {asked} samples, but the dataset has {count}; each counts once"
    if note := one_class_note(samples, range(count), "the subset"):
        yield note


def result_remarks(comparison: Comparison) -> Iterator[str]:
    keys = comparison.keys
    own_fp32_threshold = isinstance(keys, Quant2Keys) and keys.fp32_diff_threshold is not None
    if comparison.work.labels is None:
        if keys.sets_accuracy_gates:
            yield "the dataset has no labels, so the thresholds on accuracy do not apply"
        first = comparison.references[0]
        classes = comparison.targets[first].classes
        if keys.min_cosine is None and len(classes) > 1 and (classes == classes[0]).all():
            yield f"{first} predicts the same for every sample, so agreement shows little; add min_cosine"
        return
    if (
        own_fp32_threshold
        and "quant" not in comparison.targets
        and keys.acc_diff_threshold != DEFAULT_THRESHOLD
    ):
        yield "acc_diff_threshold does not apply: the model has no simulated form, so only fp32 is compared"
    if all(spare_samples(comparison, reference) >= 0 for reference in comparison.references):
        yield from _too_few_samples(comparison)
        yield from _lucky_ties(comparison)


def _too_few_samples(comparison: Comparison) -> Iterator[str]:
    count = comparison.work.count
    for reference, difference in comparison.differences.items():
        if difference.interval is None or not difference.allowed:
            continue
        _, high = difference.interval
        needed = samples_needed(difference.lost or 0, difference.gained or 0, count, difference.allowed)
        if high > difference.allowed and needed > _NEARLY_ENOUGH * count:
            yield (
                f"{count} samples are too few to see a loss of {100 * difference.allowed:.2f} points: "
                f"against {reference} it may be as much as {100 * high:.2f} (95% interval); "
                f"about {needed} samples would do"
            )
            return


def _lucky_ties(comparison: Comparison) -> Iterator[str]:
    won_by_tie = comparison.is_right("int8") & comparison.int8.records["tied"]
    for reference in comparison.references:
        is_clear = comparison.is_right(reference) & ~comparison.targets[reference].records["tied"]
        lucky = int((won_by_tie & is_clear).sum())
        if spare_samples(comparison, reference) < lucky:
            yield (
                f"the pass against {reference} rests on ties: on {lucky} samples int8 gives the label and "
                "another class the same score, and argmax takes the lower class"
            )
            return


def score_table(scores: dict[Target, TargetMetrics]) -> list[str]:
    columns: dict[str, list[str]] = {
        "target": list(scores),
        "top-1": [accuracy(it) for it in scores.values()],
        "top-5": ["" if it.top5 is None else f"{it.top5:.2%}" for it in scores.values()],
        "samples": [str(it.samples) if it.top1 is None else "" for it in scores.values()],
        "samples/s": [_rate(it.samples_per_second) for it in scores.values()],
        "": ["(cached)" if it.cached else "" for it in scores.values()],
    }
    return table(columns, left=("target", "top-1"))


def _rate(rate: float | None) -> str:
    return "" if rate is None else f"{rate:.{0 if rate >= 100 else 1}f}"
