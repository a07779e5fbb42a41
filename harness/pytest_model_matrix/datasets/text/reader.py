"""Reading the format `text`."""

import array
from collections.abc import Sequence

import numpy as np

from pytest_model_matrix.datasets.inputs import TOKEN_INPUTS, Array, ModelInput, token_role
from pytest_model_matrix.datasets.lines import ClassNumbers, shorten
from pytest_model_matrix.datasets.samples import LABEL_NAMES, Mask, Samples
from pytest_model_matrix.datasets.tables import open_table
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.datasets.tokenizer import TextEncoder
from pytest_model_matrix.errors import Failure


class TextSamples(Samples):
    def __init__(self, keys: Text) -> None:
        self._columns = keys.text or ["text"]
        self._table = open_table(keys.path, self._columns[0], keys.quoted)
        self._encoder = TextEncoder(keys)
        labelled = keys.label or keys.classes or self._table.has("label")
        columns = [*self._columns, keys.label or "label"] if labelled else self._columns
        classes = ClassNumbers(keys.classes)
        advice = "; list the class names, in the model's order, under 'classes'"
        self._numbers, self._offsets, labels = array.array("q"), array.array("q"), array.array("q")
        for row in self._table.rows(columns):
            self._numbers.append(row.number)
            self._offsets.append(row.offset)
            if labelled:
                labels.append(classes.parse(row.cells[-1], f"{keys.path}:{row.number}", advice))
        super().__init__(keys.path, len(self._offsets), np.array(labels, np.int64) if labelled else None)
        if not labelled:
            self.likely_labels = next((f"label: {it}" for it in LABEL_NAMES if self._table.has(it)), None)
        self._last_mask: tuple[list[int], Mask] | None = None

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        roles = [self._role(it, alone=len(inputs) == 1) for it in inputs]
        if "ids" not in roles:
            raise Failure(f"{self.source}: the model has no input for token ids, such as 'input_ids'")
        shape = inputs[roles.index("ids")].shape
        fixed_length = shape[1] if len(shape) > 1 else None
        encodings = self._encoder.encode([self._texts(index) for index in indices], fixed_length)
        for index, encoding in zip(indices, encodings, strict=True):
            if fixed_length and len(encoding) > fixed_length:
                raise Failure(
                    f"{self.source}:{self._numbers[index]}: {len(encoding)} tokens, "
                    f"but the model takes {fixed_length}: lower 'max_length'"
                )
        mask = np.array([it.attention_mask for it in encodings], np.int64)
        self._last_mask = list(indices), mask.astype(bool)
        arrays = {
            "ids": np.array([it.ids for it in encodings], np.int64),
            "mask": mask,
            "types": np.array([it.type_ids for it in encodings], np.int64),
            "positions": (mask.cumsum(axis=1) - 1) * mask,
        }
        return [arrays[role] for role in roles]

    def token_mask(self, indices: Sequence[int], feed: dict[str, Array]) -> Mask | None:
        if self._last_mask is not None and self._last_mask[0] == list(indices):
            return self._last_mask[1]  # known even when the model takes no mask
        return super().token_mask(indices, feed)

    def describe(self, index: int) -> str:
        return f"line {self._numbers[index]}: {shorten(' | '.join(self._texts(index)))}"

    def _texts(self, index: int) -> list[str]:
        return next(self._table.rows(self._columns, (self._numbers[index], self._offsets[index]))).cells

    def _role(self, target: ModelInput, alone: bool) -> str:
        role = "ids" if alone else token_role(target.name)
        if role is None:
            known = ", ".join(names[0] for names in TOKEN_INPUTS.values())
            raise Failure(
                f"{self.source}: a tokenizer cannot feed the model's input {target}; it gives {known}"
            )
        return role


def open_samples(keys: Text) -> Samples:
    return TextSamples(keys)
