"""Reading the format `text`."""

import copy
from collections.abc import Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.labels import read_classes
from pytest_model_matrix.datasets.lines import shorten
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.table.formats import open_table
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.datasets.tokenizer import TextEncoder
from pytest_model_matrix.datasets.tokens import TokenSamples
from pytest_model_matrix.errors import SetupError


class TextSamples(TokenSamples):
    def __init__(self, keys: Text) -> None:
        self._columns = keys.text or ["text"]
        self._table = open_table(keys.path, self._columns[0], keys.quoted, keys.columns)
        self._encoder = TextEncoder(keys, keys.max_length)
        self.class_names = read_classes(keys.classes)
        super().__init__(keys.path, len(self._table), self._table.labels(keys.label, self.class_names))
        self.likely_labels = None if self.has_labels else self._table.likely_labels()
        self._texts(0)  # a column that is not there is named before any model loads

    def encode(self, indices: Sequence[int], fixed_length: int | None) -> dict[str, Array]:
        encodings = self._encoder.encode([self._texts(index) for index in indices], fixed_length)
        for index, encoding in zip(indices, encodings, strict=True):
            if fixed_length and len(encoding) > fixed_length:
                raise SetupError(
                    f"{self._table.place(index)}: {len(encoding)} tokens, "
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
        return f"{self._table.describe(index)}: {shorten(' | '.join(self._texts(index)))}"

    def _texts(self, index: int) -> list[str]:
        return self._table.texts(index, self._columns)


def open_samples(keys: Text) -> Samples:
    return TextSamples(keys)
