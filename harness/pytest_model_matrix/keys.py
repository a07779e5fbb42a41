"""The vocabulary in which a kind declares its keys.

The reader converts each YAML scalar by the type of its field: `str` stays as typed, and `int`,
`float`, `bool`, `Literal`, lists, dicts, unions and nested `Keys` mean what they say. A list also takes
a single item. `Any` takes numbers and booleans for what they look like.
"""

import fnmatch
import re
from functools import lru_cache
from typing import Annotated, Any

from msgspec import Meta, Struct


class Keys(Struct, frozen=True, forbid_unknown_fields=True):
    """A mapping in the matrix. Subclasses say `frozen=True, kw_only=True`.

    `__post_init__` checks what spans several keys, by raising `KeyProblem`. It runs when the matrix is
    read, while text may still hold names such as `${out}`, and again on the final values.
    """


class KeyProblem(ValueError):
    """A mistake in the matrix, reported at the position of `key`."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def doc(description: str, **limits: Any) -> Meta:
    """Describe a key for editors, with any of the limits `ge`, `gt`, `le`, `lt` and `min_length`."""
    return Meta(description=description, **limits)


def role(name: str) -> Meta:
    """Mark a type that the reader treats in its own way."""
    return Meta(extra={"role": name})


# Relative to the matrix file that holds it. A kind receives it as an absolute path.
FilePath = Annotated[str, role("path")]

# A name from `models`, or a path. A kind receives the absolute path of a file that is already built.
ModelPath = Annotated[str, role("model")]

# `file.py:function` or `package.module:function`; any other word stays as it is.
FunctionName = Annotated[str, role("function")]

# The tag of the struct that stands for `file.py:Name` among tagged ones. It has `source` and `settings`.
USERS_OWN = "file.py:Name"

Regex = Annotated[str, role("regex")]

# Seconds, or `90s`, `5m`, `2h`.
Duration = Annotated[float, Meta(ge=0), role("duration")]

# 0.01, or `1%`.
Share = Annotated[float, role("share")]
Fraction = Annotated[Share, Meta(ge=0, le=1)]

# A null value removes the variable.
Environment = dict[str, str | None]


@lru_cache(maxsize=1024)
def wildcard(pattern: str) -> re.Pattern[str]:
    """Only `*` and `?` are special, since the names of tests and of nodes hold brackets."""
    return re.compile(fnmatch.translate(pattern.replace("[", "[[]")))
