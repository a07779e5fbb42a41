"""Scoring the task `classification`, which also compares any two outputs by their cosine."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.labels import OtherLabels
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.measures import Limit
from pytest_model_matrix.tasks.classification import Classification, findings
from pytest_model_matrix.tasks.classification.intervals import paired_interval
from pytest_model_matrix.tasks.comparison import Comparison
from pytest_model_matrix.tasks.likeness import wary_cosine
from pytest_model_matrix.tasks.task import Block, Records, Task, Values, squeezed, worst_first

_TOP = 5
_MOST_KEPT = 1 << 20  # values of a sample; a language model's logits are more


class ClassificationTask(Task):
    """Its records: the `predicted` class (a checksum, for a class at every token), the `rank` of the label
    among the scores, whether the best is `tied`, and the output's `axes` and `width`."""

    has_fixed_shapes = True
    joins_batches = True
    counts = ("correct", "ties")

    def __init__(self, keys: Classification) -> None:
        self._threshold = keys.threshold
        self._labels: Array | None = None
        self._highest_label = 0
        self._keeps = False

    def choose_outputs(self, names: Sequence[str]) -> list[str]:
        # With labels, a wrong guess cannot reach min_accuracy. Without them, nothing would show it.
        return list(names[:1]) if self.is_scored or len(names) == 1 else []

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterator[str]:
        by_cosine = self.is_scored and self.gates_only_pairs and "cosine" in self.gated
        if by_cosine and squeezed(first_block().output).ndim > 2:
            self.is_scored = False
            yield "the output holds no class scores, so min_cosine takes the place of the accuracy gates"
        # The default gates hang on these labels, so a few damaged ones must not switch them off.
        yield from self.check_labels(lambda: self.samples.labels, excused=OtherLabels)
        if self.is_scored and self.samples.labels is not None:
            self._labels = self.samples.labels[:count]
            self._highest_label = int(self._labels.max())
        if "cosine" in self.gated or not self.is_scored:
            self._keeps = first_block().output[0].size <= _MOST_KEPT
            self.whole_metrics = () if self._keeps else ("cosine",)

    def settled(self) -> object:
        return self._keeps

    def record(self, block: Block) -> Records:
        output, count = squeezed(block.output), len(block.indices)
        records: Records = {
            "predicted": np.zeros(count, np.int64),
            "tied": np.zeros(count, bool),
            "axes": np.full(count, output.ndim - 1, np.int8),
            "width": np.full(count, output.shape[-1] if output.ndim > 1 else 1),
        }
        if self._labels is None and (block.mask is not None or output.ndim == 3):
            rows = (np.atleast_2d(np.squeeze(row)).argmax(axis=-1) for row in block.rows())
            records["predicted"][:] = [zlib.crc32(row.tobytes()) for row in rows]
            records["axes"][:] = max(2, output.ndim - 1)
        elif output.ndim == 1 and output.dtype.kind == "f":
            records["score"] = output
        elif output.ndim == 1:  # the model took the argmax itself
            records["predicted"][:] = output
        elif output.ndim == 2:
            records["predicted"][:] = output.argmax(axis=1)
            records["tied"] = (output == output.max(axis=1, keepdims=True)).sum(axis=1) > 1
        if self._labels is not None:
            self._require_labels_fit(block, output, self._labels)
            records["label"] = self._labels[block.indices]
            records["rank"] = _label_ranks(output, records["label"])
        return records

    def _require_labels_fit(self, block: Block, output: Array, labels: Array) -> None:
        if output.ndim > 2:
            raise self.misfit(block, "top-1 needs one score for each class")
        is_binary = output.ndim == 1 and output.dtype.kind == "f"
        classes = 2 if is_binary else output.shape[-1]
        if (is_binary or output.ndim == 2) and self._highest_label >= classes:
            index = int(np.argmax(labels >= classes))
            has = (
                "is one score, for the classes 0 and 1"
                if is_binary
                else f"has {classes} classes (0 to {classes - 1})"
            )
            raise SetupError(
                f"labels go beyond the model's classes: {self.samples.describe(index)} has the label "
                f"{labels[index]}, but {block.what} {has}"
            )

    def complete(self, targets: Sequence[Records]) -> None:
        if all("score" in records for records in targets):
            scores = targets[0]["score"]
            are_probabilities = scores.min() >= 0 and scores.max() <= 1
            threshold = (0.5 if are_probabilities else 0) if self._threshold is None else self._threshold
            for records in targets:
                records["predicted"] = (records["score"] > threshold).astype(np.int64)
                records["tied"] = records["score"] == threshold

    def score(self, records: Records) -> Values:
        count, is_right = len(records["label"]), records["predicted"] == records["label"]
        has_top5 = records["width"].min() > _TOP
        return {
            "correct": int(is_right.sum()),
            "ties": int(records["tied"].sum()),
            "top1": Fraction(int(is_right.sum()), count),
            "top5": Fraction(int((records["rank"] < _TOP).sum()), count) if has_top5 else None,
            "f1": _macro_f1(records["label"], records["predicted"]),
        }

    def kept(self, block: Block) -> Iterable[Array]:
        return block.rows() if self._keeps else ()

    def pair(self, reference: Array, model: Array) -> Values:
        # The cosine of two single numbers is only their sign.
        return {"cosine": wary_cosine(np.squeeze(reference), np.squeeze(model)) if model.size > 1 else np.nan}

    pair_whole = pair

    def compare(self, pairs: Records, reference: Records, model: Records) -> Values:
        values: dict[str, object] = {}
        # A row for each token is more often an embedding than scores, and then agreement means nothing.
        if model["axes"].max() <= (2 if "agreement" in self.gated else 1):
            agreed = int((reference["predicted"] == model["predicted"]).sum())
            values["agreement"] = Fraction(agreed, len(model["predicted"]))
        if "cosine" in pairs and not np.isnan(pairs["cosine"]).any():
            values["cosine"] = pairs["cosine"].min()
        return values

    def uncertainty(self, reference: Records, model: Records, loss: float) -> Values:
        lost, gained = map(len, findings.lost_and_gained(reference, model))
        return {
            "lost": lost,
            "gained": gained,
            "interval": paired_interval(lost, gained, len(model["label"])),
        }

    def problems(self, comparison: Comparison) -> Iterable[str]:
        if not self.is_scored and "agreement" in self.gated:
            self._require_both_classes(comparison)
        return findings.ties(comparison) if self.is_scored or "agreement" in self.gated else ()

    def _require_both_classes(self, comparison: Comparison) -> None:
        """A regressor's numbers lie on one side of the threshold, however wrong they are."""
        first = comparison.references[0]
        records = comparison.records[first]
        if "score" in records and not np.ptp(records["predicted"]):
            raise SetupError(
                f"agreement cannot apply: {first} gives one number a sample, and as binary scores they "
                "are all of one class. Use `task: regression`, or set the task's 'threshold'"
            )

    def remarks(self, comparison: Comparison) -> Iterable[str]:
        return findings.remarks(comparison)

    def shortfall(
        self, comparison: Comparison, limit: Limit, reference: str, found: str, gate: str
    ) -> str | None:
        if limit.metric == "agreement":
            share, _, counts = found.partition(" ")
            return f"{comparison.subject} agrees with {reference} on {share} of samples {counts}; {gate}"
        if limit.rule != "min":
            return None
        below = int((comparison.pairs[reference]["cosine"] < limit.value).sum())
        return (
            f"the cosine between {comparison.subject} and {reference} falls to {found}; {gate} "
            f"({below} of {comparison.count} samples are under it)"
        )

    def strays(self, comparison: Comparison, reference: str) -> Iterable[int]:
        theirs, ours = comparison.records[reference], comparison.records[comparison.subject]
        lost = findings.lost_and_gained(theirs, ours)[0].tolist() if self.is_scored else []
        cosines = comparison.pairs[reference].get("cosine")
        by_cosine = [] if cosines is None else worst_first(-cosines)
        return [*lost, *by_cosine, *np.flatnonzero(theirs["predicted"] != ours["predicted"]).tolist()]

    def evidence(self, comparison: Comparison, reference: str) -> Iterator[str]:
        yield from findings.flips(comparison, reference)
        yield from findings.causes(comparison)


def _label_ranks(output: Array, labels: Array) -> Array:
    """How many classes come before each label. In a tie the lower class does, as in argmax."""
    if output.ndim == 1:
        return np.zeros(len(labels), np.int32)
    labels = labels[:, np.newaxis]
    own = np.take_along_axis(output, labels, axis=1)
    is_before = (output > own) | ((output == own) & (np.arange(output.shape[1]) < labels))
    ranks: Array = is_before.sum(axis=1, dtype=np.int32)
    return ranks


def _macro_f1(labels: Array, predicted: Array) -> float:
    """Over the classes that occur in either."""
    _, numbers, occurrences = np.unique(
        np.concatenate([labels, predicted]), return_inverse=True, return_counts=True
    )
    right = np.bincount(numbers[: len(labels)][labels == predicted], minlength=len(occurrences))
    return float(np.mean(2 * right / occurrences))
