"""Every result of the session as one report, the exit status, and the matrix's part of the summary."""

import os
import re
import shlex
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import msgspec
import pytest

from pytest_model_matrix import machine
from pytest_model_matrix.display import counted, some_of
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.internals import of_pytest, of_xdist
from pytest_model_matrix.plan.shard_inputs import git_commit
from pytest_model_matrix.plugin.discovery import is_matrix_file, options_of, retire_reports, runs_tests
from pytest_model_matrix.plugin.options import baseline_of, project_folder
from pytest_model_matrix.plugin.select import UNFINISHED_KEY, Summary
from pytest_model_matrix.report.baseline import CHANGES_SHOWN, baseline_lines
from pytest_model_matrix.report.comparisons import comparison_table
from pytest_model_matrix.report.drift import UNCHECKED, DriftJudge
from pytest_model_matrix.report.junit import problems_as_results, properties
from pytest_model_matrix.report.merge import is_red
from pytest_model_matrix.report.phrases import headline
from pytest_model_matrix.report.storage import write_json
from pytest_model_matrix.results import ORDINARY, Outcome, Provenance, Report, Result
from pytest_model_matrix.run.folder import add_to_history

_STATUS = {
    Outcome.TIMEOUT: ("failed", "T", "red"),
    Outcome.CRASHED: ("failed", "C", "red"),
    Outcome.INTERRUPTED: ("failed", "I", "red"),
    Outcome.BLOCKED: ("error", "B", "red"),
    Outcome.FLAKY: ("passed", "f", "yellow"),
}

_FINE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
NAMES_SHOWN = 3
REMARKS_SHOWN = 15


