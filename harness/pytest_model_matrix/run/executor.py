"""Running one test, again if it may be retried, and making its result."""

import contextlib
import math
import os
import re
import time
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from pytest_model_matrix import machine
from pytest_model_matrix.child.call import Call, make_call
from pytest_model_matrix.display import redact
from pytest_model_matrix.errors import SetupError, shortage_in
from pytest_model_matrix.kinds.command import (
    ProcessKeys,
    command_line,
    late_fault,
    missing_files,
)
from pytest_model_matrix.kinds.command.invocation import Invocation
from pytest_model_matrix.matrix import devices, names
from pytest_model_matrix.matrix.definitions import Matrix, Resource, Test
from pytest_model_matrix.options import DEFAULT_TIMEOUT, RunSettings
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.results import Outcome, Result, Verdict
from pytest_model_matrix.run import debugging
from pytest_model_matrix.run.dispatcher import Lane
from pytest_model_matrix.run.folder import RunFolder, excerpt
from pytest_model_matrix.run.jobs import Exit, Job, Supervisor
from pytest_model_matrix.run.model_builds import ModelBuilds
from pytest_model_matrix.run.resources import Ready, lookup
from pytest_model_matrix.run.shortcuts import Shortcuts
from pytest_model_matrix.run.verdicts import judge_call, judge_command
from pytest_model_matrix.run.watch import OFTEN, Attempt, Watch
from pytest_model_matrix.store.cache import Cache

T = TypeVar("T")
_RETRIED = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.CRASHED)
LAST_LINES = 3  # of a log: where a program says what stopped it


def timeout_of(test: Test, matrix: Matrix, default: float | None) -> float:
    return next(it for it in (test.timeout, default, matrix.timeout, DEFAULT_TIMEOUT) if it is not None)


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
        inputs=verdict.inputs,
        reused=verdict.reused,
    )


class Servers(Struct, eq=False):
    """The processes that a test has left for those that need it."""

    supervisor: Supervisor
    log: str
    keys: ProcessKeys | None  # if its patterns still judge what they print

    def fault(self) -> Verdict | None:
        """Once they have ended."""
        return late_fault(self.keys, self.log) if self.keys else None


