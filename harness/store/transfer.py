"""What one attempt to read a URL gives: a start and then chunks, or an error."""

from collections.abc import Generator
from pathlib import Path
from typing import NamedTuple

from harness.store.files import read_chunks


class Start(NamedTuple):
    offset: int  # Where in the file the chunks that follow begin.
    total: int | None
    gzip_encoded: bool = False
    ends_unmarked: bool = False  # A dropped connection would look like the end of the file.


Transfer = Generator[Start | bytes, None, None]


class TransferError(Exception):
    """The message is free of secrets."""

    def __init__(
        self, message: str, *, transient: bool = False, timed_out: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.transient = transient or timed_out
        self.timed_out = timed_out
        self.retry_after = retry_after


def read_local(path: Path) -> Transfer:
    try:
        yield Start(0, path.stat().st_size)
        yield from read_chunks(path)
    except OSError as error:
        raise TransferError(error.strerror or "cannot be read") from None
