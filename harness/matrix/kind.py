"""What a kind of test is: a name, its keys, and the function that judges it in a child process."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from harness.errors import HarnessError
from harness.matrix.fields import Keys


@dataclass(frozen=True)
class Kind:
    """`run(keys, context)` passes by returning and fails by raising `Failure`.

    Give `run` as "package.module:function" to keep that module's imports out of the pytest process.
    It is None only for the kinds that run the user's own command.
    """

    name: str
    keys: type[Keys]
    run: str | Callable[[Any, Any], None] | None
    preload: tuple[str, ...] = ()  # modules that are safe to import once, before forking


def check_kinds(kinds: Iterable[object]) -> list[Kind]:
    """Refuse at once what could otherwise only go wrong in a child."""
    by_name: dict[str, Kind] = {}
    for kind in kinds:
        if not isinstance(kind, Kind):
            raise HarnessError(f"pytest_matrix_kinds returns a list of harness.Kind, not of {kind!r}")
        if by_name.setdefault(kind.name, kind) != kind:
            raise HarnessError(f"pytest_matrix_kinds: two kinds are named {kind.name!r}")
        if not (isinstance(kind.keys, type) and issubclass(kind.keys, Keys)):
            raise HarnessError(f"the keys of the kind {kind.name!r} must be a subclass of harness.Keys")
        for part in (kind.keys, kind.run):
            if "<" in getattr(part, "__qualname__", "" if isinstance(part, str | None) else "<"):
                raise HarnessError(
                    f"the kind {kind.name!r} runs in a child process, which must be able to import {part!r}: "
                    "define it at the top level of its module"
                )
    return list(by_name.values())
