"""The `$name` syntax, and the names whose values are only known when a test runs.

Once a matrix is read, its text is a template: `$$` is a dollar sign, and `${name}` is an asset, `out`,
`tests.NAME`, `models.NAME`, `resources.NAME` or `env.NAME`. `bind` turns templates into final text.
"""

import os
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct, structs

from pytest_model_matrix.errors import SetupError

T = TypeVar("T")
Lookup = Callable[[str], str]

MAX_NESTING = 8
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_TOKEN = re.compile(rf"\$\$|\$\{{|\${NAME.pattern}|\}}")


class Mention(Struct, frozen=True):
    """`$name` or `${name}`. The name may hold references itself, as in `${tests.save[$model]}`."""

    name: str


class PathFromEnvironment(str):
    """A path that starts with a variable, so only a run can tell whether it is relative to `folder`."""

    folder: str


class EmptyPath(str):
    """Stands for a path whose option is not set. That is no mistake until something that runs needs it."""

    place: str


class PatternTemplate(str):
    """A regular expression with names in it, which must still tell outputs apart once they are filled in."""


def _check_pattern(pattern: str, written: str) -> None:
    try:
        matches_all = all(re.search(pattern, output) for output in ("", "\0\n\0"))
    except (re.error, OverflowError, RecursionError) as error:
        raise SetupError(
            f"'{written}' is not a regular expression with its names filled in: {error}"
        ) from None
    if matches_all:
        raise SetupError(
            f"the pattern '{written}' comes out as '{pattern}', which matches any output; set its names"
        )


@lru_cache(maxsize=4096)
def parse(text: str) -> tuple[str | Mention, ...]:
    """Split text into references and the literal text between them."""
    parts: list[str | Mention] = []
    start = depth = 0
    for token in _TOKEN.finditer(text):
        found = token.group()
        if depth:
            depth += {"${": 1, "}": -1}.get(found, 0)
            if depth > MAX_NESTING:
                raise ValueError(f"names nest more than {MAX_NESTING} deep (the limit)")
            if not depth:
                parts.append(Mention(text[start : token.start()]))
                start = token.end()
        elif found != "}":
            parts.append(text[start : token.start()])
            start = token.end()
            if found == "${":
                depth = 1
            else:
                parts.append("$" if found == "$$" else Mention(found[1:]))
    if depth:
        raise ValueError("'${' is never closed; a dollar sign is written $$")
    return tuple(part for part in (*parts, text[start:]) if part)


def escape(text: str) -> str:
    return text.replace("$", "$$")


def bind(value: T, lookup: Lookup) -> T:
    """Replace the names in every text within `value`."""
    bound: Any = value
    if type(bound) is str and "$" not in bound:
        return value
    if isinstance(value, EmptyPath) and lookup is not as_written:
        raise SetupError(f"the path at {value.place} is empty; set its option, or guard the test with `when`")
    if isinstance(value, str):
        if "$" in value:
            bound = "".join(part if isinstance(part, str) else lookup(part.name) for part in parse(value))
        if isinstance(value, PatternTemplate) and lookup is not as_written:
            bound = str(bound)
            _check_pattern(bound, value)
        if isinstance(value, PathFromEnvironment) and not bound.startswith("${"):
            if not bound:
                raise SetupError(f"the path {value} is empty; set it, or guard the test with `when`")
            bound = os.path.join(value.folder, bound)
    elif isinstance(value, list | tuple):
        bound = type(value)([bind(item, lookup) for item in value])
    elif isinstance(value, dict):
        bound = {bind(key, lookup): bind(item, lookup) for key, item in value.items()}
    elif isinstance(value, Struct):
        fields = structs.asdict(value)
        bound = type(value)(**{name: bind(item, lookup) if item else item for name, item in fields.items()})
    return bound  # type: ignore[no-any-return]


def as_written(name: str) -> str:
    """A lookup for listings, which leaves each name in sight."""
    return f"${{{name}}}"


def with_variables(name: str) -> str:
    """A lookup for guards and reasons, which cannot wait for a run. An unset variable is empty."""
    space, rest = split(name)
    if space != "env":
        return as_written(name)
    return environment_value(rest if ":" in rest else f"{rest}:-", with_variables)


def late_names(value: object) -> Iterator[str]:
    """The names that `bind` may ask for."""
    if isinstance(value, str):
        if "$" in value:
            for part in parse(value):
                if isinstance(part, Mention):
                    yield part.name
                    yield from late_names(part.name)
    elif isinstance(value, list | tuple):
        for item in value:
            if item:
                yield from late_names(item)
    elif isinstance(value, dict):
        yield from late_names([*value, *value.values()])
    elif isinstance(value, Struct):
        yield from late_names(structs.astuple(value))


def split(name: str) -> tuple[str, str]:
    """Give ("tests", "a") for `tests.a`, and likewise "models", "env", "out" or "assets"."""
    space, dot, rest = name.partition(".")
    if dot and space in ("tests", "models", "env", "resources"):
        return space, rest if space == "env" else bind(rest, as_written)
    return ("out", "") if name == "out" else ("assets", name)


def environment_value(reference: str, lookup: Lookup) -> str:
    """The value of `NAME`, `NAME:-default` or `NAME:+alternative`, as a shell reads them."""
    variable, *modifier = re.split(r":([-+])", reference, maxsplit=1)
    value = os.environ.get(variable)
    match modifier:
        case ["-", default]:
            return value or bind(default, lookup)
        case ["+", alternative]:
            return bind(alternative, lookup) if value else ""
    if value is None:
        raise SetupError(
            f"the environment variable {variable} is not set; set it, or write ${{env.{variable}:-default}}"
        )
    return value
