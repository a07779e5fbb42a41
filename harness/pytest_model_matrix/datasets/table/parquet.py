"""Parquet, as the Hugging Face hub stores datasets: one file, or a folder of the shards of one split."""

import bisect
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.table.cells import Cells, position_of
from pytest_model_matrix.errors import SetupError, needs_extra

with needs_extra("parquet", "pyarrow"):
    import pyarrow
    from pyarrow.parquet import ParquetFile

_SHARD_NUMBER = re.compile(r"[-_]?\d.*")  # test-00000-of-00002.parquet, or 0000.parquet


class Parquet(Cells):
    """It holds one row group of each column that is read."""

    def __init__(self, path: str, files: Sequence[Path]) -> None:
        if len(splits := sorted({_SHARD_NUMBER.sub("", file.stem) for file in files})) > 1:
            raise SetupError(f"{path} holds several splits ({', '.join(splits)}): name one file in 'path'")
        self.path = path
        self._groups: list[tuple[Path, int]] = []
        sizes = []
        for file in files:
            with _opened(file) as stored:
                self.names, self._metadata = stored.schema_arrow.names, stored.schema_arrow.metadata or {}
                for group in range(stored.num_row_groups):
                    self._groups.append((file, group))
                    sizes.append(stored.metadata.row_group(group).num_rows)
        self._starts = list(itertools.accumulate(sizes, initial=0))
        self._held: dict[str, tuple[int, Any]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def row(self, index: int, columns: Sequence[str]) -> list[Any]:
        group = bisect.bisect_right(self._starts, index) - 1
        with reading(self.path, "Parquet"):
            return [self._values(group, column)[index - self._starts[group]].as_py() for column in columns]

    def class_names(self, column: str) -> list[str]:
        try:
            features = json.loads(self._metadata[b"huggingface"])["info"]["features"]
            return [
                str(name)
                for name in features[self.names[position_of(column, self.names, self.path)]]["names"]
            ]
        except (KeyError, TypeError, ValueError):
            return []

    def _values(self, group: int, column: str) -> Any:
        held = self._held.get(column)
        if held is None or held[0] != group:
            file, number = self._groups[group]
            with _opened(file) as stored:
                names = stored.schema_arrow.names
                name = names[position_of(column, names, str(file))]
                held = group, stored.read_row_group(number, [name], use_threads=False).column(name)
            self._held[column] = held
        return held[1]


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    with reading(str(file), "Parquet"):
        try:
            with ParquetFile(file) as stored:
                yield stored
        except pyarrow.ArrowException as error:
            raise ValueError(str(error)) from None
