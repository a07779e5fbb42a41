"""Telling pytest of a test that has ended, as the set-up, call and teardown that it expects."""

import contextlib
import os
from collections.abc import Generator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec
import pytest

from pytest_model_matrix.display import mask, printable, relative
from pytest_model_matrix.internals import of_pytest
from pytest_model_matrix.options import flag_for_pytest, parse_defines
from pytest_model_matrix.plugin.collect import MatrixItem
from pytest_model_matrix.plugin.discovery import has_matrix_name, options_of
from pytest_model_matrix.report.drift import drift_limits
from pytest_model_matrix.report.junit import properties
from pytest_model_matrix.report.phrases import rerun_command
from pytest_model_matrix.results import Outcome, Result

Phase = Literal["setup", "call", "teardown"]
LARGEST_SHOWN = 1_000_000  # bytes of a log
_FIELDS = pytest.StashKey[dict[str, Any]]()  # of the report that is being made
# Their hooks capture output, time tests and set fixtures up, none of which concerns a test that has ended.
_INDIFFERENT = ("_pytest.", "pytest_timeout", "_hypothesis_pytestplugin", "pytest_model_matrix.")
_REDACTING = ("huggingface_hub.",)  # it comes with tokenizers, and cares only for reports that hold text


class Phases:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def publish(self, item: MatrixItem, result: Result | None, nextitem: pytest.Item | None) -> None:
        """Without a result, only set-up and teardown are reported, as --setup-plan does."""
        hook = item.ihook
        if result and self._config.getoption("xmlpath", None):
            item.user_properties += properties(result)
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        is_watched = self._is_watched(result)  # for all phases alike: what is set up must be torn down
        if result and result.was_called and not (is_watched or self._reads_every_report):
            self._report(item, "call", result, is_watched)
        else:
            if self._report(item, "setup", result, is_watched).passed and result:
                self._report(item, "call", result, is_watched)
            self._report(item, "teardown", None, is_watched, nextitem=nextitem)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """The innermost wrapper, so that all others see the report as it will be."""
        report = yield
        if _FIELDS in item.stash:
            of_pytest.forget_xfail_marker(item)  # the runner has applied it
            vars(report).update(item.stash[_FIELDS])
        report.sections = [(title, mask(text)) for title, text in report.sections]
        if report.failed and (masked := mask(report.longreprtext, same_length=True)) != report.longreprtext:
            crash = getattr(report.longrepr, "reprcrash", None)
            report.longrepr = f"{mask(crash.message)}\n\n{masked}" if crash else masked
        return report

    def listeners(self, *hooks: str) -> set[str]:
        """The modules that implement these runtest hooks, and may care for a matrix test."""
        found = (
            it
            for name in hooks
            for it in getattr(self._config.hook, f"pytest_runtest_{name}").get_hookimpls()
        )
        return {it.function.__module__ for it in found if not it.function.__module__.startswith(_INDIFFERENT)}

    @cached_property
    def is_overheard(self) -> bool:
        """Whether another plugin hears of each result, and so may fail it or stop the run."""
        others = self._watchers | self.listeners("protocol", "logstart", "logreport", "logfinish")
        return any(not it.startswith(_REDACTING) for it in others)

    @cached_property
    def _reads_every_report(self) -> bool:
        """Whether any reporter has a use for a set-up or a teardown that passes."""
        has_terminal = self._config.pluginmanager.has_plugin("terminal")
        shows_times = has_terminal and self._config.getini("console_output_style") == "times"
        return bool(self._config.getoption("xmlpath", None) or shows_times or self.is_overheard)

    @cached_property
    def _watchers(self) -> set[str]:
        return self.listeners("setup", "call", "teardown", "makereport")

    def _is_watched(self, result: Result | None) -> bool:
        """The hooks cost a good part of a trivial test, so they are called only if anyone listens."""
        if hasattr(self._config, "workerinput"):
            return True  # an ordinary test may have left its fixtures up for this one to tear down
        has_text = bool(result and (result.reason or result.output))
        return any(has_text or not it.startswith(_REDACTING) for it in self._watchers)

    def _report(
        self, item: MatrixItem, when: Phase, result: Result | None, is_watched: bool, **arguments: object
    ) -> pytest.TestReport:
        if is_watched:
            report = _through_hooks(item, when, result, arguments)
        else:
            keywords: dict[str, Literal[1]] = dict.fromkeys(
                [item.name, *(it.name for it in item.own_markers)], 1
            )
            fields = {"outcome": "passed", "longrepr": None, **_fields(item, when, result)}
            report = pytest.TestReport(
                item.nodeid,
                item.location,
                keywords,
                when=when,
                user_properties=item.user_properties,
                **fields,
            )
        item.ihook.pytest_runtest_logreport(report=report)
        return report


