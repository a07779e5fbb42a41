"""YAML as it was typed, with positions, and the list of what is wrong with it."""

import os
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path

from msgspec import Struct

from harness.errors import MatrixError, suggest
from harness.redaction import redact

MAX_DEPTH = 64
MAX_VALUES = 2_000_000
MAX_PROBLEMS_SHOWN = 50


class Place(Struct, frozen=True, gc=False):
    file: Path
    line: int
    column: int

    def __str__(self) -> str:
        here = Path.cwd()
        shown = os.path.relpath(self.file) if self.file.is_relative_to(here) else self.file
        return f"{shown}:{self.line}:{self.column}"


class Style(Enum):
    PLAIN = auto()
    QUOTED = auto()
    SUPPLIED = auto()  # plain text that a name stood for, which may well be empty


class Scalar(Struct, eq=False, gc=False):
    place: Place
    text: str
    style: Style
    has_names: bool
    size: int = 1
    depth: int = 0

    @property
    def is_blank(self) -> bool:
        """Nothing was typed after the colon."""
        return not self.text and self.style is Style.PLAIN

    @property
    def is_null(self) -> bool:
        return self.style is not Style.QUOTED and self.text in ("", "~", "null", "Null", "NULL")


class Sequence(Struct, eq=False, gc=False):
    place: Place
    items: list["Node"]
    has_names: bool
    size: int
    depth: int


class Mapping(Struct, eq=False, gc=False):
    place: Place
    entries: dict[str, "Node"]
    key_places: dict[str, Place]
    has_names: bool
    size: int
    depth: int


Node = Scalar | Sequence | Mapping


def scalar(place: Place, text: str, style: Style = Style.QUOTED) -> Scalar:
    return Scalar(place, text, style, "$" in text)


def sequence(place: Place, items: list[Node]) -> Sequence:
    return Sequence(place, items, *_measure(place, items))


def mapping(place: Place, entries: dict[str, Node], key_places: dict[str, Place]) -> Mapping:
    has_names, size, depth = _measure(place, entries.values())
    return Mapping(place, entries, key_places, has_names or "$" in "".join(entries), size, depth)


def items_of(node: Node | None) -> list[Node]:
    """Wherever a list is expected, a single item will do."""
    if node is None:
        return []
    return node.items if isinstance(node, Sequence) else [node]


def describe(node: Node) -> str:
    if isinstance(node, Scalar):
        return repr(node.text) if node.text else "nothing"
    return "a list" if isinstance(node, Sequence) else "a mapping"


def _measure(place: Place, children: Iterable[Node]) -> tuple[bool, int, int]:
    """Aliases and names share nodes, so a short file can stand for a huge tree."""
    has_names, size, depth = False, 1, 0
    for child in children:
        has_names = has_names or child.has_names
        size += child.size
        if child.depth > depth:
            depth = child.depth
    if size > MAX_VALUES:
        raise MatrixError(
            f"{place}: with its aliases and names, this holds over {MAX_VALUES:,} values (the limit)"
        )
    if depth >= MAX_DEPTH:
        raise too_deep(place)
    return has_names, size, depth + 1


def too_deep(place: Place) -> MatrixError:
    return MatrixError(f"{place}: this nests more than {MAX_DEPTH} levels deep (the limit)")


class Invalid(Exception):
    """This value cannot be used, and the reason is already among the problems."""


class Problems:
    """Gathers mistakes, so that one run reports them all."""

    def __init__(self) -> None:
        self.subject = ""  # what is being read, such as "tests.quant2"
        self._found: dict[tuple[Place, str], str] = {}

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, place: Place, message: str) -> Invalid:
        """Record a mistake once, however many tests inherit it. Raise the result to give up on the value."""
        self._found.setdefault((place, message), f"{self.subject}: " if self.subject else "")
        return Invalid()

    def mapping(self, node: Node, known: Iterable[str] | None = None) -> Mapping:
        if not isinstance(node, Mapping):
            raise self.add(node.place, f"expected a mapping (key: value), found {describe(node)}")
        if known is not None:
            for key in node.entries.keys() - known:
                self.add(node.key_places[key], f"unknown key {key!r}{suggest(key, known)}")
        return node

    def text(self, node: Node) -> str:
        if not isinstance(node, Scalar):
            raise self.add(
                node.place, f"expected text, found {describe(node)}; if it is text, put it in quotes"
            )
        return node.text

    def error(self, *last: str) -> MatrixError:
        ordered = sorted(self._found, key=lambda found: (found[0].file, found[0].line, found[0].column))
        lines = [redact(f"{place}: {self._found[place, message]}{message}") for place, message in ordered]
        if len(lines) > MAX_PROBLEMS_SHOWN:
            lines[MAX_PROBLEMS_SHOWN:] = [f"... and {len(lines) - MAX_PROBLEMS_SHOWN} more"]
        return MatrixError(*lines, *last)
