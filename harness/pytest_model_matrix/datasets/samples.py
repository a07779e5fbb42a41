"""What every dataset format gives, and the one way to walk it in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pytest_model_matrix.datasets.inputs import Array, ModelInput, fit, fixed_batch_size
from pytest_model_matrix.errors import Failure

Labels = NDArray[np.int64]
Mask = NDArray[np.bool_]

LABEL_NAMES = ("labels", "label", "targets", "target", "y")


class Samples(ABC):
    """An open dataset, with at least one sample. Reading is quickest in rising order."""

    # Where there are no labels, yet something is named like them: the key that would read it.
    likely_labels: str | None = None

    def __init__(self, source: str, count: int, labels: Labels | None) -> None:
        if labels is not None and len(labels) != count:
            more = "more labels than samples" if len(labels) > count else "fewer labels than samples"
            raise Failure(f"{source}: {more}: {len(labels)} labels for {count} samples")
        if count == 0:
            raise Failure(f"{source}: the dataset is empty: it holds no samples")
        self.source = source
        self.labels = labels
        self._count = count

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        """An array for each of the inputs, with a row for each index."""

    def batch(self, indices: Iterable[int], inputs: Sequence[ModelInput]) -> dict[str, Array]:
        """The feed for these samples, in the shapes and types of the inputs."""
        arrays = self.read([int(index) for index in indices], inputs)
        return {it.name: fit(array, it, self.source) for it, array in zip(inputs, arrays, strict=True)}

    def token_mask(self, indices: Sequence[int], feed: dict[str, Array]) -> Mask | None:
        """For the batch `feed`, [rows, tokens] that is false at padding; None if nothing says so."""
        for name, array in feed.items():
            per_token = array.ndim == 2 or (array.ndim == 3 and array.shape[2] == 1)
            if "mask" in name.lower() and per_token and np.isin(array, (0, 1)).all():
                return array.reshape(array.shape[:2]).astype(bool)
        return None

    def groups(self, indices: Sequence[int]) -> Iterator[Sequence[int]]:
        """Split indices into the runs that can share a batch."""
        yield indices

    def describe(self, index: int) -> str:
        """One line by which a person can find the sample."""
        return f"sample {index}"


@dataclass(frozen=True)
class Batch:
    """`feed` may end in filler rows: only the first `rows` rows of each output count."""

    indices: Sequence[int]
    feed: dict[str, Array]
    mask: Mask | None  # [rows, tokens], false at padding

    @property
    def rows(self) -> int:
        return len(self.indices)


def batches(
    samples: Samples, indices: Iterable[int], inputs: Sequence[ModelInput], batch_size: int
) -> Iterator[Batch]:
    """Each index once, in order. A model with a fixed batch size is fed in that size."""
    fixed = fixed_batch_size(inputs)
    size = fixed or batch_size
    order = indices if isinstance(indices, range) else [int(index) for index in indices]
    for start in range(0, len(order), size):
        for group in samples.groups(order[start : start + size]):
            feed = samples.batch(group, inputs)
            mask = samples.token_mask(group, feed)
            if fixed and len(group) < fixed:
                # Copies of a real row, unlike zeros, leave every range and dynamic scale as it is.
                rows = np.minimum(np.arange(fixed), len(group) - 1)
                feed = {name: array[rows] for name, array in feed.items()}
            yield Batch(group, feed, mask)


def one_class_note(samples: Samples, indices: Iterable[int], subset: str) -> str | None:
    """A remark for the report, if the `subset` (such as "the calibration subset") has a single class."""
    if samples.labels is None:
        return None
    chosen = samples.labels[list(indices)]
    if len(chosen) < 2 or (chosen != chosen[0]).any() or (samples.labels == chosen[0]).all():
        return None
    return (
        f"{subset} holds one class only: all {len(chosen)} samples are of class {chosen[0]}; "
        "the dataset seems sorted by class, so shuffle it or take more of it"
    )


def as_labels(values: Array, source: str) -> Labels:
    """Class numbers, from an array of any numeric type."""
    if values.ndim == 0 or values.size != len(values):
        raise Failure(f"{source}: labels of shape {list(values.shape)}; expected one class number a sample")
    if values.dtype.kind not in "biuf":
        raise Failure(f"{source}: the labels are of type {values.dtype}; expected class numbers")
    values = values.reshape(-1)
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.int64)
        wrong = np.flatnonzero((labels != values) | (labels < 0))
    if wrong.size:
        raise Failure(f"{source}: the label of sample {wrong[0]} is {values[wrong[0]]}, not a class number")
    return labels
