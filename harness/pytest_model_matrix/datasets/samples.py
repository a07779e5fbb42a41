"""What every dataset format gives, and the one way to walk it in batches."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_model_matrix.datasets.inputs import (
    Array,
    ModelInput,
    empty_state,
    filled,
    fit,
    fixed_batch_size,
    is_decoder_state,
)
from pytest_model_matrix.datasets.keys import Fill
from pytest_model_matrix.datasets.labels import Labels, ShiftedLabels, labels_in_memory
from pytest_model_matrix.errors import SetupError, suggest

Mask = NDArray[np.bool_]


class Samples(ABC):
    """An open dataset, with at least one sample. Reading is quickest in rising order."""

    # Where there are no labels, yet something is named like them: the key that would read it.
    likely_labels: str | None = None

    # The keys `inputs` and `label_offset`, which hold for every format.
    input_sources: Mapping[str, str | Fill] = {}
    label_offset = 0

    class_names: Sequence[str] = ()  # in the model's order, if the dataset has them

    decoded = ""  # a folder in which the tests of a run may leave each other what is costly to decode

    def __init__(self, source: str, count: int, labels: Labels | Sequence[Any] | Array | None = None) -> None:
        if count == 0:
            raise SetupError(f"{source}: the dataset is empty: it holds no samples")
        self.source = source
        self.has_labels = labels is not None
        self._labels = labels if isinstance(labels, Labels | None) else labels_in_memory(labels, source)
        self._count = count

    @cached_property
    def stored_labels(self) -> Labels:
        """The labels in whatever form they have, one for each sample."""
        labels, count = self._labels, self._count
        if labels is None:
            raise SetupError(f"{self.source} has no labels")
        if len(labels) != count:
            more = "more labels than samples" if len(labels) > count else "fewer labels than samples"
            raise SetupError(f"{self.source}: {more}: {len(labels)} labels for {count} samples")
        return ShiftedLabels(labels, self.label_offset, self.source) if self.label_offset else labels

    @cached_property
    def labels(self) -> Array | None:
        """A class number for each sample. Raises SetupError if the labels are anything else."""
        return self.stored_labels.classes() if self.has_labels else None

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        """An array for each of the inputs, with a row for each index."""

    def batch(self, indices: Iterable[int], inputs: Sequence[ModelInput]) -> dict[str, Array]:
        """The feed for these samples, in the shapes and types of the inputs."""
        sources = self.input_sources
        asked = [
            replace(it, name=name) if isinstance(name := sources.get(it.name), str) else it for it in inputs
        ]
        wanted = [int(index) for index in indices]
        arrays = self.read(wanted, asked)
        for array in arrays:
            if len(array) != len(wanted):
                raise SetupError(f"{self.source}: `read` gave {len(array)} rows for {len(wanted)} samples")
        return {it.name: fit(array, it, self.source) for it, array in zip(inputs, arrays, strict=True)}

    def sampled_inputs(self, inputs: Sequence[ModelInput]) -> list[ModelInput]:
        """Those that take a row for each sample, unlike states and scalars."""
        sources, names = self.input_sources, [it.name for it in inputs]
        unknown = [name for name in sources if name not in names]
        # With every input named, the other names can only be those of another model.
        if unknown and not all(name in sources for name in names):
            raise SetupError(
                f"{self.source}: 'inputs' names {unknown[0]!r}{suggest(unknown[0], names)}, "
                f"but the model's inputs are {', '.join(names)}"
            )
        sampled = [
            it
            for it in inputs
            if (isinstance(sources[it.name], str) if it.name in sources else not is_decoder_state(it))
        ]
        if inputs and not sampled:
            raise SetupError(f"{self.source}: 'inputs' fills every input, so no sample would reach the model")
        return sampled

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

    def sides(self) -> "Sequence[Samples]":
        """Where a sample has several parts, such as two texts: a dataset of each part alone."""
        return [self]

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
    sampled = samples.sampled_inputs(inputs)
    states = [it for it in inputs if it not in sampled]
    fixed = fixed_batch_size(sampled)

    def state(target: ModelInput, rows: int) -> Array:
        if isinstance(fill := samples.input_sources.get(target.name), Fill):
            return filled(target, fill, rows, samples.source, is_batch_open=not fixed)
        return empty_state(target, rows)

    size = fixed or batch_size
    order = indices if isinstance(indices, range) else [int(index) for index in indices]
    for start in range(0, len(order), size):
        for group in samples.groups(order[start : start + size]):
            feed = samples.batch(group, sampled)
            mask = samples.token_mask(group, feed)
            if fixed and len(group) < fixed:
                # Copies of a real row, unlike zeros, leave every range and dynamic scale as it is.
                rows = np.minimum(np.arange(fixed), len(group) - 1)
                feed = {name: array[rows] for name, array in feed.items()}
            feed |= {it.name: state(it, fixed or len(group)) for it in states}
            yield Batch(group, feed, mask)


def one_class_note(samples: Samples, indices: Iterable[int], subset: str) -> str | None:
    """A remark for the report, if the `subset` (such as "the calibration subset") lacks most classes."""
    try:
        labels = samples.labels
    except SetupError:
        return None  # nothing here needs them, so they may be anything
    if labels is None:
        return None
    everywhere = labels.tolist()
    chosen = [everywhere[index] for index in indices]
    seen, classes = len(set(chosen)), len(set(everywhere))
    # Against as many samples from all over, since a small subset of shuffled data lacks classes too.
    elsewhere = len(set(random.Random(0).sample(everywhere, len(chosen))))
    if seen == 1 < len(chosen) and classes > 1:
        holds = f"one class only: all {len(chosen)} samples are of class {chosen[0]}"
    elif 2 * seen <= elsewhere:
        holds = f"only {seen} of {classes} classes"
    else:
        return None
    return f"{subset} holds {holds}; the dataset seems sorted by class, so shuffle it or take more of it"
