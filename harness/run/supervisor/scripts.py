"""Running an executable script that has no `#!` line, as execvp and so CTest do."""

import errno
import os
from collections.abc import Callable
from typing import TypeVar

Started = TypeVar("Started")
SAMPLE_BYTES = 128


def launch(start: Callable[[list[str]], Started], argv: list[str], env: dict[str, str], cwd: str) -> Started:
    try:
        return start(argv)
    except OSError as error:
        script = (
            _text_file(argv[0], env, cwd) if error.errno == errno.ENOEXEC and os.name == "posix" else None
        )
        if script is None:
            raise
    return start(["/bin/sh", script, *argv[1:]])


def _text_file(program: str, env: dict[str, str], cwd: str) -> str | None:
    """Not an empty file or a binary for another machine: the shell's exit code could pass for a test's."""
    for folder in [""] if "/" in program else os.get_exec_path(env):
        path = os.path.join(cwd, folder, program)
        if os.path.isfile(path) and os.access(path, os.X_OK):
            with open(path, "rb") as file:
                sample = file.read(SAMPLE_BYTES)
            return path if sample and b"\0" not in sample else None
    return None
