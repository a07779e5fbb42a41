"""Reading the format `table`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import INPUTS_HINT, Array, ModelInput
from pytest_model_matrix.datasets.labels import read_classes
from pytest_model_matrix.datasets.lines import shorten
from pytest_model_matrix.datasets.rows import only_input
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.table import Table
from pytest_model_matrix.datasets.table.cells import no_column, positions_of
from pytest_model_matrix.datasets.table.formats import open_table
from pytest_model_matrix.errors import SetupError


class TableSamples(Samples):
    def __init__(self, keys: Table) -> None:
        named = [name for name in keys.inputs.values() if isinstance(name, str)]
        self._features, self._label = keys.features, keys.label or "label"
        self._table = table = open_table(
            keys.path, [*keys.features, *named, self._label][0], None, keys.columns
        )
        classes = read_classes(keys.classes)
        super().__init__(keys.path, len(table), table.labels(keys.label, classes))
        self.class_names = classes
        self.likely_labels = None if self.has_labels else table.likely_labels()
        if positions_of(self._label, keys.features):
            raise SetupError(f"{keys.path}: 'features' holds {self._label!r}, which is the column of labels")
        self._lists = [name for name in table.names if table.holds_lists(name)]

    def groups(self, indices: Sequence[int]) -> Iterator[Sequence[int]]:
        # Nothing says which value pads a list, and a wrong one would change the predictions.
        def lengths(index: int) -> list[int]:
            cells = self._table.row(index, self._lists) if self._lists else []
            return [len(cell) if isinstance(cell, list) else 0 for cell in cells]

        return (list(group) for _, group in itertools.groupby(indices, lengths))

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        if self._features:
            targets = [only_input(inputs, self.source)] * len(self._features)
            arrays = self._arrays(indices, self._features, targets)
            return [np.hstack([array.reshape(len(indices), -1) for array in arrays])]
        return self._arrays(indices, [self._column(it, alone=len(inputs) == 1) for it in inputs], inputs)

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def _column(self, target: ModelInput, alone: bool) -> str:
        if self._table.has(target.name):
            return target.name
        others = [name for name in self._table.names if name.casefold() != self._label.casefold()]
        if alone and len(others) == 1 and target.name not in self.input_sources.values():
            return others[0]
        advice = f". {INPUTS_HINT}; 'features' joins several columns"
        raise no_column(self.source, target.name, self._table.names, advice)

    def _arrays(
        self, indices: Sequence[int], columns: list[str], targets: Sequence[ModelInput]
    ) -> list[Array]:
        rows = [self._table.row(index, columns) for index in indices]
        arrays = []
        for column, target, cells in zip(columns, targets, zip(*rows, strict=True), strict=True):
            values = [self._values(cell, at, column, target) for cell, at in zip(cells, indices, strict=True)]
            for index, it in zip(indices, values, strict=True):
                if it.shape != values[0].shape:
                    raise SetupError(
                        f"{self._table.place(index)}: {column!r} differs in shape from the rest of its batch"
                    )
            arrays.append(np.stack(values))
        return arrays

    def _values(self, cell: Any, index: int, column: str, target: ModelInput) -> Array:
        takes_text = target.dtype.kind == "O"
        try:
            values = np.asarray(_number(cell) if isinstance(cell, str) and not takes_text else cell)
            if values.size and values.dtype.kind in ("U" if takes_text else "biuf"):
                return values
        except ValueError:
            pass
        wanted = "text" if takes_text else "a number, such as 1234.5, or a list of numbers"
        raise SetupError(f"{self._table.place(index)}: {column!r} is {shorten(repr(cell), 40)}, not {wanted}")


def open_samples(keys: Table) -> Samples:
    return TableSamples(keys)


def _number(text: str) -> float:
    word = text.strip().lower()
    if word in ("true", "false"):
        return word == "true"
    return int(word) if word.lstrip("+-").isdecimal() else float(word)  # a float would round large ids
