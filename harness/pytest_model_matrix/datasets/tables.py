"""Reading chosen columns from CSV, TSV and JSON Lines, in passes or a row at a time."""

import csv
import itertools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pytest_model_matrix.datasets.lines import Line, filled_lines, read_lines, shorten
from pytest_model_matrix.errors import SetupError, suggest

_DELIMITERS = "\t,;|"
_MAX_TITLE_LINES = 20
_MAX_FIELD_LENGTH = 2**26
_QUOTED_FIELD = re.compile(r'"(?:[^"]|"")*+"')


@dataclass(frozen=True, slots=True)
class Row:
    number: int  # of its first line
    offset: int
    cells: list[str]


class Table(ABC):
    @abstractmethod
    def rows(self, columns: Sequence[str], start: tuple[int, int] | None = None) -> Iterator[Row]:
        """The cells of these columns, from the first row or from the one at this line number and offset."""

    @abstractmethod
    def has(self, column: str) -> bool: ...


def open_table(path: str, known_column: str, quoted: bool | None, columns: Sequence[str] = ()) -> Table:
    """The header is the first line that names `known_column`, which also shows the delimiter.

    A table that has no header is given its `columns`.
    """
    top = list(itertools.islice(filled_lines(path), _MAX_TITLE_LINES))
    if not top:
        raise SetupError(f"{path}: the dataset is empty: it holds no samples")
    if not columns and top[0].text.lstrip().startswith(("{", "[")):
        return JsonLines(path)
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_LENGTH))
    if columns:
        return _without_header(path, top[0], quoted, columns)
    for position, line in enumerate(top):
        # A lone column has no delimiter; the suffix still says whether quotes are syntax.
        delimiters = [it for it in _DELIMITERS if it in line.text]
        for delimiter in delimiters or ("," if path.lower().endswith(".csv") else "\t"):
            names = _header(line, delimiter)
            # Full rows above it would make this a row of data that happens to hold the word.
            under_titles = all(sum(map(bool, _header(it, delimiter))) < len(names) for it in top[:position])
            if _positions(known_column, names) and under_titles:
                return Delimited(path, line, delimiter, quoted)
    raise _no_column(path, known_column, _header(top[0], max(_DELIMITERS, key=top[0].text.count)))


def _without_header(path: str, first: Line, quoted: bool | None, columns: Sequence[str]) -> Table:
    usual = "," if path.lower().endswith(".csv") else "\t"
    delimiter = next((it for it in usual + _DELIMITERS if len(_header(first, it)) == len(columns)), usual)
    if [name.casefold() for name in _header(first, delimiter)] == [name.casefold() for name in columns]:
        return Delimited(path, first, delimiter, quoted)
    return Delimited(path, Line(0, 0, ""), delimiter, quoted, columns)


class Delimited(Table):
    def __init__(
        self, path: str, header: Line, delimiter: str, quoted: bool | None, columns: Sequence[str] = ()
    ) -> None:
        self.path = path
        self.columns = columns or _header(header, delimiter)
        self._header = header
        self._delimiter = delimiter
        if quoted is None:
            quoted = delimiter != "\t" or '"' in header.text or self._tsv_is_quoted()
        self._quoted = quoted

    def has(self, column: str) -> bool:
        return bool(_positions(column, self.columns))

    def rows(self, columns: Sequence[str], start: tuple[int, int] | None = None) -> Iterator[Row]:
        positions = [self._position(column) for column in columns]
        width = len(self.columns)
        for row in self._records(self._quoted, start):
            place = f"{self.path}:{row.number}"
            if len(row.cells) <= max(positions) or any(cell.strip() for cell in row.cells[width:]):
                names = "the header" if self._header.text else "'columns'"
                hint = f"; put quotes around text that holds {self._delimiter!r}"
                raise SetupError(
                    f"{place}: {len(row.cells)} fields, but {names} has {width}"
                    + (hint if len(row.cells) > width else "")
                )
            yield Row(row.number, row.offset, [row.cells[position] for position in positions])

    def _position(self, column: str) -> int:
        positions = _positions(column, self.columns)
        if not positions:
            raise _no_column(self.path, column, self.columns)
        if len(positions) > 1:
            raise SetupError(f"{self.path}:{self._header.number}: two columns are named {column!r}")
        return positions[0]

    def _records(self, quoted: bool, start: tuple[int, int] | None = None) -> Iterator[Row]:
        lines = read_lines(self.path, *(start or (self._header.number or 1, self._header.offset)))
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
                    yield Row(taken[0].number, taken[0].offset, cells)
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
            if with_quotes and len(row.cells) != len(self.columns) and not literal:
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
        if not _QUOTED_FIELD.fullmatch(cell) and len(self.columns) > 1:
            return False
        raise SetupError(
            f"{self.path}:{row.number}: the quotes in {shorten(cell, 40)} may be text or a spreadsheet's "
            "quoting: say 'quoted: false' to keep them, or 'quoted: true'"
        )


class JsonLines(Table):
    def __init__(self, path: str) -> None:
        self.path = path

    def has(self, column: str) -> bool:
        return any(_positions(column, list(self._parse(line))) for line in filled_lines(self.path))

    def rows(self, columns: Sequence[str], start: tuple[int, int] | None = None) -> Iterator[Row]:
        for line in read_lines(self.path, *(start or ())):
            if line.text.strip():
                record = self._parse(line)
                yield Row(line.number, line.offset, [self._cell(record, column, line) for column in columns])

    def _parse(self, line: Line) -> dict[str, Any]:
        try:
            record = json.loads(line.text)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too large")
            raise SetupError(f"{self.path}:{line.number}: expected one JSON object a line: {cause}") from None
        if not isinstance(record, dict):
            raise SetupError(f"{self.path}:{line.number}: expected one JSON object a line")
        return record

    def _cell(self, record: dict[str, Any], column: str, line: Line) -> str:
        place, names = f"{self.path}:{line.number}", list(record)
        positions = _positions(column, names)
        if len(positions) != 1:
            raise _no_column(place, column, names)
        value = record[names[positions[0]]]
        if value is None or isinstance(value, list | dict):
            raise SetupError(f"{place}: {column!r} is {shorten(json.dumps(value), 40)}, not text or a number")
        return value if isinstance(value, str) else json.dumps(value)


def _header(line: Line, delimiter: str) -> list[str]:
    names = next(csv.reader([line.text[:_MAX_FIELD_LENGTH]], delimiter=delimiter, skipinitialspace=True))
    return [name.strip() for name in names]


def _positions(column: str, names: Sequence[str]) -> list[int]:
    exact = [position for position, name in enumerate(names) if name == column]
    return exact or [position for position, name in enumerate(names) if name.casefold() == column.casefold()]


def _no_column(place: str, column: str, names: Sequence[str]) -> SetupError:
    listed = shorten(", ".join(map(repr, names)), 200)
    return SetupError(
        f"{place}: no column named {column!r}{suggest(column, names)}; the columns are {listed}"
    )
