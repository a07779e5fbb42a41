"""A dataset's labels. Nothing is read until a task asks, and it asks for the form that it needs."""

import copy
import math
import re
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.lines import filled_lines, read_lines, shorten
from pytest_model_matrix.errors import SetupError, suggest

LABEL_NAMES = ("labels", "label", "targets", "target", "y")
NO_TAG = -100  # for a token that is not scored, as in Hugging Face's and PyTorch's data

# Spreadsheets and numpy.savetxt write whole numbers as 3.0 and 3.000e+00.
_NUMBER = re.compile(r"\+?[0-9]{1,15}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")
_BOOLEANS = {"false": 0, "true": 1}
_BLOCK_VALUES, _BLOCKS_KEPT = 1 << 18, 64
_ROWS_AT_ONCE = 1024  # so that a false count fails before it is allocated


class OtherLabels(SetupError):
    """The labels as a whole are of another sort than was asked for; it is not that a few are damaged."""


class Labels(ABC):
    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Any:
        """One sample's label, as it is stored."""

    @abstractmethod
    def classes(self) -> Array:
        """A class number for each sample."""

    @abstractmethod
    def numbers(self) -> Array:
        """A real number for each sample."""


class StoredLabels(Labels):
    """An array with a row for each sample. `open_rows` gives anything that takes a list of indices."""

    def __init__(self, source: str, open_rows: Callable[[], Any]) -> None:
        self._source = source
        self._open_rows = open_rows
        self._turn = threading.Lock()  # batches overlap, and the rows may be one stream
        # Each target asks again, and a step back in a compressed stream starts it over.
        self._blocks: dict[int, Array] = {}

    @cached_property
    def _rows(self) -> Any:
        rows = self._open_rows()
        if not rows.shape:
            raise SetupError(f"{self._source}: the labels are a single value; expected one for each sample")
        return rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Any:
        with self._turn:
            rows = self._rows
            size = max(1, _BLOCK_VALUES // max(1, math.prod(rows.shape[1:])))
            start = index - index % size
            if start not in self._blocks:
                block = rows[list(range(start, min(start + size, len(rows))))]
                self._blocks = dict([*self._blocks.items(), (start, block)][-_BLOCKS_KEPT:])
            return copy.copy(self._blocks[start][index - start])

    def classes(self) -> Array:
        values = self._column("one class number a sample", takes_one_hot=True)
        with np.errstate(invalid="ignore"):
            labels = values.astype(np.int64)
            wrong = np.flatnonzero((labels != values) | (labels < 0))
        if wrong.size:
            raise _error_for(values[wrong], len(values))(
                f"{self._source}: the label of sample {wrong[0]} is {values[wrong[0]]}, not a class number"
            )
        return labels

    def numbers(self) -> Array:
        values = self._column("one number a sample", takes_one_hot=False).astype(np.float64)
        if (wrong := np.flatnonzero(~np.isfinite(values))).size:
            raise SetupError(f"{self._source}: the label of sample {wrong[0]} is {values[wrong[0]]}")
        return values

    def _column(self, expected: str, *, takes_one_hot: bool) -> Array:
        rows, parts = self._rows, []
        if rows.dtype.kind not in "biuf":
            raise OtherLabels(f"{self._source}: the labels are of type {rows.dtype}; expected {expected}")
        problem = f"{self._source}: labels of shape {list(rows.shape)}; expected {expected}"
        is_one_hot = math.prod(rows.shape[1:]) != 1
        if is_one_hot and not (takes_one_hot and len(rows.shape) == 2):
            raise OtherLabels(problem)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[list(range(start, min(start + _ROWS_AT_ONCE, len(rows))))]
            if is_one_hot:
                wrong = np.flatnonzero(((part == 1).sum(axis=1) != 1) | ((part != 0).sum(axis=1) != 1))
                if wrong.size:
                    error = OtherLabels if start == 0 and 2 * wrong.size > len(part) else SetupError
                    raise error(f"{problem}, or one-hot rows, which that of sample {start + wrong[0]} is not")
                part = part.argmax(axis=1)
            parts.append(part.reshape(-1))
        return np.concatenate(parts)


class WrittenLabels(Labels):
    """Labels in text. `read` gives each one's place, such as "labels.txt:7", and its text."""

    def __init__(self, read: Callable[[], Iterable[tuple[str, str]]], classes: Sequence[str] = ()) -> None:
        self._read = read
        self._classes = ClassNumbers(classes)

    @cached_property
    def _texts(self) -> list[str]:
        return [text.strip() for _, text in self._read()]

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, index: int) -> str:
        return self._texts[index]

    def classes(self) -> Array:
        numbers = [self._classes.number(text) for text in self._texts]
        if None in numbers:
            wrong = [_real(text) for text, it in zip(self._texts, numbers, strict=True) if it is None]
            index = numbers.index(None)
            problem = self._classes.problem(self._texts[index], self._place(index))
            raise _error_for(np.array(wrong), len(numbers))(problem)
        return np.array(numbers, np.int64)

    def numbers(self) -> Array:
        values = np.array([_real(text) for text in self._texts])
        if (wrong := np.flatnonzero(~np.isfinite(values))).size:
            text = shorten(self._texts[wrong[0]])
            raise SetupError(f"{self._place(wrong[0])}: the label {text!r} is not a number")
        return values

    def _place(self, index: int) -> str:
        return next(place for number, (place, _) in enumerate(self._read()) if number == index)


