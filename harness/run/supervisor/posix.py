"""macOS and other Unix systems: their part of the portable path."""

import os
import subprocess
import sys
from typing import Any

# Out of reach of the terminal's Ctrl-C.
DETACHED: dict[str, Any] = {"start_new_session": True}


def resolve(argv: list[str], env: dict[str, str], cwd: str) -> list[str]:
    return argv  # Popen looks in the child's PATH and folder by itself


def wait(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """The exit code, and the peak memory in bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
