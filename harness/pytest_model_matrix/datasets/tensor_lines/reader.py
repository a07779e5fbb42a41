"""Reading the format `tensor_lines`."""

import array
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import Array, ModelInput
from pytest_model_matrix.datasets.labels import labels_in_lines
from pytest_model_matrix.datasets.lines import filled_lines, read_lines, shorten
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.tensor_lines import TensorLines
from pytest_model_matrix.errors import SetupError


class TensorLineSamples(Samples):
    def __init__(self, keys: TensorLines) -> None:
        self._numbers, self._offsets = array.array("q"), array.array("q")
        self._runs = array.array("q")  # neighbours of equal shapes share a number
        previous, run = None, 0
        for line in filled_lines(keys.path):
            dims = [tensor.partition(":")[0].split() for tensor in _tensors(line.text)]
            run += dims != previous
            previous = dims
            self._numbers.append(line.number)
            self._offsets.append(line.offset)
            self._runs.append(run)
        super().__init__(keys.path, len(self._offsets), labels_in_lines(keys.labels) if keys.labels else None)

    def groups(self, indices: Sequence[int]) -> Iterator[Sequence[int]]:
        # Nothing says which value pads these tensors, and a wrong one would change the predictions.
        for _, group in itertools.groupby(indices, self._runs.__getitem__):
            yield list(group)

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        samples = [self._read_sample(index, inputs) for index in indices]
        for index, sample in zip(indices, samples, strict=True):
            if [tensor.shape for tensor in sample] != [tensor.shape for tensor in samples[0]]:
                raise SetupError(f"{self._place(index)}: its shapes differ from the others in its batch")
        return [np.concatenate(tensors) for tensors in zip(*samples, strict=True)]

    def describe(self, index: int) -> str:
        return f"line {self._numbers[index]}"

    def _place(self, index: int) -> str:
        return f"{self.source}:{self._numbers[index]}"

    def _read_sample(self, index: int, inputs: Sequence[ModelInput]) -> list[Array]:
        tensors = _tensors(next(read_lines(self.source, self._numbers[index], self._offsets[index])).text)
        if len(tensors) < len(inputs):
            raise SetupError(
                f"{self._place(index)}: the line holds {len(tensors)} tensors, "
                f"but the model takes {len(inputs)}: {', '.join(map(str, inputs))}"
            )
        return [
            _parse(text, f"{self._place(index)}: tensor {position}")
            for position, text in enumerate(tensors[: len(inputs)], start=1)
        ]


def open_samples(keys: TensorLines) -> Samples:
    return TensorLineSamples(keys)


def _tensors(line: str) -> list[str]:
    return line.strip().removesuffix(";").split(";")


def _parse(text: str, place: str) -> Array:
    dims_text, colon, values_text = text.partition(":")
    words = dims_text.split()
    if not colon or not words or not all(word.isdecimal() and len(word) < 10 for word in words):
        raise SetupError(f"{place}: expected dims:values, as in '1 3:5 9 2', not {shorten(text, 40)!r}")
    dims = [int(word) for word in words]
    if dims[0] != 1:
        raise SetupError(f"{place}: the first dim is the batch and must be 1, not {dims[0]}")
    values = values_text.split()
    if len(values) != math.prod(dims) or not values:
        raise SetupError(
            f"{place}: the dims {dims} need {math.prod(dims) or 'some'} values, not {len(values)}"
        )
    try:
        return _numbers(values).reshape(dims)
    except ValueError as error:
        raise SetupError(f"{place}: {shorten(str(error))}") from None


def _numbers(words: list[str]) -> Array:
    try:
        return np.array(words, np.int64)  # a float would round large ids
    except (ValueError, OverflowError):
        return np.array(words, np.float64)
