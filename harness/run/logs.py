"""Showing a log of any size and any bytes."""

import os
import re

HEAD_BYTES, HEAD_LINES = 4_000, 30
TAIL_BYTES, TAIL_LINES = 12_000, 100

_STYLES = re.compile(r"\x1b\[[0-9;?]*[mK]")
# What XML forbids, and what a terminal would obey.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def excerpt(path: str | os.PathLike[str]) -> str:
    """The log's head and tail, as printable text. Empty for an empty or missing log."""
    try:
        size = os.stat(path).st_size
        if size == 0:
            return ""
        with open(path, "rb") as file:
            head = b"".join(file.read(HEAD_BYTES).splitlines(keepends=True)[:HEAD_LINES])
            file.seek(max(len(head), size - TAIL_BYTES))
            tail = b"".join(file.read(TAIL_BYTES).splitlines(keepends=True)[-TAIL_LINES:])
    except OSError:
        return ""
    left_out = size - len(head) - len(tail)
    if left_out > 0:
        head = head.removesuffix(b"\n") + f"\n[... {left_out:,} bytes left out ...]\n".encode()
    return printable((head + tail).decode(errors="backslashreplace"))


def printable(text: str) -> str:
    """Drop colours, and spell out every other control character."""
    text = _STYLES.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)