class Executor:
    def __init__(
        self, settings: RunSettings, cache: Cache, folder: RunFolder, watch: Watch, shortcuts: Shortcuts
    ) -> None:
        self._shortcuts = shortcuts
        self._watch = watch
        self._settings = settings
        self._cache = cache
        self._folder = folder
        self._models = ModelBuilds(settings.options, cache, folder)

    def run(
        self, step: Step, ready: Mapping[Resource, Ready], keep: bool, lane: Lane
    ) -> tuple[Result, Servers | None]:
        """With `keep`, processes that the test leaves stay alive, and are returned."""
        started = time.time()
        earlier: list[Verdict] = []
        confirmations = 0
        while True:
            verdict, exit = self._attempt(step, ready, keep, lane)
            if step.xfail is not None:
                verdict = _expecting_failure(verdict, step, self._folder.log(step.id))
            if verdict.outcome is Outcome.CRASHED and exit.followed_another and not exit.lost:
                confirmations += 1  # an earlier test may be to blame, so a new process decides
            elif not self._goes_again(step, verdict, len(earlier) + 1 - confirmations):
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
        result.started = started
        self._shortcuts.keep(verdict, result)
        result.notes += dict.fromkeys(note for it in ready.values() for note in it.notes)
        if self._settings.review:
            self._settings.review(result)
        result.attempts = len(earlier) + 1
        result.timeout = self._timeout(step) or None
        result.seconds = time.time() - started if earlier else exit.seconds
        result.lane = self._settings.worker or str(lane.number)
        result.peak_memory = exit.peak_memory
        result.log = self._folder.log(step.id)
        result.output = excerpt(result.log, exit.output, with_clues=result.outcome.is_red)
        if not (keep and exit.leftovers):
            return result, None
        keys = step.test.keys
        judging = keys if isinstance(keys, ProcessKeys) and result.outcome.succeeded else None
        return result, Servers(lane.replace_supervisor(), result.log, self._bound(judging, step, ready))

    def _timeout(self, step: Step) -> float:
        default = self._settings.timeout if step.marked_timeout is None else step.marked_timeout
        return timeout_of(step.test, step.matrix, default)

    def _goes_again(self, step: Step, verdict: Verdict, attempts: int) -> bool:
        mode, limit = self._settings.options.repeat or ("until-pass", 1)
        if mode == "until-fail":
            return attempts < limit and verdict.outcome is Outcome.PASSED
        if verdict.outcome not in _RETRIED:
            return False
        is_repeated = attempts < limit and (mode == "until-pass" or verdict.outcome is Outcome.TIMEOUT)
        return is_repeated or attempts <= step.test.retries

    def _attempt(
        self, step: Step, ready: Mapping[Resource, Ready], keep: bool, lane: Lane
    ) -> tuple[Verdict, Exit]:
        test = step.test
        try:
            keys = self._bound(test.keys, step, ready)
            env = self._bound(test.env, step, ready) if test.env else {}
            cwd = self._bound(test.cwd, step, ready) if test.cwd else str(test.root)
            log = self._folder.log(step.id)
            work: list[str] | Call | None = command_line(keys)
            if work is None:
                keys = self._models.with_onnx_models(keys, step.id, lane.supervisor)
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
        job = Job(work=work, env=env, cwd=cwd, log=log, timeout=self._timeout(step), keep_leftovers=keep)
        if isinstance(keys, ProcessKeys):
            return self._run_command(step, keys, job, lane)
        self._shortcuts.allow(step, keys, job)
        if recall := self._shortcuts.recall_job(step, job):
            exit = lane.supervisor.run(recall)
            verdict = judge_call(recall, exit)
            if verdict.reused or verdict.outcome.is_red:
                return verdict, exit
        assert isinstance(job.work, Call)
        job.work.deadline = time.time() + (job.timeout or math.inf)
        job.work.derived = {it.path: it.quantize for it in ready.values() if it.quantize}
        exit = self._watched(Attempt(step, log, lane.supervisor), job)
        return judge_call(job, exit), exit

    def _run_command(self, step: Step, keys: ProcessKeys, job: Job, lane: Lane) -> tuple[Verdict, Exit]:
        assert isinstance(job.work, list)
        options = self._settings.options
        is_debugged = debugging.needs_terminal(options)
        # A debugger is for the test, and not for the set-up or the clean-up around it.
        is_spared = is_debugged and bool(step.setups or any(step in it.needs for it in step.followers))
        wrap = [] if is_spared else options.wrap or []
        job.work = [*wrap, *job.work]
        step.invocation = Invocation(job.work, job.env, job.cwd)
        job.env = _uncoerced_locale() | job.env
        if missing := missing_files(keys):
            return missing, Exit(seconds=0)
        if is_debugged and not is_spared:
            with self._watch.lending_terminal(step):
                return debugging.run_on_terminal(job, lane.stop)
        job.awaits_filters = bool(keys.fail_regex or keys.pass_regex or keys.skip_regex)
        attempt = Attempt(step, job.log, lane.supervisor)
        if keys.timeout_after:
            attempt.timeout, attempt.timeout_after, job.timeout = job.timeout, keys.timeout_after, 0
            self._watch.patience = OFTEN
        exit = self._watched(attempt, job)
        if attempt.timed_out and not lane.stop.is_set():
            lane.replace_supervisor().close()  # the interrupt may have missed this job, and await the next
            since = " from the match of timeout_after" if attempt.matched else ""
            return Verdict(Outcome.TIMEOUT, f"timed out after {attempt.timeout:g} s{since}"), exit
        return debugging.wrapper_fault(wrap, exit.code) or judge_command(keys, job, exit), exit

    def _watched(self, attempt: Attempt, job: Job) -> Exit:
        self._watch.begin(attempt)
        try:
            return attempt.supervisor.run(job)
        finally:
            self._watch.end(attempt)

    def _bound(self, value: T, step: Step, ready: Mapping[Resource, Ready]) -> T:
        others = lookup(ready, lambda name: self._out(step, name))

        def value_of(name: str) -> str:
            space, rest = names.split(name)
            if space == "env":
                return names.environment_value(rest, value_of)
            return devices.value_of(rest, step.devices) if space == "resources" else others(name)

        return names.bind(value, value_of)

    def _out(self, step: Step, name: str) -> str:
        """Made on demand: most commands never ask for it."""
        out = self._folder.out(step.id_of(name) if name else step.id)
        os.makedirs(out, exist_ok=True)
        return out


@cache
def _uncoerced_locale() -> dict[str, str | None]:
    """Started in the C locale, Python sets LC_CTYPE for itself, and a command must not inherit that."""
    with contextlib.suppress(OSError):
        found = re.search(rb"(?:^|\0)LC_CTYPE=([^\0]*)", Path("/proc/self/environ").read_bytes())
        if os.environ.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
            return {"LC_CTYPE": os.fsdecode(found[1]) if found else None}
    return {}


def _expecting_failure(verdict: Verdict, step: Step, log: str) -> Verdict:
    """Only a plain failure is excused: not a timeout, a crash, a missing asset or a full disk."""
    if verdict.outcome is Outcome.FAILED:
        last_words = "\n".join(excerpt(log).splitlines()[-LAST_LINES:])
        if shortage := shortage_in(last_words):
            verdict.outcome, verdict.reason = Outcome.ERROR, shortage
        elif step.xfail_covers(verdict):
            verdict.outcome, verdict.reason = Outcome.XFAILED, step.xfail or ""
    elif verdict.outcome is Outcome.PASSED and step.xfail_is_strict:
        verdict.outcome, verdict.reason = Outcome.FAILED, f"it passed, but is marked xfail: {step.xfail}"
    return verdict