class Reporter:
    def __init__(self, config: pytest.Config, summary: Summary) -> None:
        self._config = config
        self._options = options_of(config)
        self.summary = summary
        self._results: dict[str, Result] = {}
        self._late: list[Result] = []
        self._report: Report | None = None
        self._baseline: Report | None = None
        self._refusal = ""
        self._started = time.time()
        if runs_tests(config.option):
            try:  # where pytest came upon the matrix by itself, nothing has looked at the JUnit file yet
                retire_reports(self._options, config.getoption("xmlpath", None))
            except HarnessError as error:
                self._refusal = str(error)
                of_pytest.cancel_junit(config)

    def add_late(self, result: Result) -> None:
        """A clean-up that a worker ran after xdist had stopped listening."""
        self._late.append(result)
        self._add(result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """A file that cannot be used is refused before the tests run, not after."""
        if self._refusal:
            raise pytest.UsageError(self._refusal)
        try:
            self._baseline = baseline_of(self._config)
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, object] | None:
        result = getattr(report, "matrix_result", None)
        if result is None or result["outcome"] not in _STATUS:
            return None
        category, letter, colour = _STATUS[result["outcome"]]
        return category, letter, (result["outcome"].upper(), {colour: True})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if data := getattr(report, "matrix_result", None):
            self._add(msgspec.convert(data, Result))
            if "::" in data["name"]:
                of_pytest.name_in_junit(self._config, report, data["name"])
        elif report.when not in ("setup", "call", "teardown"):  # xdist's word for a worker that died
            nodeid = report.nodeid
            if nodeid not in self.summary.selected:
                nodeid = nodeid.rpartition("@")[0]
            self._add(self._result_for(nodeid, Outcome.CRASHED, report.longreprtext))
        elif report.when == "call" or not report.passed:
            self._add(self._ordinary_result(report))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.summary.shard_is_idle or self._options.allow_none:
            session.exitstatus = pytest.ExitCode.OK if session.exitstatus in _FINE else session.exitstatus
        if not runs_tests(self._config.option):
            return
        self._report = report = self._make_report(session)
        self._write_files(report)
        of_pytest.add_to_junit(self._config, self._unheard(report))
        if self._config.getoption("stepwise", False):
            unfinished = [it.nodeid for it in report.tests if it.kind != ORDINARY and it.outcome.is_red]
            self._config.cache.set(UNFINISHED_KEY, unfinished)
        if is_red(report) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        timed = [it for it in report.tests if it.kind != ORDINARY and it.is_timed]
        if timed:
            seconds = {it.nodeid: round(it.seconds, 2) for it in timed}
            add_to_history(project_folder(self._config), seconds)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        report = self._report or Report(tests=[])
        write_summary(terminalreporter, report, self.summary, self._late, self._baseline)

    def _add(self, result: Result) -> None:
        """A test may report again, from its teardown or from a new worker. Red stays red."""
        earlier = self._results.get(result.nodeid)
        if earlier is None or not earlier.outcome.is_red:
            self._results[result.nodeid] = result

    def _unheard(self, report: Report) -> Iterator[pytest.TestReport]:
        """What is red in the run although no test reported it: problems, and tests that never started."""
        late = {result.nodeid for result in self._late}
        tests = [it for it in report.tests if it.nodeid not in self._results or it.nodeid in late]
        for result in (*problems_as_results(report), *tests):
            if result.outcome.is_red:
                nodeid = result.nodeid + result.name if result.nodeid.endswith("::") else result.nodeid
                test = (nodeid, (nodeid.partition("::")[0], None, result.name), dict[str, Literal[1]]())
                yield pytest.TestReport(*test, "failed", result.reason, "setup")
                yield pytest.TestReport(*test, "passed", None, "teardown", user_properties=properties(result))

    def _make_report(self, session: pytest.Session) -> Report:
        why = f"not run: {session.shouldfail or session.shouldstop or 'the run ended first'}"
        if of_xdist.is_controller(self._config):
            why = "not run, or cut short: no worker sent a result"
        tests = [
            self._results.get(nodeid) or self._result_for(nodeid, Outcome.INTERRUPTED, why)
            for nodeid in dict.fromkeys([*self.summary.selected, *self._results])
        ]
        drift = DriftJudge(self._baseline, self._options.baseline)
        for result in tests:
            drift.hand_on(result)  # a test that never ran has not been before the judge
            if not result.kind and (known := self.summary.kinds_and_labels.get(result.nodeid)):
                result.kind, result.labels = known[0], list(known[1])
        withheld = [name for names in self.summary.withheld.values() for name in names]
        report = Report(machine=machine.describe(), tests=tests, shard=self.summary.shard, withheld=withheld)
        if self._options.json or self._options.html or self._baseline:
            report.provenance = self._provenance()
        report.problems += self.summary.problems
        if any(result.outcome.is_red for result in tests):
            return report
        may_be_idle = self.summary.others_have_work or self._options.allow_none or self._options.record
        executed = {it.nodeid for it in tests if it.outcome is not Outcome.SKIPPED} - {
            *self.summary.clean_ups
        }
        if session.exitstatus not in _FINE:
            report.problems.append(f"pytest ended with exit status {int(session.exitstatus)}")
        elif not tests and not may_be_idle:
            report.problems.append("no test was selected")
        elif self.summary.kinds_and_labels and not may_be_idle and not executed:
            report.problems.append("no test executed, clean-ups aside, so nothing was checked")
        return report

    def _provenance(self) -> Provenance:
        return Provenance(
            started=self._started,
            commit=git_commit(project_folder(self._config)),
            options=self.summary.options,
            onnxruntime=machine.runtime_version(),
            int8_features=machine.int8_features(),
        )

    def _write_files(self, report: Report) -> None:
        try:
            if html := self._options.html:
                from pytest_model_matrix.report.html import write_html

                write_html(report, html, self._baseline)
        except HarnessError as error:
            report.problems.append(str(error))
        try:
            if path := self._options.json:
                write_json(report, path)
        except HarnessError as error:
            report.problems.append(str(error))

    def _result_for(self, nodeid: str, outcome: Outcome, reason: str) -> Result:
        file, _, name = nodeid.partition("::")
        if is_matrix_file(Path(os.path.abspath(self._config.rootpath / file)), self._config):
            return Result(name=name, nodeid=nodeid, outcome=outcome, reason=reason)
        return Result(name=nodeid, nodeid=nodeid, kind=ORDINARY, outcome=outcome, reason=reason)

    def _ordinary_result(self, report: pytest.TestReport) -> Result:
        if hasattr(report, "wasxfail") and report.skipped:
            outcome, reason = Outcome.XFAILED, report.wasxfail
        elif report.skipped:
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            outcome, reason = Outcome.SKIPPED, re.sub(r"^Skipped: ", "", text)
        elif report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            headline = f"{crash.message.splitlines()[0]}\n\n" if crash and crash.message else ""
            outcome = Outcome.FAILED if report.when == "call" else Outcome.ERROR
            reason = f"{headline}{report.longreprtext}"
        else:
            outcome, reason = Outcome.PASSED, ""
        result = self._result_for(report.nodeid, outcome, reason)
        result.seconds, result.started, result.attempts = report.duration, report.start, 1
        result.lane = getattr(report, "worker_id", "1")
        result.mask_secrets()
        return result


