"""Reading the format `corpus`."""

from collections.abc import Sequence

import numpy as np

from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.datasets.lines import read_text
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.datasets.table.formats import open_table, parquet_files
from pytest_model_matrix.datasets.tokenizer import TextEncoder
from pytest_model_matrix.datasets.tokens import TokenSamples
from pytest_model_matrix.errors import SetupError


class CorpusSamples(TokenSamples):
    def __init__(self, keys: Corpus) -> None:
        ids = np.array(TextEncoder(keys).plain_ids(_text_of(keys.path)), np.int32)
        count = len(ids) // keys.window
        if len(ids) and not count:
            raise SetupError(f"{keys.path}: its {len(ids)} tokens do not fill a 'window' of {keys.window}")
        super().__init__(keys.path, count)
        self._windows = ids[: count * keys.window].reshape(count, keys.window)

    def encode(self, indices: Sequence[int], fixed_length: int | None) -> dict[str, Array]:
        ids = self._windows[list(indices)]
        if fixed_length not in (None, ids.shape[1]):
            raise SetupError(f"{self.source}: the model takes {fixed_length} tokens, so set 'window' to that")
        return {"ids": ids, "mask": np.ones_like(ids)}

    def describe(self, index: int) -> str:
        return f"window {index}, from token {index * self._windows.shape[1]}"


def open_samples(keys: Corpus) -> Samples:
    return CorpusSamples(keys)


def _text_of(path: str) -> str:
    if parquet_files(path):
        table = open_table(path, "text")
        return "\n\n".join(table.texts(index, ["text"])[0] for index in range(len(table)))
    return read_text(path)
