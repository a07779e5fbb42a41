"""Reading files: the error for a damaged one, and text a line at a time."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.files import describe_wrong_file


@contextmanager
def reading(source: str, expected: str) -> Iterator[None]:
    """Turn what libraries raise on a damaged file into our own error."""
    try:
        yield
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile) as error:
        cause = describe_wrong_file(source, archives=False) if os.path.isfile(source) else None
        raise SetupError(f"{source}: cannot be read as {expected}: {cause or error}") from None


def read_text(path: str) -> str:
    with reading(path, "UTF-8 text"):
        return Path(path).read_text(encoding="utf-8-sig")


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
                    raise SetupError(
                        f"{path}:{number}: byte {error.start + 1} is not UTF-8; save the file as UTF-8 text"
                    ) from None
                yield Line(number, offset, text)
                number += 1
                offset += len(raw)


def filled_lines(path: str) -> Iterator[Line]:
    return (line for line in read_lines(path) if line.text.strip())


def shorten(text: str, limit: int = 80) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else text[: limit - 3] + "..."
