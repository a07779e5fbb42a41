"""Opening a table, and the sorts that are text: CSV, TSV, JSON Lines and a JSON array."""

import array
import csv
import itertools
import json
import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_model_matrix.datasets.lines import Line, filled_lines, read_lines, reading, shorten
from pytest_model_matrix.datasets.table.cells import Cells, no_column, position_of, positions_of
from pytest_model_matrix.errors import SetupError

_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 20
_MAX_FIELD_LENGTH = 2**26
_EXCELS_HINT = re.compile("sep=.?")
_QUOTED_FIELD = re.compile(r'"(?:[^"]|"")*+"')


def parquet_files(path: str) -> list[Path]:
    """The file, or the shards in the folder. None for any other data."""
    files = sorted(Path(path).glob("[!.]*")) if Path(path).is_dir() else [Path(path)]
    return [file for file in files if file.suffix.lower() in (".parquet", ".pq")]


def open_table(
    path: str, known_column: str, quoted: bool | None = None, columns: Sequence[str] = ()
) -> Cells:
    """In CSV and TSV, the header is the first line that names `known_column`, which also shows the delimiter.

    A table that has no header is given its `columns`.
    """
    if files := parquet_files(path):
        from pytest_model_matrix.datasets.table.parquet import Parquet

        return Parquet(path, files)
    top = list(itertools.islice(filled_lines(path), _MAX_TITLE_LINES))
    if not top:
        raise SetupError(f"{path}: the dataset is empty: it holds no samples")
    start, suffix = top[0].text.lstrip()[0], Path(path).suffix.lower()
    if start in "{[" and (suffix in (".json", ".jsonl") or not columns):
        return (JsonArray if start == "[" and suffix != ".jsonl" else JsonLines)(path, columns)
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_LENGTH))
    if columns:
        return _without_header(path, top, quoted, columns)
    for position, line in enumerate(top):
        # A lone column has no delimiter; the suffix still says whether quotes are syntax.
        delimiters = [it for it in _DELIMITERS if it in line.text]
        for delimiter in delimiters or ("," if path.lower().endswith(".csv") else "\t"):
            names = _header(line, delimiter)
            # Full rows above it would make this a row of data that happens to hold the word.
            under_titles = all(sum(map(bool, _header(it, delimiter))) < len(names) for it in top[:position])
            if positions_of(known_column, names) and under_titles:
                return Delimited(path, line, delimiter, quoted)
    names = _header(top[0], max(_DELIMITERS, key=top[0].text.count))
    raise no_column(path, known_column, names, ". If the table has no header row, name them in 'columns'")


def _without_header(path: str, top: list[Line], quoted: bool | None, columns: Sequence[str]) -> Cells:
    if len(top) > 1 and _EXCELS_HINT.fullmatch(top[0].text.strip()):
        top = top[1:]
    usual, first = "," if path.lower().endswith(".csv") else "\t", top[0]
    delimiter = max(
        usual + _DELIMITERS, key=lambda it: sum(len(_header(line, it)) == len(columns) for line in top)
    )
    if [name.casefold() for name in _header(first, delimiter)] == [name.casefold() for name in columns]:
        return Delimited(path, first, delimiter, quoted)
    return Delimited(path, Line(first.number, first.offset, ""), delimiter, quoted, columns)


@dataclass(frozen=True, slots=True)
class _Row:
    number: int  # of its first line
    offset: int
    cells: list[Any]


class _Lines(Cells):
    """A table that stays on disk. Only where each row begins is held."""

    counts_lines = True

    @abstractmethod
    def _rows(self, columns: Sequence[str], start: tuple[int, int] | None = None) -> Iterator[_Row]:
        """The cells of these columns, from the first row or from the one at this line number and offset."""

    @cached_property
    def _starts(self) -> tuple[Sequence[int], Sequence[int]]:
        numbers, offsets = array.array("q"), array.array("q")
        for row in self._rows([]):
            numbers.append(row.number)
            offsets.append(row.offset)
        return numbers, offsets

    def __len__(self) -> int:
        return len(self._starts[0])

    def number(self, index: int) -> int:
        return self._starts[0][index]

    def row(self, index: int, columns: Sequence[str]) -> list[Any]:
        return next(self._rows(columns, (self.number(index), self._starts[1][index]))).cells

    def column(self, name: str) -> Iterator[Any]:
        return (row.cells[0] for row in self._rows([name]))


