"""The tests of a build tree, as ctest itself evaluates them."""

import json
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_model_matrix.ctest.build_tree import BuildTree
from pytest_model_matrix.errors import HarnessError

Warn = Callable[[str], None]

_RECORDER = Path(__file__).with_name("recorder.cmake")
_MARK = "@harness "


@dataclass(frozen=True)
class ListedTest:
    name: str
    command: list[str]  # as the project wrote it
    program: str | None  # where ctest found the command, if it did
    properties: dict[str, Any]  # from the JSON, with typed values
    declared: set[str]  # every property that the project gave a value


@dataclass
class _Calls:
    """What the project's test files say, by test name."""

    commands: dict[str, deque[list[str]]] = field(default_factory=lambda: defaultdict(deque))
    properties: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    ask_for_config: bool = False


def list_tests(
    tree: BuildTree, config: str | None, warn: Warn, *, thorough: bool, has_hooks: bool
) -> list[ListedTest]:
    """Unless `thorough`, the tests as written are read only if ctest's JSON lacks a command."""
    # Some versions run the hooks even for a listing, but only those of the folder in which they start.
    output, _ = _show_from_outside(tree, config, "") if has_hooks else _show(tree, config, tree.test_folder)
    # The project's own scripts may print before the document starts.
    document = json.loads(output[f"\n{output}".rfind("\n{\n") :])
    is_enough = not thorough and all("command" in test for test in document["tests"])
    calls = _Calls() if is_enough else _record(tree, config)
    if calls.ask_for_config and not config:
        warn("CONFIGURATIONS: tests that exist only in some configurations are left out; name one with -C")

    tests = []
    for test in document["tests"]:
        name, found = test["name"], test.get("command", [])
        written = calls.commands[name].popleft() if calls.commands.get(name) else found
        if not written:
            raise HarnessError(f"{tree.test_folder}: ctest gives no command for {name!r}; build it first")
        properties = {entry["name"]: entry["value"] for entry in test.get("properties", [])}
        program = found[0] if found else None
        tests.append(
            ListedTest(
                name, written[:1] + (found or written)[1:], program, properties, calls.properties[name]
            )
        )
    return tests


def _show(tree: BuildTree, config: str | None, folder: Path, env: Mapping[str, str] = {}) -> tuple[str, str]:
    arguments = ["--show-only=json-v1", *(["-C", config] if config else [])]
    done = tree.run("ctest", arguments, folder, env)
    if done.returncode != 0 or "\n{\n" not in f"\n{done.stdout}":
        said = [line for line in done.stderr.splitlines() if not line.startswith(_MARK)]
        raise HarnessError("\n".join([f"{tree.test_folder}: ctest could not list the tests:", *said]))
    return done.stdout, done.stderr


def _show_from_outside(tree: BuildTree, config: str | None, preamble: str) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as scratch:
        text = preamble + 'subdirs("$ENV{HARNESS_TEST_DIR}")\n'
        Path(scratch, "CTestTestfile.cmake").write_text(text, encoding="utf-8")
        return _show(tree, config, Path(scratch), {"HARNESS_TEST_DIR": tree.test_folder.as_posix()})


def _record(tree: BuildTree, config: str | None) -> _Calls:
    _, printed = _show_from_outside(tree, config, _RECORDER.read_text(encoding="utf-8"))
    calls = _Calls()
    for line in printed.splitlines():
        if not line.startswith(_MARK):
            continue
        _, call, *encoded = line.split(" ")
        words = [bytes.fromhex(word).decode(errors="replace") for word in encoded]
        if call == "add_test":
            calls.commands[words[0]].append(words[1:])
        elif call == "configuration":
            calls.ask_for_config = True
        elif "PROPERTIES" in words:
            split = words.index("PROPERTIES")
            pairs = list(zip(words[split + 1 :: 2], words[split + 2 :: 2], strict=False))
            for name in words[:split]:
                calls.properties[name].update(key for key, value in pairs if value)
    return calls
