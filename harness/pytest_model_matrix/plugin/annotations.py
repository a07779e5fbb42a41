"""Under GitHub Actions, an annotation for each matrix test that is red."""

import os
import re
from pathlib import Path

import pytest

from pytest_model_matrix.display import printable

LONGEST_MESSAGE = 4000
# As GoogleTest, Catch2 and compilers say where something failed.
_SOURCE_LINE = re.compile(r"^(.+?):(\d+):(?:\d+:)? (?:Failure|FAILED|error|runtime error)", re.MULTILINE)


class Annotations:
    def __init__(self, config: pytest.Config) -> None:
        self._root = config.rootpath
        self._workspace = Path(os.environ.get("GITHUB_WORKSPACE") or config.invocation_params.dir)
        self._commands: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result = getattr(report, "matrix_result", None)
        if not (result and report.failed):
            return
        file, line, text = self._root / report.location[0], (report.location[1] or 0) + 1, result["reason"]
        if (found := _SOURCE_LINE.search(result["output"])) and os.path.isfile(self._workspace / found[1]):
            file, line = self._workspace / found[1], int(found[2])
        output = result["output"][found.start() :] if found else result["output"][-LONGEST_MESSAGE // 2 :]
        fields = {"title": f"{result['name']}: {result['outcome']}"}
        if (file := Path(os.path.abspath(file))).is_relative_to(self._workspace):
            fields = {"file": file.relative_to(self._workspace).as_posix(), "line": str(line), **fields}
        properties = ",".join(f"{name}={_escaped(value, ':,')}" for name, value in fields.items())
        message = f"{text}\n\n{output}".strip()[:LONGEST_MESSAGE]
        self._commands.append(f"::error {properties}::{_escaped(message)}")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for command in self._commands:
            terminalreporter.write_line(command)


def _escaped(text: str, also: str = "") -> str:
    return re.sub(f"[%\n{also}]", lambda found: f"%{ord(found[0]):02X}", printable(text))
