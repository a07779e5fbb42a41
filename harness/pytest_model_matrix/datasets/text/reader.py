"""Reading the format `text`."""

import array
import copy
from collections.abc import Iterator, Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.labels import LABEL_NAMES, WrittenLabels, read_classes
from pytest_model_matrix.datasets.lines import shorten
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.tables import open_table
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.datasets.tokenizer import TextEncoder
from pytest_model_matrix.datasets.tokens import TokenSamples
from pytest_model_matrix.errors import SetupError


class TextSamples(TokenSamples):
    def __init__(self, keys: Text) -> None:
        self._columns = keys.text or ["text"]
        self._table = open_table(keys.path, self._columns[0], keys.quoted, keys.columns)
        self._encoder = TextEncoder(keys, keys.max_length)
        labelled = keys.label or keys.classes or self._table.has("label")
        self._label_column = keys.label or "label"
        self._numbers, self._offsets = array.array("q"), array.array("q")
        for row in self._table.rows(self._columns):
            self._numbers.append(row.number)
            self._offsets.append(row.offset)
        labels = WrittenLabels(self._label_cells, read_classes(keys.classes)) if labelled else None
        super().__init__(keys.path, len(self._offsets), labels)
        if not labelled:
            self.likely_labels = next((f"label: {it}" for it in LABEL_NAMES if self._table.has(it)), None)

    def encode(self, indices: Sequence[int], fixed_length: int | None) -> dict[str, Array]:
        encodings = self._encoder.encode([self._texts(index) for index in indices], fixed_length)
        for index, encoding in zip(indices, encodings, strict=True):
            if fixed_length and len(encoding) > fixed_length:
                raise SetupError(
                    f"{self.source}:{self._numbers[index]}: {len(encoding)} tokens, "
                    f"but the model takes {fixed_length}: lower 'max_length'"
                )
        return {
            "ids": np.array([it.ids for it in encodings], np.int64),
            "mask": np.array([it.attention_mask for it in encodings], np.int64),
            "types": np.array([it.type_ids for it in encodings], np.int64),
        }

    def sides(self) -> Sequence[Samples]:
        sides = [copy.copy(self) for _ in self._columns]
        for side, column in zip(sides, self._columns, strict=True):
            side._columns = [column]
        return sides

    def describe(self, index: int) -> str:
        return f"line {self._numbers[index]}: {shorten(' | '.join(self._texts(index)))}"

    def _texts(self, index: int) -> list[str]:
        return next(self._table.rows(self._columns, (self._numbers[index], self._offsets[index]))).cells

    def _label_cells(self) -> Iterator[tuple[str, str]]:
        for row in self._table.rows([self._label_column]):
            yield f"{self.source}:{row.number}", row.cells[0]


def open_samples(keys: Text) -> Samples:
    return TextSamples(keys)
