"""The commands that read a matrix and run nothing: `list`, `show`, `check` and `schema`."""

import argparse
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import pytest

from pytest_model_matrix.cli.arguments import (
    add_build_arguments,
    add_matrix_arguments,
    add_selection_arguments,
    has_option,
    matrix_file,
    pytest_arguments,
)
from pytest_model_matrix.cli.collection import after_collection
from pytest_model_matrix.display import aligned, counted, printable, redact, relative
from pytest_model_matrix.errors import HarnessError, SetupError, suggest
from pytest_model_matrix.kinds.command import command_line
from pytest_model_matrix.kinds.command.invocation import Invocation
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.definitions import ADDING_UP, CommonKeys, Matrix, Test
from pytest_model_matrix.matrix.schema import json_schema
from pytest_model_matrix.plan.steps import Step
from pytest_model_matrix.plugin.collect import MatrixItem
from pytest_model_matrix.plugin.options import default_timeout
from pytest_model_matrix.plugin.session import State
from pytest_model_matrix.run.executor import timeout_of

if TYPE_CHECKING:
    from pytest_model_matrix.ctest.variants import Variant

WIDEST_COLUMN = 60


def add_list_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print every detail, as JSON")


def list_command(arguments: argparse.Namespace) -> int:
    words = pytest_arguments(arguments)
    if arguments.json:
        print(json.dumps(after_collection(words, _entries, allow_unpinned=True), indent=2))
    else:
        print_tests(words)
    return 0


def print_tests(words: list[str]) -> None:
    steps, withheld = after_collection(
        words,
        lambda session, state: (steps_of(session), state.selection.summary.withheld),
        allow_unpinned=True,
    )
    rows = []
    for step in steps:
        test = step.test
        remarks = [
            f"[{', '.join(test.labels)}]" if test.labels else "",
            f"skipped: {test.skip}" if test.skip else "",
        ]
        rows.append([test.name, test.kind.name, " ".join(filter(None, remarks))])
    for line in aligned(rows, widest=WIDEST_COLUMN):
        print(redact(line))
    totals = [counted(len(steps), "test")]
    if skipped := sum(step.skip is not None for step in steps):
        totals.append(f"{skipped} of them skipped")
    totals += [f"{len(tests)} more with --with {label}" for label, tests in withheld.items() if tests]
    print(f"\n{', '.join(totals)}")


def steps_of(session: pytest.Session) -> list[Step]:
    return [item.step for item in session.items if isinstance(item, MatrixItem)]


def _entries(session: pytest.Session, _: State) -> list[dict[str, Any]]:
    timeout = default_timeout(session.config)
    return [
        {
            "name": step.test.name,
            "kind": step.test.kind.name,
            "skip": step.skip and redact(step.skip),
            "labels": for_display(step.test.labels),
            "timeout": timeout_of(step.test, step.matrix, timeout),
            "env": for_display(step.test.env),
            "command": for_display(command_line(step.test.keys)),
            "assets": step.matrix.assets_of(step.test),
        }
        for step in steps_of(session)
    ]


