"""Recognising the tests that CMake made of a GoogleTest or Catch2 program, to write one entry for them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pytest_model_matrix.ctest.build_tree import BuildTree, read_text
from pytest_model_matrix.ctest.entries import TestEntry, final, from_items, to_items
from pytest_model_matrix.ctest.listing import Warn
from pytest_model_matrix.display import some_of
from pytest_model_matrix.kinds.command.cases import CaseProgram, ListedCase, ListingError, mentions
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.names import as_written, escape

_GTEST_FILTER = "--gtest_filter="
_FILTER_IN_RULES = re.compile(r'TEST_(?:FILTER|SPEC)(?: +\[=*\[(.+?)\]=*\]\s|=(\S.*?)"? +-D )')


@dataclass
class Programs:
    """A build's tests, with an entry in place of each program's cases."""

    entries: dict[str, TestEntry] = field(default_factory=dict)
    overrides: dict[str, TestEntry] = field(default_factory=dict)  # by case: what its entry does not say
    cases: dict[str, tuple[str, TestEntry]] = field(default_factory=dict)  # CTest's name, and our settings


class _Registered(NamedTuple):
    name: str
    id: str
    args: list[str]
    settings: TestEntry


class _Discovery(NamedTuple):
    """What the tests from one call of a `discover` function have in common."""

    framework: str
    command: tuple[str, ...]
    args: tuple[str, ...]
    round: int  # a program may be discovered twice, with other settings


def find_programs(tests: Mapping[str, TestEntry], tree: BuildTree, warn: Warn) -> Programs:
    sources: dict[_Discovery, list[_Registered]] = defaultdict(list)
    seen = Counter[object]()
    is_catch2: dict[str, bool] = {}
    for name, settings in tests.items():
        words = settings["command"]
        if parts := _as_gtest(words) or _as_catch2(name, words, tree, is_catch2):
            framework, command, id, args = parts
            # Each case may have a report file of its own.
            shared = tuple(re.sub(r"(--gtest_output=.*/).*", r"\1", word.replace(id, "")) for word in args)
            seen[it := (framework, command, shared, id)] += 1
            sources[_Discovery(framework, command, shared, seen[it])].append(
                _Registered(name, id, args, settings)
            )

    found = Programs()
    replacements: dict[str, dict[str, TestEntry]] = {}
    keys = set(tests)
    for source, registered in sources.items():
        try:
            entry = _entry(source, registered, tree, found)
        except ListingError as error:
            frozen = some_of([test.name for test in registered], 2)
            warn(f"these stay as they are, so a case that is added later will not run ({frozen}): {error}")
            continue
        key = os.path.basename(source.command[-1]).removesuffix(".exe")
        while key in keys:
            key += " cases"
        keys.add(key)
        replacements |= {test.name: {} for test in registered} | {registered[0].name: {key: entry}}
    for name, settings in tests.items():
        found.entries |= replacements.get(name, {name: settings})
    if renamed := [f"{old} as {new}" for new, (old, _) in found.cases.items() if new != old]:
        warn(f"these cases get names that depend on no address or version of CMake: {some_of(renamed, 2)}")
    if unbuilt := [name for name in tests if "_NOT_BUILT" in name]:
        warn(f"build these programs and import again, or their cases are missing: {some_of(unbuilt)}")
    return found


_Parts = tuple[str, tuple[str, ...], str, list[str]]  # framework, command, the case's id, further arguments


def _as_gtest(words: list[str]) -> _Parts | None:
    at = next((at for at, word in enumerate(words) if word.startswith(_GTEST_FILTER)), 0)
    id = words[at].removeprefix(_GTEST_FILTER)
    if not at or re.search("[*?:]|^-", id):
        return None
    return "gtest", tuple(words[:at]), id, [it for it in words[at + 1 :] if "also_run_disabled" not in it]


def _as_catch2(name: str, words: list[str], tree: BuildTree, known: dict[str, bool]) -> _Parts | None:
    """Only a program that is seen to hold Catch2 is asked for a list: another might do anything."""
    for at, word in enumerate(words[1:], 1):
        id, file = re.sub(r"\\(.)", r"\1", word), final(words[at - 1])
        if id and id in name and file.startswith(tree.build):
            if file not in known:
                known[file] = os.path.isfile(file) and mentions(file, b"Catch2", b"N5Catch", b"Catch v")
            if known[file]:
                return "catch2", tuple(words[:at]), id, list(filter(None, words[at + 1 :]))
    return None


def _entry(source: _Discovery, registered: list[_Registered], tree: BuildTree, found: Programs) -> TestEntry:
    """Raises ListingError unless the program lists just these cases. Adds each of them to `found`."""
    first = registered[0].settings
    env = names.bind(first.get("env", {}), names.with_variables)
    wanted = {final(test.id) for test in registered}
    for filter in _filters(tree):
        program = CaseProgram(source.framework, final(list(source.command)), final(first["cwd"]), env, filter)
        try:
            cases = {case.id: case for case in program.cases()}
        except ListingError:
            if filter is None:
                raise
        if cases.keys() == wanted:
            break
    else:
        raise ListingError(f"{source.command[-1]} lists other cases than CTest has")

    pairs = [(test, cases[final(test.id)]) for test in registered]
    pattern = Counter(it for test, case in pairs for it in _name_patterns(test, case)).most_common(1)
    case_name = pattern[0][0] if pattern else as_written("case")
    args = [_with_case_id(word, registered[0].id) for word in registered[0].args]
    items = [to_items(_own_settings(test, case)) for test, case in pairs]
    counts = Counter(item for own in items for item in own)
    shared = [item for item in items[0] if counts[item] == len(items)]
    for (test, case), own in zip(pairs, items, strict=True):
        name = _for_case(case_name, case)
        if rest := from_items(item for item in own if item not in shared):
            found.overrides[name] = rest
        command = [*source.command, *map(escape, case.arguments), *(_for_case(it, case) for it in args)]
        found.cases[name] = test.name, _as_expanded(test.settings | {"command": command}, case)
    optional = {"case_filter": filter and escape(filter), "args": args}
    return {
        "cases": source.framework,
        "case_name": case_name,
        "command": list(source.command),
        **{key: value for key, value in optional.items() if value},
        **from_items(shared),
    }


def _filters(tree: BuildTree) -> Iterator[str | None]:
    """None, and then each filter that the build's rules give to a `discover` function."""
    yield None
    files = (
        Path(folder, name)
        for folder, _, inside in os.walk(tree.build)
        for name in inside
        if name in ("build.make", "build.ninja") or re.search(r"_(include|discovery).*\.cmake$", name)
    )
    found = (it for file in files for it in _FILTER_IN_RULES.findall(read_text(file)))
    yield from dict.fromkeys(plain or quoted.replace("\\", "") for plain, quoted in found)


