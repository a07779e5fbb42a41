"""What the runner, the supervisor and the warm parent say to each other, over pipes."""

import marshal
import os
import sys
from typing import Any, NamedTuple

# In the environment of every test, so that its processes can be found once they have no parent.
MARK = "HARNESS_SLOT"

Message = tuple[Any, ...]  # a verb, then its arguments


class Order(NamedTuple):
    """A job, as the supervisor needs it."""

    argv: list[str]  # for a kind, the way to run it without forking
    env: dict[str, str | None]
    cwd: str
    log: str
    timeout: float
    keep_leftovers: bool
    awaits_filters: bool = False
    call_file: str = ""  # only for a kind
    preload: tuple[str, ...] = ()
    import_paths: tuple[str, ...] = ()
    shares_process: bool = False


def send(pipe: int, *message: Any) -> None:
    body = marshal.dumps(message)
    write_all(pipe, len(body).to_bytes(4) + body)


def receive(pipe: int) -> Message | None:
    """The next message, or None when the other side has gone."""
    try:
        size = int.from_bytes(_read_exactly(pipe, 4))
        message: Message = marshal.loads(_read_exactly(pipe, size))
    except EOFError:
        return None
    return message


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def python_command(module: str, *flags: str) -> list[str]:
    """The argv that runs `main()` of a module of this very copy of the package, wherever it starts."""
    home = __file__.rsplit(os.sep, 4)[0]
    find_package = f"import sys; sys.path.insert(0, {home!a}); import pytest_model_matrix; del sys.path[0]"
    # -P keeps the working folder, which may hold a user's numpy.py, off the import path.
    return [sys.executable, "-P", *flags, "-c", f"{find_package}; from {module} import main; main()"]


def _read_exactly(pipe: int, size: int) -> bytes:
    data = b""
    while len(data) < size:
        chunk = os.read(pipe, size - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return data