def _through_hooks(
    item: MatrixItem, when: Phase, result: Result | None, arguments: dict[str, object]
) -> pytest.TestReport:
    """A hook may make a verdict worse. It comes too late to take a red one back."""
    hook = getattr(item.ihook, f"pytest_runtest_{when}")
    stops = (pytest.exit.Exception, KeyboardInterrupt)
    call = pytest.CallInfo.from_call(lambda: hook(item=item, **arguments), when, stops)
    objection = call.excinfo if call.excinfo and call.excinfo.value is not item.raised else None
    is_red = result is not None and result.outcome.is_red
    if result and objection and (is_red or (result.outcome is Outcome.SKIPPED and _is_skip(objection.value))):
        if is_red:
            result.notes.append(mask(f"after it had ended, a {when} hook raised {objection.exconly()}"))
        call, objection = (
            pytest.CallInfo.from_call(item.setup if when == "setup" else item.runtest, when),
            None,
        )
    fields = item.stash[_FIELDS] = {} if objection else _fields(item, when, result)
    report: pytest.TestReport = item.ihook.pytest_runtest_makereport(item=item, call=call)
    outcome = fields.get("outcome", "passed")
    if report.outcome != outcome and is_red:
        vars(report).pop("wasxfail", None)
        vars(report).update({"outcome": "passed", "longrepr": None, **fields})
    elif report.outcome != outcome:
        vars(report).pop("matrix_result", None)  # the report itself now gives the result
    return report


def _is_skip(error: BaseException) -> bool:
    return isinstance(error, pytest.skip.Exception | pytest.xfail.Exception)


def _fields(item: MatrixItem, when: Phase, result: Result | None) -> dict[str, Any]:
    """Empty for a phase that simply passes."""
    if result is None or when != ("call" if result.was_called else "setup"):
        return {}
    if result.outcome.is_red or drift_limits(result):  # a merge may yet fail it
        result.rerun_flags = [*dict.fromkeys([*_rerun_flags(item), *result.rerun_flags])]
        result.mask_secrets()
    start = result.started or 0
    fields: dict[str, Any] = {
        "duration": result.seconds,
        "start": start,
        "stop": start + result.seconds,
        "matrix_result": msgspec.to_builtins(result),  # travels from xdist's workers with the report
    }
    if result.outcome.is_red:
        return {**fields, "outcome": "failed", "longrepr": _failure_text(item, result)}
    if result.output:
        fields["sections"] = [("Captured stdout call", result.output)]
    if result.outcome is Outcome.XFAILED:
        return {**fields, "outcome": "skipped", "longrepr": result.reason, "wasxfail": result.reason}
    if result.outcome is Outcome.SKIPPED:
        place = item.step.test.place
        return {**fields, "outcome": "skipped", "longrepr": (str(place.file), place.line, result.reason)}
    return {**fields, "wasxfail": item.step.xfail} if item.step.xfail is not None else fields


def _failure_text(item: MatrixItem, result: Result) -> str:
    footer = [f"note: {note}" for note in result.notes]
    if item.step.invocation:
        footer.append(f"command: {item.step.invocation}")
    output = result.output
    if output:
        footer.append(f"log: {result.log}")
        with contextlib.suppress(OSError):
            if options_of(item.config).whole_output and os.path.getsize(result.log) <= LARGEST_SHOWN:
                output = printable(mask(Path(result.log).read_text("utf-8", "backslashreplace")))
    node = f"{relative(item.path, item.config.invocation_params.dir)}::{result.name}"
    footer.append(f"rerun: {rerun_command(result, node)}")
    paragraphs = [result.reason, output.rstrip(), "\n".join(f"  {line}" for line in footer)]
    return "\n\n".join(filter(None, paragraphs))


def _rerun_flags(item: MatrixItem) -> list[str]:
    options = options_of(item.config)
    if options.origin:  # the matrix of a build folder goes stale, so the line must write it again
        return [*options.origin]
    flags = [] if has_matrix_name(item.path) else [f"{flag_for_pytest('file')}={options.file}"]
    if options.resource_spec:
        flags.append(f"{flag_for_pytest('resource_spec')}={options.resource_spec}")
    defines = parse_defines(options.define)
    return [*flags, *(f"{flag_for_pytest('define')}={name}={value}" for name, value in defines.items())]
