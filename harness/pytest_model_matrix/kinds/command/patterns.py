"""Searching a log of any size for a test's patterns.

This uses `regex`, which reads the same syntax as `re`, but takes a time limit and releases the GIL: a
pattern that backtracks for ever must not stop the run.
"""

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import regex

from pytest_model_matrix.display import LONGEST_SECRET, mask
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.kinds.command import Log

LARGEST_DECODED = 16 * 2**20
LONGEST_SEARCH = 60.0  # seconds, for a small log
SLOWEST_RATE = 10e6  # bytes a second; a large log gets that much more time
EXCERPT_LENGTH = 200


def first_match(patterns: list[str], log: Log, timeout: float) -> tuple[str, str] | None:
    """The first pattern that is in the log, and the line where it is. SetupError if that cannot be told."""
    try:
        size = log.size()
        seconds = min(max(timeout or LONGEST_SEARCH, 1), LONGEST_SEARCH) + size / SLOWEST_RATE
        with _contents(log, size) as contents:
            for pattern in patterns:
                line = _search(pattern, contents, seconds)
                if line is not None:
                    return pattern, line
    except OSError as error:
        raise SetupError(f"its output could not be searched: {log.path}: {error.strerror}") from None
    return None


def _search(pattern: str, contents: Any, seconds: float) -> str | None:
    is_text = isinstance(contents, str)
    spelled: Any = pattern if is_text else pattern.encode()
    try:
        match = _compiled(spelled).search(contents, concurrent=True, timeout=seconds)
    except (TimeoutError, MemoryError):
        raise SetupError(
            f"the search for '{pattern}' in its output was given up; simplify the pattern"
        ) from None
    except regex.error as error:
        raise SetupError(f"its output could not be searched for '{pattern}': {error}") from None
    if match is None and not is_text and _needs_decoding(pattern, contents):
        raise SetupError(
            f"its output is too large to be decoded, and '{pattern}' may miss in its bytes; "
            "keep the pattern to ASCII and away from line ends, or print less"
        )
    if match is None:
        return None
    start = match.start()
    pieces = contents[max(0, start - LONGEST_SECRET) : start], contents[start : start + LONGEST_SECRET]
    before, after = (piece if is_text else piece.decode(errors="replace") for piece in pieces)
    masked, at = mask(before + after, same_length=True), len(before)  # first, as a cut may part a secret
    before, after = masked[:at][-EXCERPT_LENGTH:], masked[at:][:EXCERPT_LENGTH]
    return str(before.rpartition("\n")[2] + after.partition("\n")[0])


@lru_cache(maxsize=256)
def _compiled(pattern: Any) -> Any:
    return regex.compile(pattern, regex.DOTALL)


def _needs_decoding(pattern: str, contents: mmap.mmap) -> bool:
    folds_case = not pattern.isascii() and regex.search(r"\(\?\w*i", pattern)
    spans_bytes = regex.search(r"\[[^]]*[^\x00-\x7f]|[^\x00-\x7f][*+?{]|\\[uUN]", pattern)
    minds_line_ends = regex.search(r"(?<!\\)\$|\\n|\n", pattern) and "\\r" not in pattern
    return bool(folds_case or spans_bytes or (minds_line_ends and contents.find(b"\r\n") >= 0))


@contextmanager
def _contents(log: Log, size: int) -> Iterator[str | mmap.mmap]:
    if size <= LARGEST_DECODED:
        text = log.text(size)
        yield text and text.removesuffix("\n") + "\n"  # whole lines, as CTest searches them
        return
    # Searched whole, not in pieces, so that a match may span any distance.
    with open(log.path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        done = threading.Event()
        releaser = threading.Thread(target=_release_pages, args=(mapped, done), daemon=True)
        releaser.start()
        try:
            yield mapped
        finally:
            done.set()
            releaser.join()


def _release_pages(mapped: mmap.mmap, done: threading.Event) -> None:
    """Keep handing back the pages that the search has touched, so that memory stays flat."""
    while hasattr(mmap, "MADV_DONTNEED") and not done.wait(0.002):
        mapped.madvise(mmap.MADV_DONTNEED)