def write_summary(
    terminal: pytest.TerminalReporter,
    report: Report,
    summary: Summary,
    late: list[Result],
    baseline: Report | None,
) -> None:
    if table := comparison_table(report.tests):
        terminal.section("comparisons")
        for line in table:
            terminal.line(line)
    if baseline and report.tests:
        terminal.section("changes")
        for line in baseline_lines(report, baseline, None if terminal.verbosity > 0 else CHANGES_SHOWN):
            terminal.line(line)
    remarks = list(_grouped(_remarks(report, with_skips=not terminal.hasopt("s"))))
    remarks.sort(key=lambda line: UNCHECKED not in line)  # a gate that did nothing must not be cut off
    if len(remarks) > REMARKS_SHOWN and terminal.verbosity < 1:
        remarks[REMARKS_SHOWN:] = [f"... and {len(remarks) - REMARKS_SHOWN} more; -v shows all"]
    remarks += [f"{it.name}: cleaned up after the stop: {it.outcome} {headline(it)}".rstrip() for it in late]
    if reused := sum(it.reused for it in report.tests):
        remarks.append(f"{counted(reused, 'pass', 'passes')} reused, of {counted(len(report.tests), 'test')}")
    remarks += _about_the_selection(summary)
    if remarks or report.problems:
        terminal.section("matrix")
    for line in remarks:
        terminal.line(line)
    for problem in report.problems:
        terminal.line(problem, red=True, bold=True)


def _remarks(report: Report, with_skips: bool) -> Iterator[tuple[str, str]]:
    for result in report.tests:
        if result.kind == ORDINARY:
            continue
        is_unstarted = result.outcome is Outcome.INTERRUPTED and not result.attempts
        if is_unstarted:
            yield result.name, result.reason
        elif result.outcome is Outcome.FLAKY or (result.outcome is Outcome.SKIPPED and with_skips):
            yield result.name, f"{result.outcome}: {headline(result)}"
        if not result.outcome.is_red:  # a failure's notes are printed with it
            yield from ((result.name, note) for note in result.notes)


def _grouped(remarks: Iterable[tuple[str, str]]) -> Iterator[str]:
    by_text = defaultdict(list)
    for name, text in remarks:
        by_text[text].append(name)
    return (f"{some_of(names, NAMES_SHOWN)}: {text}" for text, names in by_text.items())


def _about_the_selection(summary: Summary) -> Iterator[str]:
    for label, names in summary.withheld.items():
        if names:
            count = counted(len(names), "opt-in test")
            yield f"{count} withheld; to run them too, add --matrix-with {shlex.quote(label)}"
    if shard := summary.shard:
        line = f"shard {shard.index}/{shard.count} has {len(summary.selected)} of {shard.selected} tests"
        yield f"{line}: it is empty, as the other shards have all the work" if summary.shard_is_idle else line
