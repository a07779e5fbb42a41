"""Each CTest property as the matrix key that means the same."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pytest_model_matrix.ctest import regex
from pytest_model_matrix.ctest.build_tree import BuildTree
from pytest_model_matrix.ctest.entries import TestEntry, map_text
from pytest_model_matrix.ctest.hooks import Customs
from pytest_model_matrix.ctest.listing import ListedTest, Warn, list_tests
from pytest_model_matrix.ctest.resource_groups import as_resources
from pytest_model_matrix.display import some_of
from pytest_model_matrix.matrix.devices import Pools, shortage
from pytest_model_matrix.matrix.names import escape

NEVER_MATCHES = "(?!)"

_AS_THEY_ARE = {
    "LABELS": "labels",
    "PROCESSORS": "threads",
    "RESOURCE_LOCK": "locks",
    "RUN_SERIAL": "serial",
    "SKIP_RETURN_CODE": "skip_exit_code",
    "WILL_FAIL": "will_fail",
}
_PATTERNS = {
    "PASS_REGULAR_EXPRESSION": "pass_regex",
    "FAIL_REGULAR_EXPRESSION": "fail_regex",
    "SKIP_REGULAR_EXPRESSION": "skip_regex",
}
_CARRIED = {
    *_AS_THEY_ARE,
    *_PATTERNS,
    *("COST", "DEPENDS", "DISABLED", "ENVIRONMENT", "ENVIRONMENT_MODIFICATION", "REQUIRED_FILES"),
    *("FIXTURES_CLEANUP", "FIXTURES_REQUIRED", "FIXTURES_SETUP", "TIMEOUT", "WORKING_DIRECTORY"),
    *("RESOURCE_ERROR_ACTION", "RESOURCE_GROUPS", "TIMEOUT_AFTER_MATCH"),
}
# CMake's own notes, for IDEs, of where a test was defined and which targets it runs.
_BOOKKEEPING = {"_BACKTRACE_TRIPLES", "_CMAKE_TEST_BUILD_DEPENDS", "DEF_SOURCE_LINE"}
_CONSEQUENCES = {
    "ATTACHED_FILES": "it only serves CDash",
    "ATTACHED_FILES_ON_FAIL": "it only serves CDash",
    "MEASUREMENT": "it only serves CDash",
    "FIXTURE_REPEAT_MODE": "--repeat repeats each test by itself",
    "GENERATED_RESOURCE_SPEC_FILE": "give the file to --resource-spec-file",
    "PROCESSOR_AFFINITY": "tests are not pinned to cores",
    "TIMEOUT_SIGNAL_GRACE_PERIOD": "a timeout sends TERM, and KILL shortly after",
    "TIMEOUT_SIGNAL_NAME": "a timeout sends TERM, and KILL shortly after",
}
_SEPARATORS = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}
_JOINS = {f"{kind}_{side}" for kind in _SEPARATORS for side in ("append", "prepend")}


def translate(
    tree: BuildTree, config: str | None, pools: Pools | None, warn: Warn, *, thorough: bool = True
) -> dict[str, TestEntry]:
    """The tests of a build tree by name, in CTest's order."""
    customs = Customs.read(tree)
    listed = list_tests(tree, config, warn, thorough=thorough, has_hooks=customs is not None)
    listed = [test for test in listed if not (customs and test.name in customs.ignored)]
    remarks: dict[str, list[str]] = defaultdict(list)
    named = _with_unique_names(listed, remarks)
    links = _Links(named)
    top = tree.test_folder.as_posix()

    tests = {}
    for name, test in named.items():
        said: list[str] = []
        settings = _settings(test, top, said) | links.of(name, said)
        tests[escape(name)] = _with_resources(settings, test, pools, said)
        for remark in said:
            remarks[remark].append(name)

    if customs:
        tests = customs.around(tests, tree)
    for settings in tests.values() if config else ():
        settings["env"] = {"CMAKE_CONFIG_TYPE": escape(config or ""), **settings.get("env", {})}
    for remark, names in remarks.items():
        warn(f"{remark} ({some_of(names)})")
    return tests


