"""What a kind of test is: a name, its keys, and the function that judges it in a child process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
