"""Reading a YAML file into nodes.

PyYAML's loaders would make `no` false and `3.10` 3.1, keep the last of two equal keys, and overflow the
stack on deep nesting. So only its parser is used, and every scalar stays text until its field is known.
"""

import re
from pathlib import Path
from typing import Any

import yaml

from harness.errors import MatrixError
from harness.matrix import nodes
from harness.matrix.nodes import Mapping, Node, Place, Problems, Scalar, Style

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
            node = nodes.scalar(place, event.value, Style.QUOTED if event.style or event.tag else Style.PLAIN)
        elif depth > nodes.MAX_DEPTH:
            raise nodes.too_deep(place)
        elif event_type is yaml.SequenceStartEvent:
            node = nodes.sequence(place, self._children(yaml.SequenceEndEvent, depth))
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
        for base in nodes.items_of(entries.pop("<<", None)):
            if isinstance(base, Mapping):
                entries = {**base.entries, **entries}
                key_places = {**base.key_places, **key_places}
            else:
                self._problems.add(base.place, "'<<' merges a mapping, as in `<<: *anchor`")
        return nodes.mapping(place, entries, key_places)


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
