"""Getting the stack of a Python test. The other half is startup/sitecustomize.py."""

import os
import signal
import sys
import time
from contextlib import suppress

from pytest_model_matrix.run.supervisor.messages import Order

STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")
PATIENCE = 0.5
MAX_CHARACTERS = 20_000


def file_of(order: Order) -> str:
    return f"{order.log}.stack"


def is_python(order: Order) -> bool:
    name = os.path.basename(order.argv[0])
    return order.argv[0] == sys.executable or name.partition(".")[0] in ("python", "python3")


def hooked(order: Order, env: dict[str, str]) -> dict[str, str]:
    """The environment with which the interpreter loads the hook, which then puts `env` back."""
    if not is_python(order):
        return env
    path = [STARTUP_FOLDER, env["PYTHONPATH"]] if env.get("PYTHONPATH") else [STARTUP_FOLDER]
    return {**env, "PYTHONPATH": os.pathsep.join(path), "HARNESS_STACK": f"{order.timeout} {file_of(order)}"}


def request(order: Order, pid: int) -> None:
    """Have a running test write its stack, and wait until it has."""
    if sys.platform == "win32":
        return
    with suppress(OSError):  # no file, so it is not Python; or it has just ended
        written = os.path.getsize(file_of(order))
        os.kill(pid, signal.SIGURG)
        os.kill(pid, signal.SIGCONT)
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            time.sleep(0.02)
            before, written = written, os.path.getsize(file_of(order))
            if written == before > 0:
                break


def collect(order: Order) -> str:
    """What an ended test wrote, on request or as it crashed."""
    stack = ""
    if is_python(order):
        with suppress(OSError):
            with open(file_of(order), encoding="utf-8", errors="replace") as file:
                stack = file.read(MAX_CHARACTERS)
            os.remove(file_of(order))
    return stack
