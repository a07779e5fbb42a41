"""Running one test in a slot, again if it may be retried, and making its result."""

import os
import sys
import time
from collections.abc import Mapping

from harness import machine
from harness.errors import SetupError
from harness.kinds.protocol import Call
from harness.matrix import names
from harness.matrix.keys.command import CommandKeys, ProcessKeys, ScriptKeys
from harness.matrix.model import Resource, Test
from harness.plan.tasks import Task
from harness.redaction import redact
from harness.results import Outcome, Result, Verdict
from harness.run.calls import make_call
from harness.run.dispatch import Lane
from harness.run.folder import RunFolder
from harness.run.jobs import Exit, Job
from harness.run.logs import excerpt
from harness.run.resources import Ready, lookup
from harness.run.settings import RunSettings
from harness.run.slot import Slot
from harness.run.verdicts import judge_call, judge_command, missing_files
from harness.store.cache import Cache

_RETRIED = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.CRASHED)
_RECORD = "HARNESS_RECORD"


def command_line(keys: object) -> list[str] | None:
    """None for a kind that is a function."""
    if isinstance(keys, CommandKeys):
        return [*keys.command, *keys.args]
    if isinstance(keys, ScriptKeys):
        return [sys.executable, "-u", keys.script, *keys.args]
    return None


def timeout_of(test: Test, default: float) -> float:
    return default if test.timeout is None else test.timeout


def result_of(task: Task, verdict: Verdict) -> Result:
    return Result(
        name=task.test.name,
        nodeid=task.id,
        kind=task.test.kind.name,
        labels=list(task.test.labels),
        outcome=verdict.outcome,
        reason=verdict.reason,
        metrics=verdict.metrics,
        notes=verdict.notes,
    )


class Executor:
    def __init__(self, settings: RunSettings, cache: Cache, folder: RunFolder) -> None:
        self._settings = settings
        self._cache = cache
        self._folder = folder
        # Only the flag may turn a check into a recording, never a variable left in the shell.
        self._kind_env: dict[str, str | None] = {}
        if settings.record or _RECORD in os.environ:
            self._kind_env[_RECORD] = "1" if settings.record else None

    def run(
        self, task: Task, ready: Mapping[Resource, Ready], keep: bool, lane: Lane
    ) -> tuple[Result, Slot | None]:
        """With `keep`, processes that the test leaves stay alive under the slot that is returned."""
        started = time.time()
        earlier: list[Verdict] = []
        while True:
            verdict, exit = self._attempt(task, ready, keep, lane.slot)
            verdict = _expecting_failure(verdict, task.xfail)
            if not self._goes_again(task, verdict, len(earlier) + 1):
                break
            if lane.stop.is_set():
                if not verdict.outcome.is_red:
                    verdict = Verdict(Outcome.INTERRUPTED, "interrupted before its last repetition")
                break
            earlier.append(verdict)
            self._folder.set_aside(task.id, len(earlier))
            if exit.leftovers:
                lane.slot.close()
        failures = [it.reason.partition("\n")[0] for it in earlier if it.outcome.is_red]
        if failures and verdict.outcome is Outcome.PASSED:
            verdict.outcome = Outcome.FLAKY
            verdict.reason = (
                f"passed on attempt {len(earlier) + 1}, after: {'; '.join(dict.fromkeys(failures))}"
            )
        elif failures and verdict.outcome is Outcome.SKIPPED:
            verdict = earlier[-1]  # a skip does not take a failure back
        result = result_of(task, verdict)
        result.notes += dict.fromkeys(note for it in ready.values() for note in it.notes)
        result.attempts = len(earlier) + 1
        result.started = started
        result.seconds = time.time() - started if earlier else exit.seconds
        result.slot = self._settings.worker or str(lane.number)
        result.peak_memory = exit.peak_memory
        result.log = self._folder.log(task.id)
        result.output = excerpt(result.log)
        return result, lane.replace_slot() if keep and exit.leftovers else None

    def _goes_again(self, task: Task, verdict: Verdict, attempts: int) -> bool:
        mode, limit = self._settings.repeat or ("until-pass", 1)
        if mode == "until-fail":
            return attempts < limit and verdict.outcome is Outcome.PASSED
        if verdict.outcome not in _RETRIED:
            return False
        is_repeated = attempts < limit and (mode == "until-pass" or verdict.outcome is Outcome.TIMEOUT)
        return is_repeated or attempts <= task.test.retries

    def _attempt(
        self, task: Task, ready: Mapping[Resource, Ready], keep: bool, slot: Slot
    ) -> tuple[Verdict, Exit]:
        test = task.test
        value_of = lookup(ready, lambda name: self._out(task, name))
        try:
            keys = names.bind(test.keys, value_of)
            env = names.bind(test.env, value_of)
            cwd = names.bind(test.cwd, value_of) if test.cwd else str(test.root)
            log = self._folder.log(task.id)
            work: list[str] | Call | None = command_line(keys)
            if work is None:
                out, threads = self._folder.out(task.id), min(test.threads, machine.usable_cores())
                work = make_call(
                    test.kind,
                    keys,
                    name=test.name,
                    root=test.root,
                    out=out,
                    log=log,
                    threads=threads,
                    cache=self._cache,
                )
                env |= self._kind_env
        except (SetupError, ValueError, OSError) as error:
            return Verdict(Outcome.ERROR, redact(str(error))), Exit(seconds=0)
        timeout = timeout_of(test, task.marked_timeout or self._settings.timeout)
        job = Job(work=work, env=env, cwd=cwd, log=log, timeout=timeout, keep_leftovers=keep)
        if not isinstance(keys, ProcessKeys):
            exit = slot.run(job)
            return judge_call(job, exit), exit
        if missing := missing_files(keys):
            return missing, Exit(seconds=0)
        exit = slot.run(job)
        return judge_command(keys, job, exit), exit

    def _out(self, task: Task, name: str) -> str:
        """Made on demand: most commands never ask for it."""
        out = self._folder.out(task.id_of(name) if name else task.id)
        os.makedirs(out, exist_ok=True)
        return out


def _expecting_failure(verdict: Verdict, xfail: str | None) -> Verdict:
    """Only a plain failure is excused: a timeout, a crash or a missing asset is something else."""
    if xfail is not None and verdict.outcome is Outcome.FAILED:
        verdict.outcome, verdict.reason = Outcome.XFAILED, xfail
    elif xfail is not None and verdict.outcome is Outcome.PASSED:
        verdict.outcome, verdict.reason = Outcome.FAILED, f"it passed, but is marked xfail: {xfail}"
    return verdict
