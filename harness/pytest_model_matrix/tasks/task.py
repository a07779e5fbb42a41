"""What a task is: it turns outputs into small records, and records into metrics."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.samples import Mask, Samples
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.measures import Limit, Metric

if TYPE_CHECKING:
    from pytest_model_matrix.tasks.comparison import Comparison

Records = dict[str, Array]  # columns, each with a row for each sample
Values = Mapping[str, Any]  # numbers by name. A Fraction meets its gate exactly

SAMPLES_SHOWN = 3
# Student's t at 97.5%, from one degree of freedom on.
_T = (
    12.71, 4.3, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23,
    2.2, 2.18, 2.16, 2.14, 2.13, 2.12, 2.11, 2.1, 2.09,
)  # fmt: skip


@dataclass(frozen=True)
class Block:
    """One target's outputs for some samples, with a row for each and no filler."""

    target: str
    indices: Sequence[int]
    outputs: dict[str, Array]  # those that the task reads
    feed: dict[str, Array]
    mask: Mask | None  # false at padding, if the first output has a row for each token
    other_sides: Sequence["Block"] = ()  # see `Task.views`

    @property
    def output(self) -> Array:
        return next(iter(self.outputs.values()))

    @property
    def what(self) -> str:
        return f"the output {next(iter(self.outputs))!r} of {self.target}"

    def rows(self) -> Iterator[Array]:
        """Each sample's output, without its padding."""
        if self.mask is None:
            return iter(self.output)
        return (row if keep.all() else row[keep] for row, keep in zip(self.output, self.mask, strict=True))


