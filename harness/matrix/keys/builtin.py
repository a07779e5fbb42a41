"""The kinds that come with the package."""

from harness.matrix.keys.command import CommandKeys, ScriptKeys
from harness.matrix.kind import Kind

BUILTIN_KINDS = [
    Kind("command", CommandKeys, None),
    Kind("script", ScriptKeys, None),
]
