"""Text files, read a line at a time, and files of labels."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pytest_model_matrix.datasets.rows import reading
from pytest_model_matrix.datasets.samples import Labels
from pytest_model_matrix.errors import Failure, suggest

# Spreadsheets and numpy.savetxt write whole numbers as 3.0 and 3.000e+00.
_NUMBER = re.compile(r"\+?[0-9]{1,15}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    offset: int
    text: str  # with its ending


def read_lines(path: str, number: int = 1, offset: int = 0) -> Iterator[Line]:
    """The lines of a UTF-8 file, from the one that has this number and byte offset.

    Only LF, CRLF and CR end a line: Unicode's other separators belong to the text.
    """
    with reading(path, "text"), open(path, "rb") as file:
        file.seek(offset)
        # In Latin-1 a character is a byte, which gives the offsets.
        with io.TextIOWrapper(file, encoding="latin-1", newline="") as raw_lines:
            for raw in raw_lines:
                try:
                    text = raw.encode("latin-1").decode("utf-8-sig")
                except UnicodeDecodeError as error:
                    raise Failure(
                        f"{path}:{number}: byte {error.start + 1} is not UTF-8; save the file as UTF-8 text"
                    ) from None
                yield Line(number, offset, text)
                number += 1
                offset += len(raw)


def filled_lines(path: str) -> Iterator[Line]:
    return (line for line in read_lines(path) if line.text.strip())


class ClassNumbers:
    """Turns labels as written, numbers or the names in `classes`, into class numbers."""

    def __init__(self, classes: Sequence[str] = ()) -> None:
        self._by_name = {name: number for number, name in enumerate(classes)}
        # Where a class is named "1", the label 1 cannot also mean the second class.
        self._takes_numbers = not any(_NUMBER.fullmatch(name) for name in classes)

    def parse(self, label: str, place: str, advice: str = "") -> int:
        label = label.strip()
        if label in self._by_name:
            return self._by_name[label]
        if self._takes_numbers and _NUMBER.fullmatch(label):
            number = float(label)
            if number.is_integer() and number < (len(self._by_name) or 2**53):
                return int(number)
        if not label:
            raise Failure(f"{place}: the label is empty")
        if self._by_name:
            hint = suggest(label, self._by_name)
            raise Failure(f"{place}: the label {shorten(label)!r} is not one of 'classes'{hint}")
        raise Failure(f"{place}: the label {shorten(label)!r} is not a class number{advice}")


def read_labels(path: str) -> Labels:
    """A file with one class number a line."""
    classes = ClassNumbers()
    numbers = (classes.parse(line.text, f"{path}:{line.number}") for line in filled_lines(path))
    return np.fromiter(numbers, np.int64)


def shorten(text: str, limit: int = 80) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
