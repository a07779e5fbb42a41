"""A command with its folder and variables, as a line to paste into a shell."""

import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_model_matrix.display import printable, redact


class Invocation(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str | None]  # None removes
    cwd: str

    def __str__(self) -> str:
        removed = [word for name, value in self.env.items() if value is None for word in ("-u", name)]
        assigned = [f"{name}={value}" for name, value in self.env.items() if value is not None]
        words = [*(["env", *removed, *assigned] if self.env else []), *self.argv]
        # Each by itself, since quoting may part a secret.
        return printable(f"cd {shlex.quote(redact(self.cwd))} && {shlex.join(map(redact, words))}")