def _with_unique_names(tests: Sequence[ListedTest], remarks: dict[str, list[str]]) -> dict[str, ListedTest]:
    own_names = {test.name for test in tests}
    named: dict[str, ListedTest] = {}
    for test in tests:
        printable = re.sub(r"[\x00-\x1f\x7f]", " ", test.name)
        name, count = printable, 1
        while name in named or (count > 1 and name in own_names):
            count += 1
            name = f"{printable} #{count}"
        if count > 1:
            remarks["a name that several tests have is numbered"].append(name)
        if printable != test.name:
            remarks["control characters in a name become spaces"].append(name)
        named[name] = test
    return named


def _settings(test: ListedTest, top: str, said: list[str]) -> TestEntry:
    properties = test.properties
    cwd = _under(top, properties.get("WORKING_DIRECTORY", top))
    required = [_under(cwd, file) for file in properties.get("REQUIRED_FILES", [])]
    try:
        changes = combine(properties.get("ENVIRONMENT", []), properties.get("ENVIRONMENT_MODIFICATION", []))
    except ValueError as entry:
        said.append(f"ENVIRONMENT_MODIFICATION {entry} is not valid, so the test cannot start, as in CTest")
        changes = {}
        required.append(_under(cwd, "a valid ENVIRONMENT_MODIFICATION"))

    settings: TestEntry = {
        "command": [_program(test, cwd, "PATH" in changes, said), *test.command[1:]],
        "cwd": cwd,
        **{key: properties[name] for name, key in _AS_THEY_ARE.items() if name in properties},
    }
    for name, key in _PATTERNS.items():
        if name in properties:
            settings[key] = [_pattern(name, pattern, said) for pattern in properties[name]]
    if "pass_regex" in settings:
        settings["exit_code"] = "any"
    if limit := properties.get("TIMEOUT_AFTER_MATCH"):
        patterns = [_pattern("TIMEOUT_AFTER_MATCH", pattern, said) for pattern in limit["regex"]]
        settings["timeout_after"] = {"regex": patterns, "timeout": float(limit["timeout"])}
    if required:
        settings["required_files"] = required
    if properties.get("DISABLED"):
        settings["skip"] = "DISABLED in CMake"
    for name in ("TIMEOUT", "COST"):
        if properties.get(name, 0) < 0:
            said.append(f"{name} is not carried over: it is negative")
        elif name in properties:
            # CTest holds costs in single precision.
            settings[name.lower()] = float(f"{properties[name]:.7g}")
    if settings.get("threads", 1) < 1:
        del settings["threads"]

    for name in sorted({*properties, *test.declared} - _CARRIED - _BOOKKEEPING):
        said.append(f"{name} is not carried over: {_CONSEQUENCES.get(name, 'the matrix has no such key')}")
    settings = dict(map_text(settings, escape))
    if changes:
        settings["env"] = changes
    return settings


def _with_resources(settings: TestEntry, test: ListedTest, pools: Pools | None, said: list[str]) -> TestEntry:
    groups = test.properties.get("RESOURCE_GROUPS", [])
    if pools is None:
        if groups:
            said.append(
                "RESOURCE_GROUPS has no effect, as in CTest, unless this command gets --resource-spec-file"
            )
        return settings
    share = as_resources(groups)
    lack = shortage(share.get("resources", {}), pools)
    if lack and str(test.properties.get("RESOURCE_ERROR_ACTION")).upper() == "SKIP":
        return {"skip": escape(lack), **settings}
    return settings | share | {"env": settings.get("env", {}) | share["env"]}


def _program(test: ListedTest, cwd: str, changes_path: bool, said: list[str]) -> str:
    written = test.command[0]
    if test.program is not None:
        # CTest searches its own PATH, and the matrix the test's.
        on_path = "/" not in written and not changes_path and shutil.which(written) == test.program
        return written if on_path else _under(cwd, test.program)
    if written == "NOT_AVAILABLE":
        said.append("the test has no program in this configuration, so it cannot start, as in CTest")
        return written
    said.append("the program is not there yet; build it before running")
    is_target = os.path.isdir(f"{cwd}/CMakeFiles/{written}.dir")
    return _under(cwd, written) if "/" in written or is_target else written


