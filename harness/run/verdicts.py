"""From how a process ended to what that means for its test."""

import os
import signal
import sys
from pathlib import Path

from harness.errors import SetupError, some_of
from harness.kinds import journal
from harness.kinds.protocol import Call
from harness.matrix.keys.command import ProcessKeys, ScriptKeys
from harness.redaction import redact
from harness.results import Outcome, Verdict
from harness.run.jobs import Exit, Job
from harness.run.logs import printable

WINDOWS_EXCEPTIONS = range(0xC000_0000, 0xD000_0000)  # exit codes such as an access violation's
MAX_LEFTOVERS_NAMED = 10

_SIGNAL_CAUSES = {
    "SIGKILL": "sent from outside, often by the system when memory runs out",
    "SIGILL": "an instruction that this CPU does not have",
}
# The frames under every kind, which say nothing about the test.
_OWN_FRAMES = (
    os.path.join("harness", "kinds", "child.py"),
    os.path.join("harness", "run", "supervisor", "warm.py"),
    'File "<string>", line 1 in <module>',
)


def missing_files(keys: ProcessKeys) -> Verdict | None:
    """The verdict of a command that must not start, or None if it may."""
    # Python's own exit code for a missing script is one that `will_fail` would excuse.
    required = [*keys.required_files, keys.script] if isinstance(keys, ScriptKeys) else keys.required_files
    missing = [file for file in required if not os.path.exists(file)]
    return Verdict(Outcome.ERROR, f"required file not found: {', '.join(missing)}") if missing else None


def judge_command(keys: ProcessKeys, job: Job, exit: Exit) -> Verdict:
    verdict = _abnormal_end(job, exit, stage="")
    if verdict is None:
        try:
            verdict = _judge_output(keys, job, exit)
        except SetupError as error:
            verdict = Verdict(Outcome.ERROR, str(error))
    return _finished(verdict, job, exit)


def judge_call(job: Job, exit: Exit) -> Verdict:
    assert isinstance(job.work, Call)
    last = journal.Entry() if exit.start_error else journal.read(Path(job.work.journal))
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
    return f"killed {len(leftovers)} leftover process{'es' if len(leftovers) > 1 else ''}: {names}"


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


def _judge_output(keys: ProcessKeys, job: Job, exit: Exit) -> Verdict:
    if exit.code == keys.skip_exit_code:
        return Verdict(Outcome.SKIPPED, f"exited with code {exit.code}, its skip_exit_code")
    if found := _find(keys.skip_regex, job):
        return Verdict(Outcome.SKIPPED, f"skip_regex {found}")

    faults = []
    if keys.exit_code not in ("any", exit.code):
        expected = f"; {keys.exit_code} is expected" if keys.exit_code else ""
        faults.append(f"exited with code {exit.code}{expected}")
    if found := _find(keys.fail_regex, job):
        faults.append(f"fail_regex {found}")
    if keys.pass_regex and not _find(keys.pass_regex, job):
        patterns = " or ".join(f"'{pattern}'" for pattern in keys.pass_regex)
        faults.append(f"the output does not match pass_regex {patterns}")

    if bool(faults) == keys.will_fail:
        return Verdict(Outcome.PASSED)
    return Verdict(Outcome.FAILED, "\n".join(faults) or "it succeeded, but will_fail says that it must fail")


def _find(patterns: list[str], job: Job) -> str | None:
    if not patterns:
        return None
    from harness.run.patterns import first_match

    found = first_match(patterns, job.log, job.timeout)
    return f"'{found[0]}' matched: {found[1]}" if found else None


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