class ShiftedLabels(Labels):
    """Class numbers with the key `label_offset` added."""

    def __init__(self, labels: Labels, offset: int, source: str) -> None:
        self._labels = labels
        self._offset = offset
        self._source = source

    @cached_property
    def _shifted(self) -> Array:
        try:
            shifted = self._labels.classes() + self._offset
        except OtherLabels as error:
            raise OtherLabels(f"{error} ('label_offset' is for class numbers)") from None
        if shifted.min() < 0:
            raise SetupError(
                f"{self._source}: 'label_offset' makes the label of sample {shifted.argmin()} "
                f"{shifted.min()}, but classes start at 0"
            )
        return shifted

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> Any:
        return self._shifted[index]

    def classes(self) -> Array:
        return self._shifted

    def numbers(self) -> Array:
        return self._shifted.astype(np.float64)


def read_classes(classes: list[str] | str) -> list[str]:
    """The key `classes`, as a list."""
    if isinstance(classes, list):
        return classes
    names = [line.text.strip() for line in read_lines(classes)]
    while names and not names[-1]:
        names.pop()
    if not names or classes.lower().endswith(".json"):
        raise SetupError(f"{classes}: a file of 'classes' is plain text, with a name on each line")
    if "" in names:
        place = f"{classes}:{names.index('') + 1}"
        raise SetupError(f"{place}: an empty line may or may not stand for a class: name it, or remove it")
    return names


def labels_in_lines(path: str, classes: Sequence[str] = ()) -> Labels:
    """A file with one label a line."""
    return WrittenLabels(
        lambda: ((f"{path}:{line.number}", line.text) for line in filled_lines(path)), classes
    )


def labels_in_memory(values: Sequence[Any] | Array, source: str) -> Labels:
    """Texts, numbers, or any objects that a task of the user's own understands."""
    if all(isinstance(it, str) for it in values):
        return WrittenLabels(lambda: ((f"{source}: sample {at}", it) for at, it in enumerate(values)))
    is_plain = isinstance(values, np.ndarray) or all(np.isscalar(it) for it in values)
    return StoredLabels(source, lambda: np.asarray(values) if is_plain else np.fromiter(values, object))


class ClassNumbers:
    """Turns labels as written, numbers or the names in `classes`, into class numbers."""

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self._classes = classes
        # ImageNet has two classes named crane, so that name says nothing.
        counts = Counter(classes)
        self._by_name = {name: number for number, name in enumerate(classes) if counts[name] == 1}
        # Where a class is named "1", the label 1 cannot also mean the second class.
        self._takes_numbers = not any(_NUMBER.fullmatch(name) for name in classes)

    def number(self, label: str) -> int | None:
        if label in self._by_name:
            return self._by_name[label]
        if self._takes_numbers and _NUMBER.fullmatch(label):
            number = float(label)
            if number.is_integer() and number < (len(self._classes) or 2**53):
                return int(number)
        return None if self._classes else _BOOLEANS.get(label.lower())

    def problem(self, label: str, place: str) -> str:
        """Why `number` gave None."""
        if not label:
            return f"{place}: the label is empty"
        if label in self._classes:
            return f"{place}: the label {shorten(label)!r} is the name of several of 'classes'"
        if self._classes:
            hint = suggest(label, self._by_name)
            return f"{place}: the label {shorten(label)!r} is not one of 'classes'{hint}"
        advice = "; list the class names, in the model's order, under 'classes'" if label[0].isalpha() else ""
        return f"{place}: the label {shorten(label)!r} is not a class number{advice}"


def _real(text: str) -> float:
    try:
        return float(_BOOLEANS.get(text.lower(), text))
    except ValueError:
        return math.nan


def _error_for(wrong: Array, count: int) -> type[SetupError]:
    """Scores and a hidden test split are no class labels at all. A few odd labels are damage."""
    are_scores = (wrong[np.isfinite(wrong)] % 1 != 0).sum() > count // 10
    return OtherLabels if are_scores or 2 * len(wrong) > count else SetupError
