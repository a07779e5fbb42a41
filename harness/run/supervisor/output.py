"""Copying what a command prints into its log."""

import os

from harness.run.supervisor.messages import write_all

CHUNK = 1 << 16


def open_log(path: str) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | getattr(os, "O_BINARY", 0)
    return os.open(path, flags, 0o666)


class Output:
    """A pipe that ends in a file.

    Given the file itself, a command would empty it with `echo done > /dev/stderr`, and erase what a
    fail pattern should have found. Nothing waits for the pipe to close, so a leftover cannot hold up a test.
    """

    def __init__(self, path: str) -> None:
        self._file = open_log(path)
        self.reader, self.writer = os.pipe()
        self.error = ""  # why the log is incomplete

    def copy(self) -> bool:
        """Move one chunk. Return False at the end of the output."""
        chunk = os.read(self.reader, CHUNK)
        try:
            write_all(self._file, chunk)
        except OSError as error:
            self.error = str(error.strerror)
        return bool(chunk)

    def close(self) -> None:
        os.close(self.reader)
        os.close(self._file)
