"""What every sort of table gives: cells by row and column, and its labels."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.labels import LABEL_NAMES, Labels, StoredLabels, WrittenLabels
from pytest_model_matrix.datasets.lines import shorten
from pytest_model_matrix.errors import SetupError, suggest

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # which JSON can spell, and no tokenizer takes


class Cells(ABC):
    path: str
    names: Sequence[str]  # of the columns; in JSON, those of the first row
    counts_lines = False  # and not rows, when it says where a sample is

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def row(self, index: int, columns: Sequence[str]) -> list[Any]: ...

    def column(self, name: str) -> Iterator[Any]:
        return (self.row(index, [name])[0] for index in range(len(self)))

    def has(self, column: str) -> bool:
        return bool(positions_of(column, self.names))

    def number(self, index: int) -> int:
        return index + 1

    def class_names(self, column: str) -> list[str]:
        """What the file says that the column's numbers stand for."""
        return []

    def describe(self, index: int) -> str:
        return f"{'line' if self.counts_lines else 'row'} {self.number(index)}"

    def place(self, index: int) -> str:
        return f"{self.path}:{self.number(index)}" if self.counts_lines else f"{self.path}: row {index + 1}"

    def texts(self, index: int, columns: Sequence[str]) -> list[str]:
        return [self._text(*it, index) for it in zip(self.row(index, columns), columns, strict=True)]

    def labels(self, column: str | None, classes: Sequence[str]) -> Labels | None:
        """By the keys `label` and `classes`."""
        if not (column or classes or self.has("label")):
            return None
        column = column or "label"
        if self.holds_lists(column):
            return StoredLabels(self.path, lambda: _stacked(list(self.column(column))))
        # The file numbers its classes in its own order, which need not be the model's.
        names = dict(enumerate(self.class_names(column) if classes else ()))

        def read() -> Iterator[tuple[str, str]]:
            for index, value in enumerate(self.column(column)):
                text = self._text(value, column, index)
                yield self.place(index), names.get(value, text)

        return WrittenLabels(read, classes)

    def likely_labels(self) -> str | None:
        return next((f"label: {it}" for it in LABEL_NAMES if self.has(it)), None)

    def holds_lists(self, column: str) -> bool:
        return bool(self and positions_of(column, self.names)) and isinstance(self.row(0, [column])[0], list)

    def _text(self, value: Any, column: str, index: int) -> str:
        if not isinstance(value, str | int | float):
            found = shorten(json.dumps(value, default=str), 40)
            raise SetupError(f"{self.place(index)}: {column!r} is {found}, not text or a number")
        if isinstance(value, str) and _HALF_CHARACTER.search(value):
            raise SetupError(
                f"{self.place(index)}: {column!r} holds half of a character, as in a cut-off emoji"
            )
        return value if isinstance(value, str) else json.dumps(value)


def positions_of(column: str, names: Sequence[str]) -> list[int]:
    exact = [position for position, name in enumerate(names) if name == column]
    return exact or [position for position, name in enumerate(names) if name.casefold() == column.casefold()]


def position_of(column: str, names: Sequence[str], place: str) -> int:
    positions = positions_of(column, names)
    if not positions:
        raise no_column(place, column, names)
    if len(positions) > 1:
        raise SetupError(f"{place}: two columns are named {column!r}")
    return positions[0]


def no_column(place: str, column: str, names: Sequence[str], advice: str = "") -> SetupError:
    listed = shorten(", ".join(map(repr, names)), 200)
    return SetupError(
        f"{place}: no column named {column!r}{suggest(column, names)}; the columns are {listed}{advice}"
    )


def _stacked(rows: list[Any]) -> Any:
    try:
        return np.array(rows)
    except ValueError:  # of unequal lengths, as tags are
        return np.fromiter(rows, object)
