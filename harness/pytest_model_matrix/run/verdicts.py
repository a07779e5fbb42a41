"""From how a process ended to what that means for its test."""

import os
import signal
import sys
from pathlib import Path

from pytest_model_matrix.child.call import Call
from pytest_model_matrix.child.context import JournalLine, read_journal
from pytest_model_matrix.display import counted, printable, redact, some_of
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.kinds.command import Log, ProcessKeys, judge_output
from pytest_model_matrix.results import Outcome, Verdict
from pytest_model_matrix.run.jobs import Exit, Job

WINDOWS_EXCEPTIONS = range(0xC000_0000, 0xD000_0000)  # exit codes such as an access violation's
MAX_LEFTOVERS_NAMED = 10

_SHELLS = ("sh", "bash", "dash", "ksh", "zsh")
SHELL_CANNOT_START = (126, 127)
_CRASHES = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGKILL", "SIGSEGV")
SHELL_SAW_CRASH = {128 + number for number in signal.Signals if number.name in _CRASHES}

_SIGNAL_CAUSES = {
    "SIGKILL": "sent from outside, often by the system when memory runs out",
    "SIGBUS": "bus error, as when a model or another mapped file is cut short while in use",
    "SIGILL": "an instruction that this CPU does not have",
}
# The frames under every kind, which say nothing about the test.
_OWN_FRAMES = (
    os.path.join("pytest_model_matrix", "child", "main.py"),
    os.path.join("pytest_model_matrix", "run", "supervisor", "warm.py"),
    os.path.join("pytest_model_matrix", "run", "supervisor", "worker.py"),
    'File "<string>", line 1 in <module>',
)


def judge_command(keys: ProcessKeys, job: Job, exit: Exit) -> Verdict:
    verdict = _abnormal_end(job, exit, stage="") or _hidden_by_shell(keys, job, exit)
    if verdict is None:
        try:
            verdict = judge_output(keys, exit.code, Log(job.log, exit.output), job.timeout)
        except SetupError as error:
            verdict = Verdict(Outcome.ERROR, str(error))
    if exit.stuck_filters and keys.fail_regex and not verdict.outcome.is_red:
        verdict = Verdict(
            Outcome.ERROR,
            f"fail_regex may not have seen all of its output: {some_of(exit.stuck_filters)} read from a pipe "
            "and did not end; have the test wait for it, or stop it",
        )
    return _finished(verdict, job, exit)


def judge_call(job: Job, exit: Exit) -> Verdict:
    assert isinstance(job.work, Call)
    last = JournalLine() if exit.start_error else read_journal(Path(job.work.journal))
    abnormal = _abnormal_end(job, exit, last.stage)
    if abnormal is None and (exit.code != 0 or last.verdict is None):
        when = "after" if last.verdict else "before"
        reason = f"exited with code {exit.code} {when} giving a result{_during(last.stage)}"
        abnormal = Verdict(Outcome.CRASHED, reason)

    if last.verdict and (abnormal is None or last.verdict.outcome.is_red):
        verdict = last.verdict
        if abnormal:
            verdict.notes.append(f"after the failure: {abnormal.reason}")
    else:
        assert abnormal is not None
        verdict = abnormal
    return _finished(verdict, job, exit)


def describe_leftovers(leftovers: list[str]) -> str:
    names = some_of(leftovers, MAX_LEFTOVERS_NAMED)
    return f"killed {counted(len(leftovers), 'leftover process', 'leftover processes')}: {names}"


def _finished(verdict: Verdict, job: Job, exit: Exit) -> Verdict:
    if exit.leftovers and not job.keep_leftovers:
        verdict.notes.append(describe_leftovers(exit.leftovers))
    if verdict.reason:
        verdict.reason = printable(redact(verdict.reason))
    verdict.notes = [printable(redact(note)) for note in verdict.notes]
    return verdict


def _abnormal_end(job: Job, exit: Exit, stage: str) -> Verdict | None:
    """The ends that no key excuses."""
    if exit.interrupted:
        return Verdict(Outcome.INTERRUPTED, f"interrupted{_during(stage)}")
    if exit.timed_out:
        return Verdict(Outcome.TIMEOUT, f"timed out after {job.timeout:g} s{_during(stage)}{_stack(exit)}")
    if exit.start_error:
        return Verdict(Outcome.ERROR, f"could not start: {exit.start_error}")
    if exit.lost or exit.code is None:
        return Verdict(Outcome.CRASHED, f"the process that supervised it was killed{_during(stage)}")
    if exit.code < 0:
        name, cause = _signal(-exit.code)
        return Verdict(Outcome.CRASHED, f"killed by {name}{_during(stage)} ({cause}){_stack(exit)}")
    if sys.platform == "win32" and exit.code in WINDOWS_EXCEPTIONS:
        return Verdict(Outcome.CRASHED, f"ended by exception {exit.code:#x}{_during(stage)}{_stack(exit)}")
    if exit.log_error:
        return Verdict(Outcome.ERROR, f"its output could not be saved: {job.log}: {exit.log_error}")
    return None


def _hidden_by_shell(keys: ProcessKeys, job: Job, exit: Exit) -> Verdict | None:
    """A shell turns those ends of its child into exit codes, which `will_fail` or `xfail` would excuse."""
    if exit.code in (None, keys.exit_code, keys.skip_exit_code) or isinstance(job.work, Call):
        return None
    if os.path.basename(job.work[0]) not in _SHELLS and not job.work[0].endswith(".sh"):
        return None
    if exit.code in SHELL_CANNOT_START:
        return Verdict(Outcome.ERROR, f"exited with code {exit.code}: the shell could not start a program")
    if exit.code in SHELL_SAW_CRASH:
        name, cause = _signal(exit.code - 128)
        return Verdict(
            Outcome.CRASHED, f"exited with code {exit.code}: the shell's child got {name} ({cause})"
        )
    return None


def _during(stage: str) -> str:
    return f", in the stage '{stage}'" if stage else ""


def _signal(number: int) -> tuple[str, str]:
    try:
        name = signal.Signals(number).name
    except ValueError:
        return f"signal {number}", "a real-time signal"
    return name, _SIGNAL_CAUSES.get(name) or str(signal.strsignal(number)).lower()


def _stack(exit: Exit) -> str:
    stack = exit.stack.partition("\nExtension modules:")[0].strip()
    lines = stack.splitlines()
    if _OWN_FRAMES[0] in stack:
        lines = [line for line in lines if not any(frame in line for frame in _OWN_FRAMES)]
    return "\n\n" + "\n".join(lines) if lines else ""