def for_display(value: Any) -> Any:
    """Plain data with its late names left as written, and without its secrets."""
    if isinstance(value, str):
        return redact(str(names.bind(value, names.as_written)))
    if isinstance(value, dict):
        return {for_display(key): for_display(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [for_display(item) for item in value]
    return value


def invocation_of(test: Test) -> Invocation | None:
    """With variables filled in. Assets and `$out` stay as `${name}`, since only a run has them."""

    def filled(value: Any) -> Any:
        return names.bind(value, names.with_variables)

    if (argv := command_line(test.keys)) is None:
        return None
    try:
        return Invocation(filled(argv), filled(test.env), filled(test.cwd) or str(test.root))
    except SetupError:  # a path whose option is not set
        return None


def add_show_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="a test's name, as `harness list` prints it")
    add_matrix_arguments(parser)
    add_build_arguments(parser)


def show_command(arguments: argparse.Namespace) -> int:
    if arguments.matrix and arguments.name.endswith((".yaml", ".yml")):  # the file came first
        arguments.name, arguments.matrix = str(arguments.matrix), type(arguments.matrix)(arguments.name)

    def describe(session: pytest.Session, state: State) -> list[str]:
        [matrix] = state.matrices.items
        tests = [test for test in matrix.tests.values() if arguments.name in (test.name, test.family)]
        if not tests:
            raise HarnessError(f"no test is named {arguments.name!r}{suggest(arguments.name, matrix.tests)}")
        return [_describe(test, matrix, default_timeout(session.config)) for test in tests]

    print("\n\n".join(after_collection(pytest_arguments(arguments), describe, allow_unpinned=True)))
    return 0


def _describe(test: Test, matrix: Matrix, default_timeout: float | None) -> str:
    values = _values(test, timeout_of(test, matrix, default_timeout))
    rows = [(f"{key}: {_text(value)}", _origin(key, test)) for key, value in values]
    if assets := matrix.assets_of(test):
        rows.append((f"assets: {_text(assets)}", "fetched for it"))
    lines = aligned([(row, f"# {origin}") for row, origin in rows], widest=WIDEST_COLUMN)
    if invocation := invocation_of(test):
        lines.append(f"to run it by hand: {invocation}")
    return "\n  ".join([f"{test.name}  # {test.place}", *lines])


def _values(test: Test, timeout: float) -> Iterator[tuple[str, Any]]:
    written = {key for layer in test.layers for key in layer.node.entries}
    yield "kind", test.kind.name
    for field in msgspec.structs.fields(test.keys):
        value = getattr(test.keys, field.name)
        if field.encode_name in written or value not in (None, "", [], {}, ()):
            yield field.encode_name, value
    for key in CommonKeys.__struct_fields__:
        if key == "timeout":
            yield key, timeout
        elif key in written or (getattr(test, key) and key != "threads"):
            yield key, getattr(test, key)


def _origin(key: str, test: Test) -> str:
    keys = (key, "when") if key == "skip" else (key,)
    origins = [
        f"{layer.title}, {layer.node.key_places[it]}"
        for layer in test.layers
        for it in keys
        if it in layer.node.entries
    ]
    if not origins:
        return "implied" if key in ("kind", "needs") else "default"
    return " + ".join(origins) if key in (*ADDING_UP, "env", "skip") else origins[-1]


def _text(value: Any) -> str:
    plain = for_display(msgspec.to_builtins(value, enc_hook=str))
    if isinstance(plain, str) and plain.isprintable():
        return plain
    return f"{plain:g}" if isinstance(plain, float) else json.dumps(plain, ensure_ascii=False)


def add_check_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)
    add_build_arguments(parser, "to say where the matrix has drifted from it")


def check_command(arguments: argparse.Namespace) -> int:
    build, file = arguments.test_dir, matrix_file(arguments.matrix)
    arguments.matrix, arguments.test_dir = file, None
    variant = _build_to_compare(build, arguments) if build else None
    [matrix] = after_collection(pytest_arguments(arguments), lambda _, state: list(state.matrices.items))
    counts = {"test": len(matrix.tests), "asset": len(matrix.assets), "model": len(matrix.models)}
    contents = ", ".join(counted(count, noun) for noun, count in counts.items())
    print(f"{relative(matrix.path)} is valid: {contents}")
    if variant is None:
        for test in (test for test in matrix.tests.values() if test.unlisted):
            print(redact(f"warning: {test.name}: {test.unlisted}"), file=sys.stderr)
        return 0
    from pytest_model_matrix.ctest.round_trip import drift

    found = [printable(redact(line)) for line in drift(matrix, variant)]
    verdict = (
        f"it differs from {build} in {counted(len(found), 'place')}:" if found else f"it matches {build}"
    )
    print("\n  ".join([verdict, *found]))
    return 1 if found else 0


def _build_to_compare(build: Path, arguments: argparse.Namespace) -> "Variant":
    """Also points the matrix's options at that build, unless -D says otherwise."""
    from pytest_model_matrix.ctest.draft import print_warning
    from pytest_model_matrix.ctest.variants import read_variants

    spec = arguments.matrix_resource_spec and Path(arguments.matrix_resource_spec).absolute()
    variant = read_variants([build], [*filter(None, [arguments.build_config])], print_warning, spec=spec)[0]
    values = {**variant.paths, "config": variant.config}
    known = (
        f"{name}={value}" for name, value in values.items() if value and has_option(arguments.matrix, name)
    )
    arguments.matrix_define = [*known, *(arguments.matrix_define or [])]
    return variant


def add_schema_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix", nargs="?", type=Path, default=Path(), help="whose folder has the conftest.py"
    )


def schema_command(arguments: argparse.Namespace) -> int:
    path = Path(os.path.abspath(arguments.matrix))
    folder = path if path.is_dir() else path.parent
    # Nothing is collected, so that a matrix that is half written can still get its completions.
    words = [str(folder), "--ignore-glob=*"]
    kinds = after_collection(words, lambda _, state: state.matrices.kinds(folder))
    print(json.dumps(json_schema(kinds), indent=1))
    return 0
