"""Windows: its part of the portable path."""

import os
import shutil
import subprocess
from typing import Any

CREATE_NEW_PROCESS_GROUP = 0x200

# Out of reach of the console's Ctrl-C.
DETACHED: dict[str, Any] = {"creationflags": CREATE_NEW_PROCESS_GROUP}


def resolve(argv: list[str], env: dict[str, str], cwd: str) -> list[str]:
    """Windows would look for the program in the supervisor's PATH and folder, not the test's."""
    program = os.path.join(cwd, argv[0]) if os.path.dirname(argv[0]) else argv[0]
    return [shutil.which(program, path=env.get("PATH")) or program, *argv[1:]]


def wait(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """The exit code, and 0 for a peak memory that is not measured."""
    return process.wait(), 0