def _name_patterns(test: _Registered, case: ListedCase) -> list[str]:
    """CTest's name, with the prefix and suffix that the project chose, in each way that it can be read."""
    spellings = {"case": escape(case.name), "case_id": escape(case.id)}
    return [test.name.replace(it, as_written(name), 1) for name, it in spellings.items() if it in test.name]


def _with_case_id(word: str, id: str) -> str:
    return word.replace(id, as_written("case_id")) if word.startswith("--gtest_output=") else word


def _for_case(pattern: str, case: ListedCase) -> str:
    spellings = {as_written("case"): case.name, as_written("case_id"): case.id}
    return re.sub(r"\$\$|\$\{case(_id)?\}", lambda it: escape(spellings.get(it[0], "$")), pattern)


def _own_settings(test: _Registered, case: ListedCase) -> TestEntry:
    """Without what the listing itself says."""
    settings = {key: value for key, value in test.settings.items() if key != "command"}
    if case.is_disabled:
        settings.pop("skip", None)
    if settings.get("skip_regex") == [case.skip_regex] and "skip_exit_code" not in settings:
        del settings["skip_regex"]
    settings["labels"] = [it for it in settings.get("labels", []) if final(it) not in case.labels]
    return settings


def _as_expanded(settings: TestEntry, case: ListedCase) -> TestEntry:
    if case.skip_regex and "skip_exit_code" not in settings:
        settings.setdefault("skip_regex", [case.skip_regex])
    return settings | {"labels": [*settings.get("labels", []), *map(escape, case.labels)]}
