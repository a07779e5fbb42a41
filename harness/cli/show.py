"""`harness show`: one test as it will run, and where each of its values came from."""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import msgspec
import pytest

from harness.cli.collecting import after_collection
from harness.cli.listing import for_display
from harness.cli.selection import add_matrix_arguments, pytest_arguments
from harness.errors import HarnessError, suggest
from harness.matrix.model import ADDING_UP, Matrix, Settings, Test
from harness.plugin import settings
from harness.plugin.state import State
from harness.run.executor import timeout_of

VALUE_WIDTH = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="a test's name, as `harness list` prints it")
    add_matrix_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.matrix and arguments.name.endswith((".yaml", ".yml")):  # the file came first
        arguments.name, arguments.matrix = str(arguments.matrix), type(arguments.matrix)(arguments.name)

    def describe(session: pytest.Session, state: State) -> list[str]:
        [matrix] = state.matrices.items
        tests = [test for test in matrix.tests.values() if arguments.name in (test.name, test.family)]
        if not tests:
            raise HarnessError(f"no test is named {arguments.name!r}{suggest(arguments.name, matrix.tests)}")
        return [_describe(test, matrix, settings.default_timeout(session.config)) for test in tests]

    print("\n\n".join(after_collection(pytest_arguments(arguments), describe, allow_unpinned=True)))
    return 0


def _describe(test: Test, matrix: Matrix, default_timeout: float) -> str:
    rows = [(f"{key}: {_text(value)}", _origin(key, test)) for key, value in _values(test, default_timeout)]
    if assets := matrix.assets_of(test):
        rows.append((f"assets: {_text(assets)}", "fetched for it"))
    width = min(max(len(row) for row, _ in rows), VALUE_WIDTH)
    return "\n".join(
        [f"{test.name}  # {test.place}", *(f"  {row:{width}}  # {origin}" for row, origin in rows)]
    )


def _values(test: Test, default_timeout: float) -> Iterator[tuple[str, Any]]:
    written = {key for layer in test.layers for key in layer.node.entries}
    yield "kind", test.kind.name
    for field in msgspec.structs.fields(test.keys):
        value = getattr(test.keys, field.name)
        if field.encode_name in written or value not in (None, [], {}, ()):
            yield field.encode_name, value
    for key in Settings.__struct_fields__:
        if key == "timeout":
            yield key, timeout_of(test, default_timeout)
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
