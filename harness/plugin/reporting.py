"""Gathering every result of the session into one report, and the exit status that follows from it."""

import os
import re
from pathlib import Path

import msgspec
import pytest

from harness import machine
from harness.errors import HarnessError
from harness.plugin import settings
from harness.plugin.options import is_matrix_file
from harness.plugin.selecting import Summary
from harness.plugin.terminal import write_summary
from harness.report.files import read_json, write_json
from harness.report.merging import is_red
from harness.results import ORDINARY, Outcome, Report, Result
from harness.run.folder import add_to_history

_STATUS = {
    Outcome.TIMEOUT: ("failed", "T", "red"),
    Outcome.CRASHED: ("failed", "C", "red"),
    Outcome.INTERRUPTED: ("failed", "I", "red"),
    Outcome.BLOCKED: ("error", "B", "red"),
    Outcome.FLAKY: ("passed", "f", "yellow"),
}
_TIMED = (Outcome.PASSED, Outcome.FAILED, Outcome.FLAKY, Outcome.XFAILED, Outcome.TIMEOUT)
_FINE = (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)


class Reporting:
    def __init__(self, config: pytest.Config, summary: Summary) -> None:
        self._config = config
        self.summary = summary
        self._results: dict[str, Result] = {}
        self._late: list[Result] = []
        self._report: Report | None = None
        self._baseline: Report | None = None

    def add_late(self, result: Result) -> None:
        """A clean-up that a worker ran after xdist had stopped listening."""
        self._late.append(result)
        self._add(result)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        """A baseline that cannot be used is refused before the tests run, not after."""
        if path := settings.given_path(self._config, "baseline"):
            if not self._config.option.matrix_html:
                raise pytest.UsageError("a baseline is shown in the HTML report, so ask for that too")
            try:
                self._baseline = read_json(path)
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
        elif report.when not in ("setup", "call", "teardown"):  # xdist's word for a worker that died
            nodeid = report.nodeid
            if nodeid not in self.summary.selected:
                nodeid = nodeid.rpartition("@")[0]
            self._add(self._result_for(nodeid, Outcome.CRASHED, report.longreprtext))
        elif report.when == "call" or not report.passed:
            self._add(self._ordinary_result(report))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        option = self._config.option
        if self.summary.shard_is_idle or option.matrix_allow_none:
            session.exitstatus = pytest.ExitCode.OK if session.exitstatus in _FINE else session.exitstatus
        if option.collectonly or self._config.getoption("setuponly", False):
            return
        self._report = report = self._make_report(session)
        self._write_files(report)
        if is_red(report) and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        timed = [it for it in report.tests if it.kind != ORDINARY and it.outcome in _TIMED]
        if timed:
            seconds = {it.nodeid: round(it.seconds, 2) for it in timed}
            add_to_history(settings.project_folder(self._config), seconds)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        report = self._report or Report(tests=[])
        write_summary(terminalreporter, report, self.summary, self._late)

    def _add(self, result: Result) -> None:
        """A test may report again, from its teardown or from a new worker. Red stays red."""
        earlier = self._results.get(result.nodeid)
        if earlier is None or not earlier.outcome.is_red:
            self._results[result.nodeid] = result

    def _make_report(self, session: pytest.Session) -> Report:
        why = f"not run: {session.shouldfail or session.shouldstop or 'the run ended first'}"
        if self._config.pluginmanager.has_plugin("dsession"):
            why = "not run, or cut short: no worker sent a result"
        tests = [
            self._results.get(nodeid) or self._result_for(nodeid, Outcome.INTERRUPTED, why)
            for nodeid in dict.fromkeys([*self.summary.selected, *self._results])
        ]
        withheld = [name for names in self.summary.withheld.values() for name in names]
        report = Report(machine=machine.describe(), tests=tests, shard=self.summary.shard, withheld=withheld)
        if any(result.outcome.is_red for result in tests):
            return report
        option = self._config.option
        may_be_idle = self.summary.shard_is_idle or option.matrix_allow_none or option.matrix_record
        executed = {it.nodeid for it in tests if it.outcome is not Outcome.SKIPPED} - {
            *self.summary.clean_ups
        }
        if session.exitstatus not in _FINE:
            report.problems.append(f"pytest ended with exit status {int(session.exitstatus)}")
        elif not tests and not may_be_idle:
            report.problems.append("no test was selected")
        elif self.summary.has_matrix_tests and not may_be_idle and not executed:
            report.problems.append("no test executed, clean-ups aside, so nothing was checked")
        return report

    def _write_files(self, report: Report) -> None:
        try:
            if html := settings.given_path(self._config, "html"):
                from harness.report.html import write_html

                write_html(report, html, self._baseline)
        except HarnessError as error:
            report.problems.append(str(error))
        try:
            if path := settings.given_path(self._config, "json"):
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
        result.slot = getattr(report, "worker_id", "1")
        return result
