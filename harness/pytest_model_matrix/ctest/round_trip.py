"""Reading a written matrix back, as a run would, and comparing it with CTest's list."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from pytest_model_matrix.ctest.assets import Renamer
from pytest_model_matrix.ctest.entries import TestEntry
from pytest_model_matrix.ctest.variants import Variant
from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.kinds.command import CommandKeys
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.definitions import ADDING_UP, TIES, CommonKeys, Matrix, Test
from pytest_model_matrix.matrix.loader import load_matrix

_UNORDERED = (*ADDING_UP, *TIES)
_UNSET = structs.asdict(CommonKeys()) | structs.asdict(CommandKeys(command=[""]))


def differences(file: Path, variants: Sequence[Variant], defines: Sequence[Mapping[str, str]]) -> list[str]:
    """Every way in which the matrix, under each variant's `-D` options, is not that variant's tests."""
    problems: list[str] = []
    for variant, options in zip(variants, defines, strict=True):
        try:
            matrix = load_matrix(file, defines=options, require_checksums=False)
        except MatrixError as error:
            return [problem.removeprefix(f"{file}:") for problem in error.problems]
        found = _compare(matrix, variant, in_order=variant is variants[0])
        problems += (f"{variant.tree.test_folder}: {problem}" for problem in found)
    return problems


def _compare(matrix: Matrix, variant: Variant, in_order: bool) -> Iterator[str]:
    into_assets = Renamer(variant.archives)
    expected = {_final(name): into_assets.settings(settings) for name, settings in variant.tests.items()}
    for name, test in matrix.tests.items():
        if name in expected:
            yield from _compare_test(test, expected[name])
        elif not test.skip:
            yield f"{name}: would run, but CTest has no such test"
    yield from (f"{name}: is missing" for name in expected if name not in matrix.tests)
    if in_order and [name for name in matrix.tests if name in expected] != list(expected):
        yield "the tests are not in CTest's order"


def _compare_test(test: Test, expected: TestEntry) -> Iterator[str]:
    actual = structs.asdict(test) | structs.asdict(test.keys)
    for key, unset in _UNSET.items():
        ours, theirs = actual[key], expected.get(key, unset)
        if key in _UNORDERED:
            ours, theirs = sorted(ours), sorted(set(_final(theirs)))
        else:
            ours, theirs = _comparable(key, ours), _comparable(key, theirs)
        if ours != theirs:
            yield f"{test.name}: {key} is {ours!r}, and in CTest {theirs!r}"


def _comparable(key: str, value: Any) -> Any:
    value = _final(value)
    if key == "cwd":
        return os.path.normpath(value)
    return [os.path.normpath(file) for file in value] if key == "required_files" else value


def _final(value: Any) -> Any:
    return names.bind(value, names.as_written)
