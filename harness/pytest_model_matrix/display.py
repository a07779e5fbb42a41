"""Text on its way to a person: printable, free of secrets, counted and aligned."""

import re
from collections.abc import Collection, Container, Mapping, Sequence

_CREDENTIALS = re.compile(r"(://)[^/\s]*@")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")
_STYLES = re.compile(r"\x1b\[[0-9;?]*[mK]")
# What XML forbids, and what a terminal would obey.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def redact(text: str) -> str:
    """Hide the user, password and query of every URL in `text`."""
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub(r"\1***@", text))


def some_of(names: Sequence[str], at_most: int = 5) -> str:
    """Return "a, b and 7 more", so that a long list does not drown its message."""
    more = f" and {len(names) - at_most} more" if len(names) > at_most else ""
    return ", ".join(names[:at_most]) + more


def printable(text: str) -> str:
    """Drop colours, and spell out every other control character."""
    text = _STYLES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def message(problems: list[str], *paragraphs: list[str]) -> str:
    """The problems, of which the first is the headline, and then the indented paragraphs."""
    indented = ("\n".join(f"  {line}" for line in lines) for lines in paragraphs if lines)
    return "\n\n".join(["\n".join(problems), *indented])


def aligned(rows: Sequence[Sequence[str]], *, right: Container[int] = (), widest: int = 1000) -> list[str]:
    """Rows as lines whose columns line up. A cell beyond `widest` only pushes its own row along."""
    widths = [min(max(map(len, column)), widest) for column in zip(*rows, strict=True)]
    pads = [str.rjust if number in right else str.ljust for number in range(len(widths))]
    return ["  ".join(pads[at](cell, widths[at]) for at, cell in enumerate(row)).rstrip() for row in rows]


def table(columns: Mapping[str, Sequence[str]], *, left: Collection[str]) -> list[str]:
    """Cells by heading, as lines, without the columns that are empty. Numbers line up on the right."""
    shown = [[heading, *map(one_line, cells)] for heading, cells in columns.items() if any(cells)]
    right = {number for number, column in enumerate(shown) if column[0] not in left}
    return aligned(list(zip(*shown, strict=True)), right=right)
