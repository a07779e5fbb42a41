"""A matrix as YAML that reads as if a person had typed it.

PyYAML's emitter would break patterns across lines and part a flag from its value.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

_WIDTH = 110
_LONGEST_SIMPLE_KEY = 250
_BRACED_NAME = re.compile(r"\$\$|\$\{(\w+)\}(?![\w.{])")
_PLAIN_IN_BRACKETS = re.compile(r"(-*[\w$/]|\./)[\w$/.;=+-]*")
_PLAIN = re.compile(r"[\w$/]([\w$/.;=+{}\[\]'()!-]|:(?=[\w$:/])| (?=[\w$'(!=]))*")
_WHOLE_NUMBER = re.compile("0|[1-9][0-9]{0,8}")
_NOT_TEXT = re.compile(
    r"-?\d[\d_.:]*(e[-+]?\d+)?|-?0[xob]\w+|\d{4}-\d\d?-\d\d?\b.*|true|false|yes|no|on|off|null", re.IGNORECASE
)
_KEY_ORDER = (
    "extends",
    "when",
    "skip",
    "matrix",
    "cases",
    "case_name",
    "case_filter",
    "command",
    "args",
    "cwd",
    "env",
    "timeout",
    "labels",
)


def render(document: Mapping[str, Any], header: Sequence[str], comments: Mapping[str, str] = {}) -> str:
    """`comments` go above the assets that they are keyed by."""
    lines = [f"# {line}" for line in header]
    for section, content in document.items():
        if isinstance(content, int):
            lines.append(f"{section}: {content}")
        elif content:
            lines += ["", f"{section}:", *_indented(_section(section, content, comments))]
    return "\n".join(lines) + "\n"


def _section(section: str, content: Any, comments: Mapping[str, str]) -> Iterator[str]:
    if section == "overrides":
        for override in content:
            yield from _bulleted(_block(override, 4))
    elif section == "options":
        # An option's type comes from how it looks, so text that looks like a number is quoted.
        for name, value in content.items():
            yield f"{name}: {_text(value) if isinstance(value, str) else _inline(value)}"
    elif section in ("defaults", "resources"):
        yield from _block(content, 2)
    else:
        for name, settings in content.items():
            if section == "assets" and name in comments:
                yield f"# {comments[name]}"
            in_order = {key: settings[key] for key in _KEY_ORDER if key in settings} | settings
            yield from [f"? {_text(name)}", ":"] if len(name) > _LONGEST_SIMPLE_KEY else [f"{_text(name)}:"]
            yield from _indented(_block(in_order, 4))


def _block(mapping: Mapping[str, Any], depth: int) -> Iterator[str]:
    for key, value in mapping.items():
        start = f"{_text(key)}:"
        has_rows = isinstance(value, list) and any(isinstance(item, dict) for item in value)
        line = f"{start} {_inline(value, in_brackets=False)}"
        if has_rows:
            yield start
            for row in value:
                yield from _indented(_bulleted(_row(row, depth + 4)))
        elif isinstance(value, dict) and (depth + len(line) > _WIDTH or "[{" in line):
            yield start
            yield from _indented(_block(value, depth + 2))
        elif isinstance(value, list) and depth + len(line) > _WIDTH:
            yield from _wrapped(f"{start} [", value, _WIDTH - depth)
        else:
            yield line


def _row(row: Mapping[str, Any], depth: int) -> Iterator[str]:
    pairs = [_inline({key: value})[1:-1] for key, value in row.items()]
    is_too_long = "set" in row and depth + len(_inline(row)) > _WIDTH
    if is_too_long or depth + max(map(len, pairs)) + 2 > _WIDTH:
        return _block(row, depth)
    return _filled("{", pairs, "}", _WIDTH - depth)


def _wrapped(start: str, items: Sequence[str], width: int) -> Iterator[str]:
    groups: list[str] = []
    for previous, item in zip(["", *items], items, strict=False):
        if re.fullmatch(r"--?[\w-]+", previous) and not item.startswith("-"):
            groups[-1] += f", {_inline(item)}"
        else:
            groups.append(_inline(item))
    return _filled(start, groups, "]", width)


def _filled(start: str, groups: Sequence[str], end: str, width: int) -> Iterator[str]:
    line = start + groups[0]
    for group in groups[1:]:
        if len(line) + len(group) + 3 > width:
            yield f"{line},"
            line = " " * len(start) + group
        else:
            line += f", {group}"
    yield line + end


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _bulleted(lines: Iterator[str]) -> Iterator[str]:
    yield f"- {next(lines)}"
    yield from _indented(lines)


def _inline(value: Any, in_brackets: bool = True) -> str:
    if isinstance(value, str):
        return value if _WHOLE_NUMBER.fullmatch(value) else _text(value, in_brackets)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(key, True)}: {_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").removesuffix(".")
    return "null" if value is None else str(value).lower()


@lru_cache(maxsize=4096)
def _text(text: str, in_brackets: bool = False) -> str:
    text = _BRACED_NAME.sub(lambda found: f"${found[1]}" if found[1] else found[0], text)
    plain = _PLAIN_IN_BRACKETS if in_brackets else _PLAIN
    if plain.fullmatch(text) and not _NOT_TEXT.fullmatch(text):
        return text
    if text.isprintable() and ("'" not in text or '"' in text or "\\" in text):
        return "'" + text.replace("'", "''") + "'"
    return '"' + "".join(map(_in_double_quotes, text)) + '"'


def _in_double_quotes(character: str) -> str:
    if character.isprintable() and character != "\\":
        return r"\"" if character == '"' else character
    return character.encode("unicode_escape").decode()
