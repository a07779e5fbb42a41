"""Running one test, again if it may be retried, and making its result."""

import os
import time
from collections.abc import Mapping

from pytest_model_matrix import machine
from pytest_model_matrix.child.call import Call, make_call
from pytest_model_matrix.display import redact
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.kinds.command import (
    ProcessKeys,
    command_line,
    missing_files,
)
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.definitions import Resource, Test
from pytest_model_matrix.options import RunSettings
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.results import Outcome, Result, Verdict
from pytest_model_matrix.run.dispatcher import Lane
from pytest_model_matrix.run.folder import RunFolder, excerpt
from pytest_model_matrix.run.jobs import Exit, Job, Supervisor
from pytest_model_matrix.run.resources import Ready, lookup
from pytest_model_matrix.run.verdicts import judge_call, judge_command
from pytest_model_matrix.store.cache import Cache

_RETRIED = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.CRASHED)


def timeout_of(test: Test, default: float) -> float:
    return default if test.timeout is None else test.timeout


def result_of(step: Step, verdict: Verdict) -> Result:
    return Result(
        name=step.test.name,
        nodeid=step.id,
        kind=step.test.kind.name,
        labels=list(step.test.labels),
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

    def run(
        self, step: Step, ready: Mapping[Resource, Ready], keep: bool, lane: Lane
    ) -> tuple[Result, Supervisor | None]:
        """With `keep`, processes that the test leaves stay alive under the supervisor that is returned."""
        started = time.time()
        earlier: list[Verdict] = []
        while True:
            verdict, exit = self._attempt(step, ready, keep, lane.supervisor)
            verdict = _expecting_failure(verdict, step.xfail)
            if not self._goes_again(step, verdict, len(earlier) + 1):
                break
            if lane.stop.is_set():
                if not verdict.outcome.is_red:
                    verdict = Verdict(Outcome.INTERRUPTED, "interrupted before its last repetition")
                break
            earlier.append(verdict)
            self._folder.set_aside(step.id, len(earlier))
            if exit.leftovers:
                lane.supervisor.close()
        failures = [it.reason.partition("\n")[0] for it in earlier if it.outcome.is_red]
        if failures and verdict.outcome is Outcome.PASSED:
            verdict.outcome = Outcome.FLAKY
            verdict.reason = (
                f"passed on attempt {len(earlier) + 1}, after: {'; '.join(dict.fromkeys(failures))}"
            )
        elif failures and verdict.outcome is Outcome.SKIPPED:
            verdict = earlier[-1]  # a skip does not take a failure back
        result = result_of(step, verdict)
        result.notes += dict.fromkeys(note for it in ready.values() for note in it.notes)
        result.attempts = len(earlier) + 1
        result.started = started
        result.seconds = time.time() - started if earlier else exit.seconds
        result.lane = self._settings.worker or str(lane.number)
        result.peak_memory = exit.peak_memory
        result.log = self._folder.log(step.id)
        result.output = excerpt(result.log)
        return result, lane.replace_supervisor() if keep and exit.leftovers else None

    def _goes_again(self, step: Step, verdict: Verdict, attempts: int) -> bool:
        mode, limit = self._settings.options.repeat or ("until-pass", 1)
        if mode == "until-fail":
            return attempts < limit and verdict.outcome is Outcome.PASSED
        if verdict.outcome not in _RETRIED:
            return False
        is_repeated = attempts < limit and (mode == "until-pass" or verdict.outcome is Outcome.TIMEOUT)
        return is_repeated or attempts <= step.test.retries

    def _attempt(
        self, step: Step, ready: Mapping[Resource, Ready], keep: bool, supervisor: Supervisor
    ) -> tuple[Verdict, Exit]:
        test = step.test
        value_of = lookup(ready, lambda name: self._out(step, name))
        try:
            keys = names.bind(test.keys, value_of)
            env = names.bind(test.env, value_of)
            cwd = names.bind(test.cwd, value_of) if test.cwd else str(test.root)
            log = self._folder.log(step.id)
            work: list[str] | Call | None = command_line(keys)
            if work is None:
                out, threads = self._folder.out(step.id), min(test.threads, machine.usable_cores())
                work = make_call(
                    test.kind,
                    keys,
                    name=test.name,
                    root=test.root,
                    out=out,
                    log=log,
                    threads=threads,
                    cache=self._cache,
                    options=self._settings.options,
                )
        except (SetupError, ValueError, OSError) as error:
            return Verdict(Outcome.ERROR, redact(str(error))), Exit(seconds=0)
        timeout = timeout_of(test, step.marked_timeout or self._settings.timeout)
        job = Job(work=work, env=env, cwd=cwd, log=log, timeout=timeout, keep_leftovers=keep)
        if not isinstance(keys, ProcessKeys):
            exit = supervisor.run(job)
            return judge_call(job, exit), exit
        if missing := missing_files(keys):
            return missing, Exit(seconds=0)
        exit = supervisor.run(job)
        return judge_command(keys, job, exit), exit

    def _out(self, step: Step, name: str) -> str:
        """Made on demand: most commands never ask for it."""
        out = self._folder.out(step.id_of(name) if name else step.id)
        os.makedirs(out, exist_ok=True)
        return out


def _expecting_failure(verdict: Verdict, xfail: str | None) -> Verdict:
    """Only a plain failure is excused: a timeout, a crash or a missing asset is something else."""
    if xfail is not None and verdict.outcome is Outcome.FAILED:
        verdict.outcome, verdict.reason = Outcome.XFAILED, xfail
    elif xfail is not None and verdict.outcome is Outcome.PASSED:
        verdict.outcome, verdict.reason = Outcome.FAILED, f"it passed, but is marked xfail: {xfail}"
    return verdict
