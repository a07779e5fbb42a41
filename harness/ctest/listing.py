"""The tests of a build tree, as ctest itself evaluates them."""

import json
import shutil
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.ctest.build_tree import BuildTree
from harness.errors import HarnessError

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


def list_tests(tree: BuildTree, config: str | None, warn: Warn) -> list[ListedTest]:
    output, _ = _show(tree, config, tree.test_folder)
    # The project's own scripts may print before the document starts.
    document = json.loads(output[f"\n{output}".rfind("\n{\n") :])
    commands, declared, asks_for_config = _record(tree, config)
    if asks_for_config and not config:
        warn("CONFIGURATIONS: tests that exist only in some configurations are left out; name one with -C")

    tests = []
    for test in document["tests"]:
        name, found = test["name"], test.get("command", [])
        written = commands[name].popleft() if commands[name] else found
        if not written:
            raise HarnessError(f"{tree.test_folder}: ctest gives no command for {name!r}; build it first")
        properties = {entry["name"]: entry["value"] for entry in test.get("properties", [])}
        program = found[0] if found else None
        tests.append(
            ListedTest(name, written[:1] + (found or written)[1:], program, properties, declared[name])
        )
    return tests


def _show(tree: BuildTree, config: str | None, folder: Path, env: Mapping[str, str] = {}) -> tuple[str, str]:
    arguments = ["--show-only=json-v1", *(["-C", config] if config else [])]
    done = tree.run("ctest", arguments, folder, env)
    if done.returncode != 0 or "\n{\n" not in f"\n{done.stdout}":
        said = [line for line in done.stderr.splitlines() if not line.startswith(_MARK)]
        raise HarnessError("\n".join([f"{tree.test_folder}: ctest could not list the tests:", *said]))
    return done.stdout, done.stderr


def _record(
    tree: BuildTree, config: str | None
) -> tuple[dict[str, deque[list[str]]], dict[str, set[str]], bool]:
    """By test name, the commands and the property names as written; and whether any depends on -C."""
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copyfile(_RECORDER, Path(scratch, "CTestTestfile.cmake"))
        _, calls = _show(tree, config, Path(scratch), {"HARNESS_TEST_DIR": tree.test_folder.as_posix()})

    commands: dict[str, deque[list[str]]] = defaultdict(deque)
    declared: dict[str, set[str]] = defaultdict(set)
    asks_for_config = False
    for line in calls.splitlines():
        if not line.startswith(_MARK):
            continue
        _, call, *encoded = line.split(" ")
        words = [bytes.fromhex(word).decode(errors="replace") for word in encoded]
        if call == "add_test":
            commands[words[0]].append(words[1:])
        elif call == "configuration":
            asks_for_config = True
        elif "PROPERTIES" in words:
            split = words.index("PROPERTIES")
            pairs = list(zip(words[split + 1 :: 2], words[split + 2 :: 2], strict=False))
            for name in words[:split]:
                declared[name].update(key for key, value in pairs if value)
    return commands, declared, asks_for_config
