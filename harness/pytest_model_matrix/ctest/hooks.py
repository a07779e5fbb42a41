"""CTestCustom.cmake: the commands that run around the whole suite, and the tests that it ignores."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from pytest_model_matrix.ctest.build_tree import BuildTree
from pytest_model_matrix.ctest.entries import TestEntry, map_text
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.matrix.names import escape

PRE_TEST, POST_TEST = "CTEST_CUSTOM_PRE_TEST", "CTEST_CUSTOM_POST_TEST"
_READER = Path(__file__).with_name("custom.cmake")


@dataclass(frozen=True)
class Customs:
    before: list[str]
    after: list[str]
    ignored: list[str]

    @classmethod
    def read(cls, tree: BuildTree) -> "Customs | None":
        candidates = (tree.test_folder / f"CTestCustom.{suffix}" for suffix in ("cmake", "ctest"))
        file = next(filter(Path.is_file, candidates), None)
        if file is None:
            return None
        done = tree.run("cmake", [f"-DHARNESS_FILE={file.as_posix()}", "-P", str(_READER)], tree.test_folder)
        if done.returncode:
            raise HarnessError(f"{file} could not be read:\n{done.stderr.strip()}")
        said = re.findall(r"^@harness (\w+) (\w*)$", done.stderr, re.MULTILINE)
        lists = (
            [bytes.fromhex(item).decode(errors="replace") for name, item in said if name == variable]
            for variable in ("PRE_TEST", "POST_TEST", "TESTS_IGNORE")
        )
        return cls(*lists)

    def around(self, tests: dict[str, TestEntry], tree: BuildTree) -> dict[str, TestEntry]:
        """The tests, with a set-up that all need and its clean-up. Those come last, for the sake of -I."""
        if not (tests and (self.before or self.after)):
            return tests
        nothing = [tree.setting("CMAKE_COMMAND") or "cmake", "-E", "true"]
        hook = {"cwd": escape(tree.test_folder.as_posix()), "timeout": 0.0}
        if self.after:
            tests = tests | {POST_TEST: {"command": _command(self.after), "cleans_up": [PRE_TEST], **hook}}
        tests = {name: it | {"needs": [PRE_TEST, *it.get("needs", [])]} for name, it in tests.items()}
        return tests | {PRE_TEST: {"command": _command(self.before) or map_text(nothing, escape), **hook}}


def _command(lines: list[str]) -> list[str]:
    """One command that runs these in turn, up to the first that fails. CTest gives them to no shell."""
    if os.name == "nt":
        return ["cmd", "/c", escape(" && ".join(lines))] if lines else []
    try:
        commands = [shlex.split(line) for line in lines]
    except ValueError as error:
        raise HarnessError(f"CTestCustom.cmake: {error} in {'; '.join(lines)}") from None
    if len(commands) > 1:
        commands = [["sh", "-c", " && ".join(map(shlex.join, commands))]]
    return [escape(word) for command in commands for word in command]
