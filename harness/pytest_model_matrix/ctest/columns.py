"""The axes of a family: what differs between its members' texts, and the loops that would give them."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from pytest_model_matrix.ctest.entries import TestEntry, new_name
from pytest_model_matrix.matrix.names import as_written

Tokens = tuple[str, ...]

_SAMPLE_ROWS = 8
_TOKEN = re.compile(r"\$\$|\$\{[^}]*\}|[^\W\d_]+|\d+(?:\.\d+)*|.", re.DOTALL)
_FINE_TOKEN = re.compile(r"\$\$|\$\{[^}]*\}|[^\W\d_]+|\d+|.", re.DOTALL)


def tokens_of(text: str) -> Tokens:
    return tuple(_TOKEN.findall(text))


class Columns:
    """Each axis's value in every member. No axis gets a name that is `taken`."""

    def __init__(self, taken: Collection[str], *, by_token: bool) -> None:
        """With `by_token`, a text such as `420_8x8` may give several axes."""
        self._taken = taken
        self.by_token = by_token
        self._texts: dict[str, list[Tokens]] = {}
        self.values: dict[str, list[Any]] = {}

    def template(self, column: Sequence[Tokens], hint: str) -> str:
        """One text that gives each of the column's, with further axes where the known ones will not do."""
        if len(set(column)) == 1:
            return "".join(column[0])
        if self.by_token:  # 1.5 may be two loops' values
            column = [tuple(_FINE_TOKEN.findall("".join(text))) for text in column]
        if known := _in_terms_of(self._texts, column):
            return known
        prefix, middles, suffix = trim(column)
        for parted in (list(map(_words, middles)), [[(it,) for it in text] for text in middles]):
            if self.by_token and len(parted[0]) > 1 and len(set(map(len, parted))) == 1:
                return prefix + "".join(self.template(it, hint) for it in zip(*parted, strict=True)) + suffix
        axis = self.add(["".join(tokens) for tokens in middles], hint)
        self._texts[axis] = middles
        return prefix + as_written(axis) + suffix

    def add(self, values: list[Any], hint: str) -> str:
        axis = new_name(hint, {*self._taken, *self.values})
        self.values[axis] = values
        return axis

    def matrix(self, own: Sequence[TestEntry], name: str) -> TestEntry:
        """`own` has each member's further settings. The axes that `name` uses come first in a row."""
        in_order = sorted(self.values, key=lambda axis: as_written(axis) not in name)
        columns = {axis: self.values[axis] for axis in in_order} | ({"set": list(own)} if any(own) else {})
        matrix: TestEntry = {}
        for loop in _loops(columns, len(own)):
            (axis, values), *others = loop.items()
            if others or not all(value and isinstance(value, str) for value in values):
                axis = new_name("case", {*self._taken, *columns, *matrix})
                rows = (zip(loop, row, strict=True) for row in zip(*loop.values(), strict=True))
                values = [{key: value for key, value in row if value != {}} for row in rows]
            matrix[axis] = values
        return matrix


def _words(text: Tokens) -> list[Tokens]:
    return [tuple(word) for _, word in itertools.groupby(text, key=lambda token: token[0].isalnum())]


def _loops(columns: Mapping[str, list[Any]], count: int) -> list[Mapping[str, list[Any]]]:
    """The rows as nested loops, the outermost first. A loop may set several axes at once."""
    for size in (size for size in range(2, count // 2 + 1) if count % size == 0):
        inner = {axis: it[:size] for axis, it in columns.items() if it[size:] == it[:-size]}
        outer = {
            axis: it[::size]
            for axis, it in columns.items()
            if axis not in inner and all(it[start::size] == it[::size] for start in range(size))
        }
        if inner.keys() - {"set"} and outer.keys() - {"set"} and len(inner) + len(outer) == len(columns):
            return [*_loops(outer, count // size), inner]
    return [columns]


def trim(column: Sequence[Tokens], *, may_be_empty: bool = False) -> tuple[str, list[Tokens], str]:
    """What all the texts start with, what then differs, and what all end with."""

    def common(texts: Sequence[Tokens]) -> int:
        length = 0
        shortest = min(map(len, texts)) - (not may_be_empty)
        while length < shortest and all(text[length] == texts[0][length] for text in texts):
            length += 1
        # What differs starts and ends with a whole word.
        while (
            length
            and not may_be_empty
            and not all(text[length][-1].isalnum() or len(text[length]) > 1 for text in texts)
        ):
            length -= 1
        return length

    start = common(column)
    end = common([text[start:][::-1] for text in column])
    first = column[0]
    middles = [text[start : len(text) - end] for text in column]
    return "".join(first[:start]), middles, "".join(first[len(first) - end :])


def _in_terms_of(axes: Mapping[str, Sequence[Tokens]], column: Sequence[Tokens]) -> str | None:
    """One template over the axes that gives each text of the column, if there is one."""
    by_reference = {as_written(axis): values for axis, values in axes.items()}
    # In a single row two axes may be equal, or a value may turn up by chance; so guess from several.
    for sample in range(0, len(column), math.ceil(len(column) / _SAMPLE_ROWS)):
        known = sorted(((it[sample], name) for name, it in by_reference.items()), key=lambda it: -len(it[0]))
        guess, rest = [], column[sample]
        while rest:
            starting = ((value, name) for value, name in known if value and rest[: len(value)] == value)
            value, token = next(starting, (rest[:1], rest[0]))
            guess.append(token)
            rest = rest[len(value) :]
        texts = (
            "".join("".join(by_reference[it][row]) if it in by_reference else it for it in guess)
            for row in range(len(column))
        )
        if all(text == "".join(wanted) for text, wanted in zip(texts, column, strict=True)):
            return "".join(guess)
    return None
