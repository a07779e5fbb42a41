"""The file under `labels`: which pictures are samples, and the label of each."""

import csv
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePosixPath

from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.labels import (
    LABEL_NAMES,
    ClassNumbers,
    Labels,
    WrittenLabels,
    labels_in_lines,
)
from pytest_model_matrix.datasets.lines import Line, filled_lines, shorten
from pytest_model_matrix.datasets.pictures import stored_name
from pytest_model_matrix.datasets.table.cells import position_of
from pytest_model_matrix.errors import SetupError

_DELIMITERS = "\t,; "
_FILE_COLUMN = re.compile(r"(image|img|picture|photo|file)?[ _-]?(file)?[ _-]?(name|path|id)?", re.IGNORECASE)
_LABEL_COLUMNS = (*LABEL_NAMES, "class", "category")
_MAX_TITLE_LINES = 20
_DIGITS = re.compile(r"[0-9]+")

_Entry = tuple[Line, str, str]  # the picture and its label


class PictureList:
    def __init__(self, keys: Images, pictures: list[str], classes: list[str]) -> None:
        """`pictures` are all those in the folder, relative to it and in sorted order."""
        self._keys = keys
        self._pictures = pictures
        self._classes = classes
        self._by_stem: dict[str, list[str]] = {}
        for picture in pictures:
            self._by_stem.setdefault(unicodedata.normalize("NFC", os.path.splitext(picture)[0]), []).append(
                picture
            )

    def read(self, path: str, file_columns: Sequence[str]) -> tuple[list[str], Labels]:
        keys = self._keys
        lines = [line for line in filled_lines(path) if line.text.strip(_DELIMITERS + "\r\n")]
        if not lines:
            raise SetupError(f"{path}: the dataset is empty: it lists no pictures")
        first = lines[0]
        if keys.columns:
            fitting = (it for it in _DELIMITERS if len(_cells(first, it)) == len(keys.columns))
            delimiter = next(fitting, _DELIMITERS[0])
            lines = lines[1:] if _cells(first, delimiter) == keys.columns else lines
            entries = self._by_columns(path, lines, keys.columns, delimiter, file_columns)
        elif not self._split(first) and ClassNumbers(self._classes).number(first.text.strip()) is not None:
            return self._in_order(path), labels_in_lines(path, self._classes)
        elif header := self._header(lines, file_columns):
            position, names, delimiter = header
            entries = self._by_columns(path, lines[position + 1 :], names, delimiter, file_columns)
        elif keys.label or file_columns:
            raise SetupError(f"{path} has no header row with that column; if it has none, give 'columns'")
        else:
            entries = [self._entry(path, line) for line in lines]
        labels = [(f"{path}:{line.number}", label) for line, _, label in entries]
        return [file for _, file, _ in entries], WrittenLabels(lambda: labels, self._classes)

    def _header(self, lines: list[Line], file_columns: Sequence[str]) -> tuple[int, list[str], str] | None:
        """Its position under any title, its names and its delimiter.

        Only known words make one, or a first line whose picture is missing would be passed over.
        """
        wanted = [*file_columns, *([self._keys.label] if self._keys.label else _LABEL_COLUMNS)]
        known = {name.casefold() for name in wanted}
        for position, line in enumerate(lines[:_MAX_TITLE_LINES]):
            if self._split(line):
                break
            delimiter = next((it for it in _DELIMITERS if it in line.text.strip()), None)
            if delimiter is None or len(_cells(line, delimiter)) > len(_cells(lines[-1], delimiter)):
                continue
            names = [cell.strip() for cell in _cells(line, delimiter)]
            words = [name for name in names if name and name not in self._classes]
            if any(word.casefold() in known or _FILE_COLUMN.fullmatch(word) for word in words):
                return position, names, delimiter
        return None

    def _by_columns(
        self, path: str, lines: list[Line], names: list[str], delimiter: str, file_columns: Sequence[str]
    ) -> list[_Entry]:
        rows = [_cells(line, delimiter) for line in lines]
        for line, cells in zip(lines, rows, strict=True):
            if len(cells) < len(names) or any(cells[len(names) :]):
                raise SetupError(
                    f"{path}:{line.number}: {len(cells)} fields, but there are {len(names)} columns"
                )
        if not rows:
            return []
        if file_columns:
            file = position_of(file_columns[0], names, path)
        else:
            # A row's number may happen to be the name of a picture, so a whole name counts for more.
            def likeness(at: int) -> tuple[bool, bool, bool]:
                name = rows[0][at]
                is_named = bool(names[at] and _FILE_COLUMN.fullmatch(names[at]))
                return bool(stored_name(self._keys.path, _posix(name))), is_named, bool(self._files(name))

            file = max(range(len(names)), key=likeness)
        label = self._label_position(path, names, file)
        return [
            (line, self._file(path, line, it[file]), it[label]) for line, it in zip(lines, rows, strict=True)
        ]

    def _label_position(self, path: str, names: list[str], file: int) -> int:
        if self._keys.label:
            return position_of(self._keys.label, names, path)
        others = [at for at, name in enumerate(names) if name and at != file]
        likely = [at for at in others if names[at].lower() in _LABEL_COLUMNS] or others
        if len(likely) != 1:
            raise SetupError(
                f"{path}: say with 'label' which of {shorten(', '.join(names))} holds the labels"
            )
        return likely[0]

    def _entry(self, path: str, line: Line) -> _Entry:
        if found := self._split(line):
            return line, self._file(path, line, found[0]), found[1]
        name, *rest = re.split(f"[{_DELIMITERS}]+", line.text.strip())
        if rest:
            self._file(path, line, name)
        raise SetupError(
            f"{path}:{line.number}: expected 'file label', as in 'cat.jpg 3', not {shorten(line.text)!r}"
        )

    def _split(self, line: Line) -> tuple[str, str] | None:
        """The name of a picture and the field after it. Either may hold the delimiter, without quotes."""
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter, skips_spaces=False)
            for end in reversed(range(1, len(cells))):
                if self._files(name := delimiter.join(cells[:end])):
                    rest = delimiter.join(cells[end:]).strip(_DELIMITERS + '"')
                    return name, rest if rest in self._classes else rest.split(delimiter)[0].strip('"')
        return None

    def _in_order(self, path: str) -> list[str]:
        def by_number(name: str) -> str:
            return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)

        for one, other in zip(self._pictures, sorted(self._pictures, key=by_number), strict=True):
            if one != other:
                raise SetupError(
                    f"{path} holds only labels, and {one} may come before or after {other}: "
                    "write each picture's name before its label"
                )
        return self._pictures

    def _files(self, name: str) -> list[str]:
        """Those that it names, with or without a suffix."""
        found = stored_name(self._keys.path, _posix(name))
        return [found] if found else self._by_stem.get(unicodedata.normalize("NFC", _posix(name)), [])

    def _file(self, path: str, line: Line, name: str) -> str:
        place, relative = f"{path}:{line.number}", PurePosixPath(_posix(name))
        # Only what lies in the folder counts towards the dataset's digest.
        if relative.is_absolute() or ".." in relative.parts:
            raise SetupError(f"{place}: {relative} must be relative to 'path', and inside it")
        files = self._files(name)
        if not files:
            raise SetupError(f"{place}: there is no file {shorten(str(relative))} in {self._keys.path}")
        if len(files) > 1:
            raise SetupError(f"{place}: {relative} may be {' or '.join(files)}; write its suffix")
        return files[0]


def _posix(name: str) -> str:
    return str(PurePosixPath(name.strip().replace("\\", "/")))


def _cells(line: Line, delimiter: str, *, skips_spaces: bool = True) -> list[str]:
    try:
        return next(
            csv.reader([line.text.strip(" \r\n")], delimiter=delimiter, skipinitialspace=skips_spaces)
        )
    except csv.Error:
        return [line.text]
