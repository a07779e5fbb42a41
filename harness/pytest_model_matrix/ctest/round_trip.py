"""Comparing a matrix, read as a run would read it, with CTest's list: after an import, or long after."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from pytest_model_matrix.ctest.assets import Renamer
from pytest_model_matrix.ctest.entries import TestEntry, final
from pytest_model_matrix.ctest.variants import Variant
from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.kinds.command import CommandKeys
from pytest_model_matrix.matrix.definitions import ADDING_UP, TIES, CommonKeys, Matrix, Test
from pytest_model_matrix.matrix.loader import load_matrix
from pytest_model_matrix.matrix.names import as_written

_UNORDERED = (*ADDING_UP, *TIES)
_OUR_OWN = ("args", "cases", "case_name", "case_filter", "retries", "xfail")
_UNSET = structs.asdict(CommonKeys()) | structs.asdict(CommandKeys(command=[""]))


def differences(file: Path, variants: Sequence[Variant], defines: Sequence[Mapping[str, str]]) -> list[str]:
    """Every way in which the matrix, under each variant's `-D` options, is not that variant's tests."""
    problems: list[str] = []
    for variant, options in zip(variants, defines, strict=True):
        try:
            matrix = load_matrix(file, defines=options, require_checksums=False)
        except MatrixError as error:
            return [problem.removeprefix(f"{file}:") for problem in error.problems]
        found = list(drift(matrix, variant))
        if variant is variants[0] and not _is_in_order(matrix, variant):
            found.append("the tests are not in CTest's order")
        problems += (f"{variant.tree.test_folder}: {problem}" for problem in found)
    return problems


def drift(matrix: Matrix, variant: Variant) -> Iterator[str]:
    into_assets = Renamer(variant.archives)
    flat = {final(name): (name, settings) for name, settings in variant.tests.items()}
    cases = {final(name): case for name, case in variant.programs.cases.items()}
    # A check fetches nothing, so it cannot tell which of the build's paths an asset stands for.
    assets = () if variant.archives else tuple(map(as_written, matrix.assets))
    missing = dict.fromkeys(variant.tests)
    for name, test in matrix.tests.items():
        known = cases.get(name) if getattr(test.keys, "cases", None) else flat.get(name)
        if known or name in flat:
            ctest_name, settings = known or flat[name]
            missing.pop(ctest_name, None)
        if not isinstance(test.keys, CommandKeys):
            continue  # a test that has been rewritten as another kind, or one that CTest could never have
        if test.unlisted:
            yield f"{name}: {test.unlisted}"
        elif known or name in flat:
            expected = {"timeout": variant.timeout} | into_assets.settings(settings)
            yield from _compare_test(test, matrix.timeout, expected, assets)
        elif not test.skip:
            yield f"{name}: would run, but CTest has no such test"
    yield from (f"{final(name)}: is missing" for name in missing)


def _is_in_order(matrix: Matrix, variant: Variant) -> bool:
    """A program's cases come in the program's own order."""
    expected = [final(name) for name, entry in variant.programs.entries.items() if "cases" not in entry]
    return list(filter(set(expected).__contains__, matrix.tests)) == expected


def _compare_test(
    test: Test, timeout: float | None, expected: TestEntry, assets: Sequence[str]
) -> Iterator[str]:
    actual = structs.asdict(test) | structs.asdict(test.keys)
    actual["command"] = [*actual["command"], *actual["args"]]
    actual["timeout"] = timeout if test.timeout is None else test.timeout
    actual["cwd"] = test.cwd or str(test.root)
    for key in (key for key in _UNSET if key not in _OUR_OWN):
        ours, theirs = actual[key], expected.get(key, _UNSET[key])
        if key in _UNORDERED:
            ours, theirs = sorted(ours), sorted(set(final(theirs)))
        else:
            ours, theirs = _comparable(key, ours), _comparable(key, theirs)
        if ours != theirs and not (key == "skip" and ours and theirs) and not _but_for(assets, ours, theirs):
            yield f"{test.name}: {key} is {ours!r}, and in CTest {theirs!r}"


def _comparable(key: str, value: Any) -> Any:
    value = final(msgspec.to_builtins(value) if isinstance(value, msgspec.Struct) else value)
    if key == "cwd":
        return os.path.normpath(value)
    if key == "env":
        return dict(sorted(value.items()))
    return [os.path.normpath(file) for file in value] if key == "required_files" else value


def _but_for(assets: Sequence[str], ours: object, theirs: object) -> bool:
    """Whether the two are equal if an asset may stand for any folder."""
    pieces = re.split("|".join(map(re.escape, assets)), str(ours)) if assets else [str(ours)]
    return bool(re.fullmatch("[^']*".join(map(re.escape, pieces)), str(theirs)))
