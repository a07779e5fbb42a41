"""From the targets' predictions to the numbers that gates and reports read."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.kinds.comparison import Quant2Keys, QuantKeys, Target
from pytest_model_matrix.kinds.comparison.outputs import Workload
from pytest_model_matrix.kinds.comparison.predictions import Predictions
from pytest_model_matrix.measures import Difference, TargetMetrics

_TOP = 5
_Z = 1.959964  # 95%, two-sided
_BISECTIONS = 40


@dataclass(frozen=True)
class Pair:
    """int8 beside one reference, sample by sample."""

    agrees: Array
    lost: Array  # indices; none without labels
    gained: Array
    cosines: Array | None


class Comparison:
    """All that was measured. `targets` runs from the most exact to int8."""

    def __init__(self, keys: QuantKeys, work: Workload, targets: dict[Target, Predictions]) -> None:
        self.keys = keys
        self.work = work
        self.targets = targets
        self.int8 = targets["int8"]
        self.references: list[Target] = [target for target in targets if target != "int8"]
        self.pairs = {target: self._pair(target) for target in self.references}

    @cached_property
    def scores(self) -> dict[Target, TargetMetrics]:
        return {target: self._score(predictions) for target, predictions in self.targets.items()}

    @cached_property
    def differences(self) -> dict[Target, Difference]:
        return {target: self._difference(target) for target in self.references}

    @cached_property
    def has_classes(self) -> bool:
        """Whether the output says which class each sample, or each of its tokens, belongs to."""
        axes, is_float = self.int8.records["axes"], self.int8.records["is_float"]
        return bool(np.all((axes == 1) | (axes == 2) | ((axes == 0) & ~is_float)))

    def allowed_loss(self, reference: Target) -> float:
        keys = self.keys
        if reference == "fp32" and isinstance(keys, Quant2Keys) and keys.fp32_diff_threshold is not None:
            return keys.fp32_diff_threshold
        return keys.acc_diff_threshold

    def is_right(self, target: Target) -> Array:
        right: Array = self.targets[target].classes == self.work.labels
        return right

    def _pair(self, target: Target) -> Pair:
        reference = self.targets[target]
        self._require_same_shapes(target)
        lost = gained = np.empty(0, np.intp)
        if self.work.labels is not None:
            before, after = self.is_right(target), self.is_right("int8")
            lost, gained = np.flatnonzero(before & ~after), np.flatnonzero(after & ~before)
        cosines = None
        # The cosine of two single numbers is only their sign.
        if self.work.keeps_values and self.int8.records["size"].min() > 1:
            each = map(_cosine, reference.values(), self.int8.values())
            cosines = np.fromiter(each, np.float64, self.work.count)
        return Pair(reference.classes == self.int8.classes, lost, gained, cosines)

    def _require_same_shapes(self, target: Target) -> None:
        theirs, ours = self.targets[target].records, self.int8.records
        differs = (theirs["size"] != ours["size"]) | (theirs["width"] != ours["width"])
        if differs.any():
            index = int(differs.argmax())
            raise Failure(
                f"the output {self.work.output!r} differs in shape for {self.work.samples.describe(index)}: "
                f"{_shape(theirs[index])} from {target}, {_shape(ours[index])} from int8"
            )

    def _score(self, predictions: Predictions) -> TargetMetrics:
        count, records = self.work.count, predictions.records
        score = TargetMetrics(
            samples=count,
            samples_per_second=predictions.samples_per_second(self.keys.skip_batch_num),
            cached=predictions.cached,
            ties=int(records["tied"].sum()),
        )
        if self.work.labels is not None:
            score.correct = int((predictions.classes == self.work.labels).sum())
            score.top1 = score.correct / count
            if records["width"].min() > _TOP:
                score.top5 = int((records["rank"] < _TOP).sum()) / count
        return score

    def _difference(self, target: Target) -> Difference:
        pair, count = self.pairs[target], self.work.count
        difference = Difference()
        if self.work.labels is not None:
            difference.lost, difference.gained = len(pair.lost), len(pair.gained)
            difference.loss = (difference.lost - difference.gained) / count
            difference.allowed = self.allowed_loss(target)
            difference.interval = paired_interval(difference.lost, difference.gained, count)
        # A row for each token is more often an embedding than scores, and then agreement means nothing.
        is_per_token = self.int8.records["axes"].max() > 1
        if self.has_classes and (self.keys.min_agreement is not None or not is_per_token):
            difference.agreement = int(pair.agrees.sum()) / count
        if pair.cosines is not None:
            difference.cosine = float(pair.cosines.min())
        ours, theirs = self.scores["int8"].samples_per_second, self.scores[target].samples_per_second
        if ours and theirs:
            difference.speedup = ours / theirs
        return difference


def _cosine(first: Array, second: Array) -> float:
    lengths = math.sqrt(_dot(first, first) * _dot(second, second))
    if lengths == 0:
        return 0.0 if first.any() or second.any() else 1.0
    cosine = _dot(first, second) / lengths
    return min(cosine, 1.0) if math.isfinite(cosine) else 0.0


def _dot(first: Array, second: Array) -> float:
    # `@` would wake BLAS's threads, one for each core, which other tests are using.
    return float(np.einsum("i,i", first, second))


def _shape(record: Array) -> str:
    rows, width = record["size"] // record["width"], record["width"]
    return f"{width} values" if rows == 1 else f"{rows} rows of {width} values"


def paired_interval(lost: float, gained: float, samples: float) -> tuple[float, float]:
    """The 95% score interval (Tango, 1998) on the loss `(lost - gained) / samples`.

    Unlike the usual normal interval, it does not shrink to a point when few predictions flip.
    """
    return -_upper_limit(gained, lost, samples), _upper_limit(lost, gained, samples)


def samples_needed(lost: int, gained: int, samples: int, wanted_margin: float) -> int:
    """Roughly how many samples give that margin, if predictions keep flipping at this rate."""
    flip_rate = (lost + gained) / samples
    # The first term is the normal approximation; the second is exact when nothing flips.
    needed = max(_Z**2 * flip_rate / wanted_margin**2, _Z**2 / wanted_margin)
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step)


def _upper_limit(lost: float, gained: float, samples: float) -> float:
    low, high = (lost - gained) / samples, 1.0
    for _ in range(_BISECTIONS):
        loss = (low + high) / 2
        if samples * loss - (lost - gained) > _Z * _deviation(lost, gained, samples, loss):
            high = loss
        else:
            low = loss
    return high


def _deviation(lost: float, gained: float, samples: float, loss: float) -> float:
    """The standard deviation of `lost - gained`, at the likeliest rate of gains for that true loss."""
    linear = loss * (2 * samples - lost + gained) - lost - gained
    discriminant = linear**2 + 8 * samples * gained * loss * (1 - loss)
    gain_rate = (math.sqrt(max(0.0, discriminant)) - linear) / (4 * samples)
    return math.sqrt(max(0.0, samples * (2 * gain_rate + loss * (1 - loss))))