def _under(folder: str, path: str) -> str:
    return path if os.path.isabs(path) else f"{folder}/{path}"


def _pattern(name: str, pattern: str, said: list[str]) -> str:
    try:
        return regex.to_python(pattern)
    except ValueError as cause:
        said.append(f"{name} {pattern!r} never matches, as in CTest: {cause}")
        return NEVER_MATCHES


class _Links:
    """Fixtures and DEPENDS, as `needs`, `cleans_up` and `after`."""

    def __init__(self, tests: dict[str, ListedTest]) -> None:
        self.tests = tests
        self.setups = self._by("FIXTURES_SETUP")
        self.users = self._by("FIXTURES_REQUIRED")
        self.namesakes: dict[str, list[str]] = defaultdict(list)
        for name, test in tests.items():
            self.namesakes[test.name].append(name)

    def _by(self, role: str) -> dict[str, list[str]]:
        by_fixture = defaultdict(list)
        for name, test in self.tests.items():
            for fixture in test.properties.get(role, []):
                by_fixture[fixture].append(name)
        return by_fixture

    def _fixtures(self, names: Iterable[str], role: str) -> list[str]:
        return [fixture for name in names for fixture in self.tests[name].properties.get(role, [])]

    def of(self, name: str, said: list[str]) -> TestEntry:
        needs = [
            setup for fixture in self._fixtures([name], "FIXTURES_REQUIRED") for setup in self.setups[fixture]
        ]
        cleans_up: list[str] = []
        implied = {name, *needs}
        for fixture in self._fixtures([name], "FIXTURES_CLEANUP"):
            setups, users = self.setups[fixture], self.users[fixture]
            # Naming a set-up that serves other fixtures too would tie this clean-up to their users.
            served = self._fixtures(setups, "FIXTURES_SETUP")
            reached = {user for other in served for user in self.users[other]}
            cleans_up += setups if reached == set(users) else users
            implied.update(cleans_up, users)

        after = []
        for earlier in self.tests[name].properties.get("DEPENDS", []):
            if not self.namesakes[earlier]:
                said.append(f"DEPENDS on {earlier!r} is not carried over: there is no such test")
            after += [other for other in self.namesakes[earlier] if other not in implied]
        links = {"needs": needs, "after": after, "cleans_up": cleans_up}
        return {
            key: [escape(other) for other in dict.fromkeys(names)] for key, names in links.items() if names
        }


def combine(assignments: Sequence[str], modifications: Sequence[str]) -> dict[str, str | None]:
    """Raises ValueError, with the entry, for a modification that CTest refuses."""
    initial: dict[str, str | None] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        initial[name] = escape(value) if equals else None

    env = dict(initial)
    for modification in modifications:
        name, _, action = modification.partition("=")
        operation, colon, value = action.partition(":")
        if not colon or operation not in {"set", "unset", "reset", *_JOINS}:
            raise ValueError(modification)
        if operation == "set":
            env[name] = escape(value)
        elif operation == "unset":
            env[name] = None
        elif operation in _JOINS:
            env[name] = _join(name, env.get(name, _inherited(name)) or "", operation, escape(value))
        elif name in initial:
            env[name] = initial[name]
        else:
            env.pop(name, None)
    return {escape(name): value for name, value in env.items()}


def _inherited(name: str) -> str:
    return f"${{env.{name}:-}}"


def _join(name: str, current: str, operation: str, value: str) -> str:
    kind, _, side = operation.rpartition("_")
    # CMake puts no separator beside an empty value: in a search path it would stand for the cwd.
    separator = _SEPARATORS[kind] if current else ""
    if separator and current == _inherited(name):
        separator = f"${{env.{name}:+{separator}}}"
    return current + separator + value if side == "append" else value + separator + current
