"""Running a command under another: a checker such as valgrind, or a debugger that needs the terminal."""

import contextlib
import os
import re
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.machine import child_environment
from pytest_model_matrix.options import Options
from pytest_model_matrix.results import Outcome, Verdict
from pytest_model_matrix.run.jobs import Exit, Job
from pytest_model_matrix.run.verdicts import SHELL_CANNOT_START, SHELL_SAW_CRASH
from pytest_model_matrix.store.files import POLL_SECONDS, describe_os_error

_DEBUGGER = re.compile(r"(\w+-)?(c|roc|rust-)?(gdb|lldb)(-[\w.]+)?(\.exe)?")
_BATCH = re.compile(r"-b|--?batch.*")
_DEBUGGER_SAW_CRASH = 255
_ERROR_CODE = re.compile(r"--error-exitcode[= ](\d+)")


def needs_terminal(options: Options) -> bool:
    wrap = options.wrap or []
    return options.interactive or (_is_debugger(wrap) and not any(map(_BATCH.fullmatch, wrap)))


def _is_debugger(wrap: Sequence[str]) -> bool:
    return bool(wrap and _DEBUGGER.fullmatch(os.path.basename(wrap[0])))


def check(options: Options, *, is_worker: bool) -> None:
    """Without a terminal, a debugger would quit at once with 0, and the test would pass unrun."""
    if needs_terminal(options):
        with contextlib.suppress(OSError), _terminal():
            if not is_worker:
                return
        raise HarnessError(
            "a debugger needs a terminal, and cannot run under xdist; in a script, use"
            " --wrap 'gdb -batch -return-child-result -ex run --args'"
        )


def wrapper_fault(wrap: Sequence[str], code: int | None) -> Verdict | None:
    """What the wrapper itself found, which neither `pass_regex` nor `will_fail` may excuse."""
    if not wrap:
        return None
    if code and code in map(int, _ERROR_CODE.findall(" ".join(wrap))):
        return Verdict(Outcome.FAILED, f"{os.path.basename(wrap[0])} found errors: exit code {code}")
    if code == 0 and _is_debugger(wrap) and not any(it.endswith("-return-child-result") for it in wrap):
        return Verdict(Outcome.SKIPPED, "the debugger does not pass on the exit code, so it was not judged")
    if code in SHELL_CANNOT_START:
        return Verdict(Outcome.ERROR, f"{os.path.basename(wrap[0])} could not start it: exit code {code}")
    if code in SHELL_SAW_CRASH or (code == _DEBUGGER_SAW_CRASH and _is_debugger(wrap)):
        return Verdict(
            Outcome.CRASHED, f"exit code {code}, which {os.path.basename(wrap[0])} gives for a crash"
        )
    return None


def run_on_terminal(job: Job, stop: threading.Event) -> tuple[Verdict, Exit]:
    """With no time limit and no log, and so with no ground for a pass."""
    assert isinstance(job.work, list)
    env = {name: value for name, value in (child_environment() | job.env).items() if value is not None}
    started = time.monotonic()
    try:
        with _terminal() as it:
            process = subprocess.Popen(job.work, cwd=job.cwd, env=env, stdin=it, stdout=it, stderr=it)
    except OSError as error:
        return Verdict(Outcome.ERROR, f"could not start: {describe_os_error(error)}"), Exit(seconds=0)
    while process.poll() is None:
        if stop.wait(POLL_SECONDS):
            process.kill()
            process.wait()
    exit = Exit(seconds=time.monotonic() - started, code=process.returncode)
    if exit.code:
        return Verdict(Outcome.FAILED, f"it had the terminal, and exited with code {exit.code}"), exit
    return Verdict(Outcome.SKIPPED, "it had the terminal, so it was not judged"), exit


@contextlib.contextmanager
def _terminal() -> Iterator[int | None]:
    """None where a process is given the console without asking."""
    if os.name == "nt":
        yield None
        return
    descriptor = os.open(os.ttyname(0) if os.isatty(0) else "/dev/tty", os.O_RDWR | os.O_NOCTTY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
