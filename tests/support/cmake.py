"""Real CMake, in each version that is installed, and ctest's own verdicts."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from pytest_model_matrix.cli import main
from pytest_model_matrix.matrix.loader import load_matrix

_PREAMBLE = "cmake_minimum_required(VERSION 3.24)\nproject(sample NONE)\nenable_testing()\n"


def _installations():
    found = {}
    if importlib.util.find_spec("cmake"):
        import cmake

        found["pypi"] = Path(cmake.CMAKE_BIN_DIR)
    folders = [folder for folder in os.get_exec_path() if Path(folder) != Path(sys.executable).parent]
    if system := shutil.which("cmake", path=os.pathsep.join(folders)):
        found["system"] = Path(system).parent
    return found


INSTALLED = _installations()
needs_cmake = pytest.mark.skipif(not INSTALLED, reason="CMake is not installed")
_RESULT = re.compile(r"^ *(?:\d+/\d+)? Test +#\d+: (.+?) \.+ *(?:\*\*\*)?(.+?) +[\d.]+ sec$", re.MULTILINE)
_OUTCOMES = {
    "Passed": "passed",
    "Failed": "failed",
    "Timeout": "timeout",
    "Exception": "crashed",
    "Subprocess aborted": "crashed",
    "Skipped": "skipped",
    "Not Run (Disabled)": "skipped",
    "Not Run": "not run",
}


class CMake:
    def __init__(self, version=None):
        self.folder = INSTALLED[version or next(iter(INSTALLED))]

    def run(self, program, *arguments, cwd=None, env=None):
        return subprocess.run(
            [self.folder / program, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def configure(self, source, build, *options):
        done = self.run("cmake", "-S", source, "-B", build, *options)
        assert done.returncode == 0, done.stdout
        return build

    def verdicts(self, build, *flags, env=None):
        """Outcomes by name, in our words, in the order in which the tests ended."""
        out = self.run("ctest", *flags, cwd=build, env=env).stdout
        # A failed pattern is printed inside the result's line, newlines and all.
        out = re.sub(r"Regex=\[.*?\](?= +[\d.]+ sec$)", "", out, flags=re.DOTALL | re.MULTILINE)
        return {
            name: next(outcome for words, outcome in _OUTCOMES.items() if words in status)
            for name, status in _RESULT.findall(out)
        }


def in_ctest_words(outcomes):
    """CTest has one word for a test that could not start and one whose set-up failed."""
    renamed = {"error": "not run", "blocked": "not run", "flaky": "passed"}
    return {name: renamed.get(outcome, outcome) for name, outcome in outcomes.items()}


def imported(capsys, output, *arguments):
    """Run `harness import` in this process. Gives the written text and the warnings."""
    code = main(["import", "-o", str(output), *map(str, arguments)])
    warnings = capsys.readouterr().err
    assert code == 0, warnings
    return output.read_text(encoding="utf-8"), warnings


def running(file, **defines):
    """The tests of a matrix that no guard or `skip` holds back."""
    matrix = load_matrix(file, defines=defines, require_checksums=False)
    return {name: test for name, test in matrix.tests.items() if not test.skip}


def write_project(project, body):
    """Write a CMakeLists.txt that needs no compiler, and give the source folder."""
    project.write("CMakeLists.txt", f"{_PREAMBLE}{textwrap.dedent(body)}")
    return project.path
