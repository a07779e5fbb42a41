"""Where Windows and Unix differ in starting a process and waiting for it."""

import os
import shutil
import subprocess
import sys
from typing import Any

# Either way, a process is out of reach of the terminal's Ctrl-C.
if sys.platform == "win32":
    DETACHED: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    DETACHED: dict[str, Any] = {"start_new_session": True}


def resolve(argv: list[str], env: dict[str, str], cwd: str) -> list[str]:
    """Windows would look for the program in the supervisor's PATH and folder, not the test's."""
    if os.name != "nt":
        return argv
    program = os.path.join(cwd, argv[0]) if os.path.dirname(argv[0]) else argv[0]
    return [shutil.which(program, path=env.get("PATH")) or program, *argv[1:]]


def wait(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """The exit code, and the peak memory in bytes: 0 on Windows, where it is not measured."""
    if sys.platform == "win32":
        return process.wait(), 0
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
