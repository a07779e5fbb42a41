"""ENVIRONMENT and ENVIRONMENT_MODIFICATION as one `env`."""

import os
from collections.abc import Sequence

from harness.matrix.names import escape

_SEPARATORS = {"string": "", "path_list": os.pathsep, "cmake_list": ";"}
_JOINS = {f"{kind}_{side}" for kind in _SEPARATORS for side in ("append", "prepend")}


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
