"""YAML as it was typed, with positions, and the list of what is wrong with it.

PyYAML's loaders would make `no` false and `3.10` 3.1, keep the last of two equal keys, and overflow the
stack on deep nesting. So only its parser is used, and every scalar stays text until its field is known.
"""

import os
import re
from collections.abc import Iterable
from enum import Enum, auto
from pathlib import Path
from typing import Any

import yaml
from msgspec import Struct

from pytest_model_matrix.display import redact
from pytest_model_matrix.errors import MatrixError, suggest

MAX_DEPTH = 64
MAX_VALUES = 2_000_000
MAX_PROBLEMS_SHOWN = 50
_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)

_QUOTE_STARS = "a value that starts with * needs quotes, as in ['*.py']"
_HINTS = [
    (r"^ *\t|^ *-\t", "indent with spaces, not tabs"),
    (r"^```", "remove the Markdown fence"),
    (r"[\[{,][^'\"]*\$\{", "inside [...] or {...}, put quotes around a value with ${name}: ['${model}/x']"),
    (r"(^|[\[,:-])\s*\*", _QUOTE_STARS),
    (r'"[^"]*\\', "in double quotes a backslash starts an escape; use single quotes"),
    (
        r"[\[{,]\s*[^'\"\s\[{,:][^'\"\[{,:]*[\[?]",
        "inside [...] or {...}, put quotes around a value with [ or ?",
    ),
    (r":\s+[^'\"\[{\s].*:(\s|$)", "put quotes around a value that holds ': '"),
]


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


def read_yaml(path: Path, problems: Problems) -> Node:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise MatrixError(f"{path}: cannot read it: {error.strerror}") from None
    try:
        return _Composer(path, data, problems).document()
    except yaml.MarkedYAMLError as error:
        raise MatrixError(_syntax_message(path, data, error)) from None
    except yaml.reader.ReaderError as error:
        place = Place(path, data.count(b"\n", 0, error.position) + 1, 1)
        raise MatrixError(f"{place}: {error.reason}; save the file as UTF-8 text") from None


class _Composer:
    def __init__(self, path: Path, data: bytes, problems: Problems) -> None:
        self._path = path
        self._problems = problems
        self._next_event: Any = _Parser(data).get_event
        self._anchors: dict[str, Node | None] = {}  # None while that node is still open

    def document(self) -> Node:
        found: list[Node] = []
        while not isinstance(event := self._next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(self._next_event(), depth=0)
                if not (isinstance(node, Scalar) and node.is_blank):
                    found.append(node)
        if not found:
            example = "tests: {hello: {command: [echo, hello]}}"
            raise MatrixError(
                f"{Place(self._path, 1, 1)}: the file is empty; the smallest matrix is `{example}`"
            )
        if len(found) > 1:
            raise MatrixError(
                f"{found[1].place}: a second YAML document starts here; remove the '---' above it"
            )
        return found[0]

    def _node(self, event: Any, depth: int) -> Node:
        mark = event.start_mark
        place = Place(self._path, mark.line + 1, mark.column + 1)
        event_type = type(event)
        if event_type is yaml.AliasEvent:
            return self._alias(event.anchor, place)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self._problems.add(
                place, "YAML takes a leading ! for a tag: put the value in quotes, or write 'not'"
            )
        if event.anchor:
            self._anchors[event.anchor] = None
        node: Node
        if event_type is yaml.ScalarEvent:
            node = scalar(place, event.value, Style.QUOTED if event.style or event.tag else Style.PLAIN)
        elif depth > MAX_DEPTH:
            raise too_deep(place)
        elif event_type is yaml.SequenceStartEvent:
            node = sequence(place, self._children(yaml.SequenceEndEvent, depth))
        else:
            node = self._mapping(place, self._children(yaml.MappingEndEvent, depth))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, end: type, depth: int) -> list[Node]:
        children = []
        while type(event := self._next_event()) is not end:
            children.append(self._node(event, depth + 1))
        return children

    def _alias(self, name: str, place: Place) -> Node:
        if name not in self._anchors:
            raise MatrixError(f"{place}: there is no anchor &{name}; {_QUOTE_STARS}")
        node = self._anchors[name]
        if node is None:
            raise MatrixError(f"{place}: a cycle: the alias *{name} is inside &{name} itself")
        return node

    def _mapping(self, place: Place, children: list[Node]) -> Mapping:
        entries: dict[str, Node] = {}
        key_places: dict[str, Place] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                self._problems.add(key.place, "a key must be text; put it in quotes")
            elif key.text in entries:
                first = key_places[key.text].line
                self._problems.add(key.place, f"duplicate key {key.text!r}: it is also on line {first}")
            else:
                entries[key.text] = value
                key_places[key.text] = key.place
        for base in items_of(entries.pop("<<", None)):
            if isinstance(base, Mapping):
                entries = {**base.entries, **entries}
                key_places = {**base.key_places, **key_places}
            else:
                self._problems.add(base.place, "'<<' merges a mapping, as in `<<: *anchor`")
        return mapping(place, entries, key_places)


def _syntax_message(path: Path, data: bytes, error: yaml.MarkedYAMLError) -> str:
    mark = error.problem_mark
    assert mark is not None
    message = f"{Place(path, mark.line + 1, mark.column + 1)}: not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line != mark.line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    line = b"".join(data.splitlines()[mark.line : mark.line + 1])[:1000].decode(errors="replace")
    hint = next((hint for pattern, hint in _HINTS if re.search(pattern, line)), None)
    # The parser often stumbles only on a later line.
    if pasted := re.search(rb"(?m)(:|^ *-?)\xc2\xa0", data):
        number = data.count(b"\n", 0, pasted.start()) + 1
        hint = f"line {number} has a no-break space, which YAML does not take for a space"
    return f"{message}; {hint}" if hint else message
