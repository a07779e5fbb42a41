"""Text on its way into a matrix: `$$` is a dollar sign, and every name is written `${name}`."""

import keyword
import re
from collections.abc import Callable, Container
from typing import Any

# A test's keys, as plain lists, mappings and scalars.
Settings = dict[str, Any]

# The keys whose values add up between defaults, templates, a test and its overrides.
ADDITIVE = ("labels", "locks", "needs", "after")

_RESERVED = {
    *("root", "python", "out", "file", "stem", "env", "tests", "models", "id", "set", "exclude"),
    *("linux", "macos", "windows", "arch", "cpu_flags", "providers", "true", "false", "null"),
    *("has_module", "has_program", "has_env", *keyword.kwlist),
}


def escape(text: str) -> str:
    return text.replace("$", "$$")


def reference(name: str) -> str:
    return f"${{{name}}}"


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to all the text in a value, keys of mappings aside."""
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def new_name(hint: str, taken: Container[str]) -> str:
    """An identifier like `hint` that is neither taken nor one of the matrix's own names."""
    stem = "_".join(re.findall("[a-z0-9]+", hint.lower())) or "value"
    if stem[0].isdigit() or stem in _RESERVED:
        stem = f"the_{stem}"
    name, count = stem, 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name