class Task:
    """A user's own task gives `metrics`, `measure` and `score`; for metrics of a pair, `pair` too.

    `record`, `kept`, `pair` and `pair_whole` depend on their arguments alone, so batches may overlap.
    """

    metrics: Sequence[Metric] = ()  # the first is the headline
    needs_labels = True  # for the metrics of each target
    has_fixed_shapes = False  # whether two sound models give outputs of one shape
    joins_batches = False  # whether several batches may come as one block, which then has no feed
    whole_metrics: Collection[str] = ()  # of a pair: those that `pair_whole` measures
    counts: Sequence[str] = ()  # what `score` gives beside the metrics, for the JSON report

    # Set before anything runs.
    samples: Samples
    is_scored: bool  # whether each target has metrics, as it does where there are labels
    gated: Collection[str]  # the metrics whose gates the test spells out

    def measure(self, output: Array, label: Any) -> Values:
        """The few numbers that `score` needs of one sample."""
        raise SetupError(f"the task {type(self).__name__} needs a method measure(output, label)")

    def score(self, records: Records) -> Values:
        """One target's metrics. By default, the mean of each number that `measure` gave."""
        return {name: column.mean() for name, column in records.items()}

    def keep(self, output: Array) -> Array | None:
        """What `pair` needs of one sample's output: by default, all of it. It waits in a file."""
        return output

    def pair(self, reference: Array, model: Array) -> Values:
        """A few numbers from what was kept of one sample."""
        return {}

    def compare(self, pairs: Records, reference: Records, model: Records) -> Values:
        """The metrics of a pair. By default, the mean of each number that `pair` gave."""
        return {name: column.mean() for name, column in pairs.items()}

    # The rest is for the built-in tasks.

    def views(self, samples: Samples) -> Sequence[Samples]:
        """What the model runs on. With several, the first one's block has the rest as `other_sides`."""
        return [samples]

    def choose_outputs(self, names: Sequence[str]) -> list[str]:
        """Those to read where the test names none. Empty if the user must choose."""
        return list(names) if len(names) == 1 else ["logits"] if "logits" in names else []

    def prepare(self, count: int, first_block: Callable[[], Block]) -> Iterable[str]:
        """Check the first `count` labels, and settle what is measured. Gives remarks for the report."""
        return ()

    @property
    def gates_only_pairs(self) -> bool:
        """Whether the test spells out gates, and none of them needs a label."""
        return bool(self.gated) and all(it.of_pair for it in self.metrics if it.name in self.gated)

    def check_labels(self, check: Callable[[], object], excused: type[SetupError] = SetupError) -> list[str]:
        """For `prepare`. Where no gate needs them, labels that the task cannot use are set aside."""
        try:
            if self.is_scored:
                check()
        except excused as error:
            if not self.gates_only_pairs:
                raise
            self.is_scored = False
            return [f"the labels are set aside, so there is no {self.metrics[0]}: {error}"]
        return []

    def settled(self) -> object:
        """What `prepare` chose that changes the records, for the cache's key."""
        return None

    def record(self, block: Block) -> Records:
        if not self.is_scored:
            return {}
        labels = self.samples.stored_labels if self.samples.has_labels else None
        each = zip(block.rows(), block.indices, strict=True)
        return as_records(self.measure(row, labels[index] if labels else None) for row, index in each)

    def kept(self, block: Block) -> Iterable[Array]:
        """An array for each sample, or none at all."""
        if type(self).pair is Task.pair:
            return
        for index, kept in zip(block.indices, map(self.keep, block.rows()), strict=True):
            if kept is None:  # the two targets' samples would be paired out of step
                raise SetupError(
                    f"{type(self).__name__}.keep gave None for {self.samples.describe(index)} of "
                    f"{block.target}; where there is nothing to keep, give an empty array"
                )
            yield np.asarray(kept)

    def pair_whole(self, reference: Array, model: Array) -> Values:
        """Like `pair`, from outputs that are too large to keep. It needs both models to run side by side."""
        return {}

    def pairs(self, reference: Records, model: Records) -> Records:
        """Like `pair` for every sample, where the records hold all that it needs."""
        return {}

    def complete(self, targets: Sequence[Records]) -> None:
        """Fill in what only all of the records together can tell."""

    def rescorer(self, records: Records) -> Callable[[Mask], Values]:
        """`score` for a part of the samples."""
        return lambda chosen: self.score({name: column[chosen] for name, column in records.items()})

    def uncertainty(self, reference: Records, model: Records, loss: float) -> Values:
        """The `interval` on the headline's loss: a paired jackknife, over up to 20 groups of samples."""
        headline, count = self.metrics[0], len(next(iter(model.values())))
        groups = min(count, len(_T) + 1)
        if groups < 2:
            return {}
        scorers = self.rescorer(reference), self.rescorer(model)
        parts = (np.arange(count) % groups != group for group in range(groups))
        try:
            with np.errstate(all="ignore"):
                losses = [
                    headline.loss(*(float(it(part)[headline.name]) for it in scorers)) for part in parts
                ]
                margin = _T[groups - 2] * math.sqrt((groups - 1) * np.var(losses))
        except ZeroDivisionError:
            return {}
        return {"interval": (loss - margin, loss + margin)} if math.isfinite(margin) else {}

    def problems(self, comparison: "Comparison") -> Iterable[str]:
        """What fails the test beside its gates."""
        return ()

    def remarks(self, comparison: "Comparison") -> Iterable[str]:
        """By default, that a pass may be luck."""
        if any(comparison.slack(reference) < 0 for reference in comparison.references):
            return
        metric = comparison.headline
        for reference, found in comparison.uncertainties.items():
            allowed, (_, most) = comparison.allowed(reference), found.get("interval", (0, math.inf))
            if allowed and most > allowed:
                amount = f"{metric.shown_loss(allowed)} {metric.loss_unit}".rstrip()
                reach = f": against {reference} it may be as much as {metric.shown_loss(most)} (95% interval)"
                few = f"{comparison.count} samples are too few to see a loss of {amount} in {metric}"
                yield few + (reach if "interval" in found else "")
                return

    def shortfall(
        self, comparison: "Comparison", limit: Limit, reference: str, found: str, gate: str
    ) -> str | None:
        """Its own words for a pair that misses a gate."""
        return None

    def strays(self, comparison: "Comparison", reference: str) -> Iterable[int]:
        """The samples on which the model differs from the reference, the worst first."""
        pairs = comparison.pairs[reference]
        for metric in self.metrics:
            if metric.name in pairs:
                return worst_first(pairs[metric.name] * (-1 if metric.better == "higher" else 1))
        theirs, ours = comparison.records[reference], comparison.records[comparison.subject]
        gaps = [np.abs(theirs[name] - 1.0 * it) for name, it in ours.items() if it.dtype.kind in "biuf"]
        distance = sum((gap.reshape(len(gap), -1).sum(axis=1) for gap in gaps), np.zeros(comparison.count))
        return (index for index in worst_first(distance) if distance[index])

    def evidence(self, comparison: "Comparison", reference: str) -> Iterator[str]:
        """Lines for the diagnosis."""
        for _, index in zip(range(SAMPLES_SHOWN), self.strays(comparison, reference), strict=False):
            yield f"differs most from {reference}: {self.samples.describe(index)}"

    def misfit(self, block: Block, needed: str, row: int = 0) -> SetupError:
        """The error for an output that the task cannot use."""
        return SetupError(
            f"{block.what} has shape {list(block.output.shape[1:])} for "
            f"{self.samples.describe(block.indices[row])}, but {needed}; see 'task' and 'output'"
        )

    def bad_label(self, index: int, fault: str) -> SetupError:
        return SetupError(f"{self.samples.source}: the label of {self.samples.describe(index)} {fault}")


def as_records(each: Iterable[Values]) -> Records:
    rows = list(each)
    if rows and not isinstance(rows[0], Mapping):
        raise SetupError(f"a task gives a dict of numbers by name for each sample, not {rows[0]!r}")
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


def worst_first(badness: Array) -> list[int]:
    order: list[int] = np.argsort(-badness, kind="stable").tolist()
    return order


def squeezed(output: Array) -> Array:
    """Without the axes of size 1, except that of the samples."""
    return output.reshape(len(output), *(size for size in output.shape[1:] if size != 1))


class AgreeingTask(Task):
    """A task that keeps a class for each token or pixel, and gives the share of them that agree."""

    has_fixed_shapes = True

    def pair(self, reference: Array, model: Array) -> Values:
        return {"agreed": int((reference == model).sum()), "compared": model.size}

    def compare(self, pairs: Records, reference: Records, model: Records) -> Values:
        compared = int(pairs["compared"].sum())
        return {"agreement": Fraction(int(pairs["agreed"].sum()), compared) if compared else None}

    def strays(self, comparison: "Comparison", reference: str) -> Iterable[int]:
        flipped = comparison.pairs[reference]["compared"] - comparison.pairs[reference]["agreed"]
        return (index for index in worst_first(flipped) if flipped[index])
