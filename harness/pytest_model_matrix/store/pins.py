"""Writing a checksum or a commit into a matrix file, and changing no other byte."""

import codecs
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.files import replace_contents
from pytest_model_matrix.store.keys import HEX_DIGITS

_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_BOM = "\ufeff"
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")  # YAML counts lines by all of these.
_BLANKS = ("", "~", "null", "Null", "NULL")


class DownloadEntry:
    """The mapping that holds one download's `url`, as it stands in its file now."""

    def __init__(self, file: Path, keys: Sequence[str]) -> None:
        self._file = file.resolve()
        data = self._file.read_bytes()
        self._encoding = _ENCODINGS.get(data[:2], "utf-8")
        try:
            text = data.decode(self._encoding)
            self._bom = _BOM if text.startswith(_BOM) else ""
            self._text = text.removeprefix(_BOM)
            documents = list(yaml.compose_all(self._text, _Loader))
        except (UnicodeError, yaml.YAMLError):
            raise SetupError(f"{file} cannot be read as YAML") from None
        self._line_starts = [0, *(found.end() for found in _LINE_BREAK.finditer(self._text))]
        node: Node | None = next((it for it in documents if isinstance(it, MappingNode)), None)
        for key in keys:
            node = _child(node, key)
        if not isinstance(node, MappingNode) or not node.value:
            raise SetupError(f"{'.'.join(keys)} is not written out as a mapping in {file}")
        self._mapping = node
        self._pairs: dict[str, tuple[Node, Node]] = {key.value: (key, value) for key, value in node.value}

    @property
    def algorithm(self) -> str:
        """The one whose key was left blank, if any."""
        return next((algorithm for algorithm in HEX_DIGITS if algorithm in self._pairs), "sha256")

    def write(self, digits: str) -> None:
        start, end, text = self._filling(digits) if self.algorithm in self._pairs else self._addition(digits)
        self._replace(start, end, text)

    def replace_url(self, old: str, new: str) -> bool:
        """Say whether it could: the URL must be written out here, and not come from an option."""
        _, urls = self._pairs.get("url", (None, None))
        for node in urls.value if isinstance(urls, SequenceNode) else filter(None, [urls]):
            start, end = self._span(node)
            if str(node.value).strip() == old and (at := self._text.find(old, start, end)) >= 0:
                self._replace(at, at + len(old), new)
                return True
        return False

    def _replace(self, start: int, end: int, text: str) -> None:
        edited = self._bom + self._text[:start] + text + self._text[end:]
        replace_contents(self._file, edited.encode(self._encoding))

    def _filling(self, digits: str) -> tuple[int, int, str]:
        key, value = self._pairs[self.algorithm]
        start, end = self._span(value)
        key_end = self._span(key)[1]
        if value.value == digits:  # Another asset is an alias of this one, and came first.
            return 0, 0, ""
        if value.value not in _BLANKS or start < key_end:
            raise SetupError(f"its {self.algorithm} comes from an option or an alias")
        if start < end:
            return start, end, digits
        colon = re.compile(r"([ \t]*:)?").match(self._text, key_end)
        assert colon is not None
        return key_end, colon.end(), f"{colon.group() or ':'} {digits}"

    def _addition(self, digits: str) -> tuple[int, int, str]:
        first_key = self._mapping.value[0][0]
        first_start = self._span(first_key)[0]
        pair = f"{self.algorithm}: {digits}"
        newline = "\r\n" if "\r\n" in self._text else "\n" if "\n" in self._text else "\r"
        line_break = newline + " " * first_key.start_mark.column
        separator = ", " if self._mapping.flow_style else line_break
        at = self._end_of_url()
        if at is None:
            return first_start, first_start, pair + separator
        if not self._mapping.flow_style:
            # Past the comment that may follow the URL.
            line_end = _LINE_BREAK.search(self._text, at)
            at = line_end.start() if line_end else len(self._text)
        return at, at, separator + pair

    def _end_of_url(self) -> int | None:
        """None if the URL comes through an alias, whose position is that of its anchor."""
        if "url" not in self._pairs:
            return None
        key, value = self._pairs["url"]
        passed = self._span(key)[1]
        is_block_list = isinstance(value, SequenceNode) and not value.flow_style
        for start, end in map(self._span, value.value if is_block_list else [value]):
            if start < passed:
                return None
            passed = end
        return len(self._text[:passed].rstrip())

    def _span(self, node: Node) -> tuple[int, int]:
        start, end = (self._line_starts[mark.line] + mark.column for mark in (node.start_mark, node.end_mark))
        return start, end


def _child(node: Node | None, name: str) -> Node | None:
    if not isinstance(node, MappingNode):
        return None
    children: dict[str, Node] = {key.value: value for key, value in node.value if isinstance(key, ScalarNode)}
    merged = children.get("<<")
    bases = merged.value if isinstance(merged, SequenceNode) else [merged]
    candidates = itertools.chain([children.get(name)], (_child(base, name) for base in bases))
    return next(filter(None, candidates), None)