class Delimited(_Lines):
    def __init__(
        self, path: str, header: Line, delimiter: str, quoted: bool | None, columns: Sequence[str] = ()
    ) -> None:
        self.path = path
        self.names = columns or _header(header, delimiter)
        self._header = header
        self._delimiter = delimiter
        if quoted is None:
            quoted = delimiter != "\t" or '"' in header.text or self._tsv_is_quoted()
        self._quoted = quoted

    def holds_lists(self, column: str) -> bool:
        return False

    def _rows(self, columns: Sequence[str], start: tuple[int, int] | None = None) -> Iterator[_Row]:
        header = f"{self.path}:{self._header.number}" if self._header.text else self.path
        positions = [position_of(column, self.names, header) for column in columns]
        width = len(self.names)
        for row in self._records(self._quoted, start):
            if len(row.cells) <= max(positions, default=0) or any(cell.strip() for cell in row.cells[width:]):
                names = "the header" if self._header.text else "'columns'"
                hint = f"; put quotes around text that holds {self._delimiter!r}"
                raise SetupError(
                    f"{self.path}:{row.number}: {len(row.cells)} fields, but {names} has {width}"
                    + (hint if len(row.cells) > width else "")
                )
            yield _Row(row.number, row.offset, [row.cells[position] for position in positions])

    def _records(self, quoted: bool, start: tuple[int, int] | None = None) -> Iterator[_Row]:
        lines = read_lines(self.path, *(start or (self._header.number, self._header.offset)))
        if start is None and self._header.text:
            next(lines)
        taken: list[Line] = []

        def texts() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line.text.rstrip("\r\n") + "\n"

        quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(
            texts(),
            delimiter=self._delimiter,
            quoting=quoting,  # type: ignore[arg-type]
            skipinitialspace=f"{self._delimiter} " in self._header.text,
            strict=True,
        )
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield _Row(taken[0].number, taken[0].offset, cells)
                taken.clear()
        except csv.Error as error:
            raise SetupError(
                f"{self.path}:{taken[0].number}: a quote is not closed where its field ends ({error}); "
                "double the quotes inside a field, or say 'quoted: false' if all quotes are text"
            ) from None

    def _tsv_is_quoted(self) -> bool:
        """Published TSV files hold quotes as text, but spreadsheets and pandas quote as in CSV."""
        doubled = literal = False
        doubtful = None
        for row in self._records(quoted=False):
            with_quotes = [cell for cell in row.cells if '"' in cell]
            if with_quotes and len(row.cells) != len(self.names) and not literal:
                return True  # a quoted field holds a tab or a line break
            for cell in with_quotes:
                if not _QUOTED_FIELD.fullmatch(cell):
                    # An opening quote alone is text only if the next rows stand by themselves.
                    literal = literal or cell[0] != '"' or not _QUOTED_FIELD.fullmatch(cell + '"')
                    doubtful = doubtful or (row, cell)
                elif '""' in cell[1:-1]:
                    doubled = True
                elif "," in cell or ";" in cell:
                    doubtful = doubtful or (row, cell)
                else:
                    literal = True  # no writer had a reason to quote this
            if literal:
                return False
        if doubtful is None or doubled:
            return doubled
        row, cell = doubtful
        if not _QUOTED_FIELD.fullmatch(cell) and len(self.names) > 1:
            return False
        raise SetupError(
            f"{self.path}:{row.number}: the quotes in {shorten(cell, 40)} may be text or a spreadsheet's "
            "quoting: say 'quoted: false' to keep them, or 'quoted: true'"
        )


class JsonLines(_Lines):
    def __init__(self, path: str, columns: Sequence[str]) -> None:
        self.path = path
        self._columns = columns
        self.names = list(self._parse(next(filled_lines(path))))

    def has(self, column: str) -> bool:
        return any(positions_of(column, list(self._parse(line))) for line in filled_lines(self.path))

    def _rows(self, columns: Sequence[str], start: tuple[int, int] | None = None) -> Iterator[_Row]:
        for line in read_lines(self.path, *(start or ())):
            if line.text.strip():
                cells = _chosen(self._parse(line), columns, f"{self.path}:{line.number}")
                yield _Row(line.number, line.offset, cells)

    def _parse(self, line: Line) -> dict[str, Any]:
        place = f"{self.path}:{line.number}"
        try:
            return _record(json.loads(line.text), self._columns, place, "one JSON object a line")
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too large")
            raise SetupError(
                f"{place}: expected one JSON object a line, or one array of them: {cause}"
            ) from None


class JsonArray(Cells):
    """It is held whole."""

    def __init__(self, path: str, columns: Sequence[str]) -> None:
        self.path = path
        with reading(path, "a JSON array"):
            rows = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        self._records = [
            _record(row, columns, self.place(at), "a JSON object") for at, row in enumerate(rows)
        ]
        self.names = list(self._records[0]) if rows else []

    def __len__(self) -> int:
        return len(self._records)

    def has(self, column: str) -> bool:
        return any(positions_of(column, list(record)) for record in self._records)

    def row(self, index: int, columns: Sequence[str]) -> list[Any]:
        return _chosen(self._records[index], columns, self.place(index))


def _record(value: Any, columns: Sequence[str], place: str, expected: str) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    cells = value if isinstance(value, list) else [value]
    if not columns or len(cells) != len(columns):
        raise SetupError(f"{place}: expected {expected}, or a value for each of 'columns'")
    return dict(zip(columns, cells, strict=True))


def _chosen(record: dict[str, Any], columns: Sequence[str], place: str) -> list[Any]:
    names = list(record)
    return [record[names[position_of(column, names, place)]] for column in columns]


def _header(line: Line, delimiter: str) -> list[str]:
    names = next(csv.reader([line.text[:_MAX_FIELD_LENGTH]], delimiter=delimiter, skipinitialspace=True))
    return [name.strip() for name in names]
