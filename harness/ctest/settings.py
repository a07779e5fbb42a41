"""Settings on their way into a matrix. In their text `$$` is a dollar sign, and a name is `${name}`."""

import keyword
import re
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple

from harness.matrix.model import ADDING_UP

# A test's keys, as plain lists, mappings and scalars.
Settings = dict[str, Any]

_RESERVED = {
    *("root", "python", "out", "file", "stem", "env", "tests", "models", "id", "set", "exclude"),
    *("linux", "macos", "windows", "arch", "cpu_flags", "providers", "true", "false", "null"),
    *("has_module", "has_program", "has_env", *keyword.kwlist),
}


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


class Item(NamedTuple):
    """The least part of a test's settings that can be inherited: a key, a variable or a label."""

    key: str
    part: str | None  # the variable's name, or the member of a list that adds up
    value: Any  # hashable

    @property
    def slot(self) -> tuple[str, str | None]:
        """A later item with the same slot replaces this one."""
        return self.key, self.part


def to_items(settings: Settings) -> list[Item]:
    items = []
    for key, value in settings.items():
        if key == "env":
            items += [Item(key, name, text) for name, text in value.items()]
        elif key in ADDING_UP:
            items += [Item(key, member, None) for member in value]
        else:
            items.append(Item(key, None, tuple(value) if isinstance(value, list) else value))
    return items


def from_items(items: Iterable[Item]) -> Settings:
    settings: Settings = {}
    for key, part, value in items:
        if key == "env":
            settings.setdefault(key, {})[part] = value
        elif key in ADDING_UP:
            settings.setdefault(key, []).append(part)
        else:
            settings[key] = list(value) if isinstance(value, tuple) else value
    return settings
