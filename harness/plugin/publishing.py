"""Telling pytest a matrix test's result, as the reports that it would have made itself."""

import os
import shlex
from typing import Any, Literal

import msgspec
import pytest

from harness.plugin.items import MatrixItem
from harness.plugin.options import has_matrix_name
from harness.redaction import redact
from harness.report.junit import properties
from harness.results import Outcome, Result

Phase = Literal["setup", "call", "teardown"]
_BEFORE_THE_CALL = (Outcome.ERROR, Outcome.BLOCKED)


def publish(item: MatrixItem, result: Result | None, teardown: pytest.TestReport | None = None) -> None:
    """Without a result, only set-up and teardown are reported, as --setup-plan does."""
    hook = item.ihook
    nodeid, location = item.nodeid, item.location
    keywords: dict[str, Literal[1]] = dict.fromkeys([item.name, *(mark.name for mark in item.own_markers)], 1)
    wants_properties = result is not None and item.config.getoption("xmlpath", None)
    user_properties = [*item.user_properties, *(properties(result) if result and wants_properties else ())]

    def report(when: Phase, **fields: Any) -> pytest.TestReport:
        fields = {"outcome": "passed", "longrepr": None, "user_properties": user_properties, **fields}
        return pytest.TestReport(nodeid, location, keywords, when=when, **fields)

    hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
    never_called = result and (result.outcome in _BEFORE_THE_CALL or not result.attempts)
    if not never_called:
        hook.pytest_runtest_logreport(report=report("setup"))
    if result:
        hook.pytest_runtest_logreport(
            report=report("setup" if never_called else "call", **_fields(item, result))
        )
    hook.pytest_runtest_logreport(report=teardown or report("teardown"))
    hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def _fields(item: MatrixItem, result: Result) -> dict[str, Any]:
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
        place = item.task.test.place
        return {**fields, "outcome": "skipped", "longrepr": (str(place.file), place.line, result.reason)}
    return fields


def _failure_text(item: MatrixItem, result: Result) -> str:
    footer = [f"note: {note}" for note in result.notes]
    if result.output:
        footer.append(f"log: {result.log}")
    footer.append(f"rerun: {_rerun_command(item)}")
    paragraphs = [result.reason, result.output.rstrip(), "\n".join(f"  {line}" for line in footer)]
    return "\n\n".join(filter(None, paragraphs))


def _rerun_command(item: MatrixItem) -> str:
    option = item.config.option
    words = [
        "pytest",
        f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{item.task.test.name}",
    ]
    if option.matrix_file and not has_matrix_name(item.path):
        words.append(f"--matrix-file={option.matrix_file}")
    for define in option.matrix_define:
        name, _, value = define.partition("=")
        words.append(
            f"--matrix-define={name}={'***' if item.task.matrix.keeps_secret(value) else redact(value)}"
        )
    return shlex.join(words)
