"""Tests on their way into a matrix, and the `defaults` and `templates` that they can share.

In their text `$$` is a dollar sign, and a name is `${name}`.
"""

import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any, NamedTuple

from pytest_model_matrix.matrix.definitions import ADDING_UP
from pytest_model_matrix.matrix.names import as_written, bind

# A test's keys, as plain lists, mappings and scalars.
TestEntry = dict[str, Any]

_RESERVED = {
    *("root", "python", "out", "file", "stem", "env", "tests", "models", "id", "set", "exclude"),
    *("resources", "case_id"),
    *("linux", "macos", "windows", "arch", "cpu_flags", "providers", "true", "false", "null"),
    *("has_module", "has_program", "has_env", *keyword.kwlist),
}
_NEVER_SHARED = (
    *("command", "args", "cases", "case_name", "case_filter", "matrix"),
    *("skip", "after", "cleans_up", "pass_regex", "exit_code"),
)
_SMALLEST_TEMPLATE = 2


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to all the text in a value, keys of mappings aside."""
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def final(value: Any) -> Any:
    """With single dollar signs, as a program gets it."""
    return bind(value, as_written)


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


class Setting(NamedTuple):
    """The least part of a test's settings that can be inherited: a key, a variable or a label."""

    key: str
    part: str | None  # the variable's name, or the member of a list that adds up
    value: Any

    def __hash__(self) -> int:
        return hash((self.key, self.part, repr(self.value)))

    @property
    def address(self) -> tuple[str, str | None]:
        """A later item with the same address replaces this one."""
        return self.key, self.part


def to_items(settings: TestEntry) -> list[Setting]:
    items = []
    for key, value in settings.items():
        if key == "env":
            items += [Setting(key, name, text) for name, text in value.items()]
        elif key in ADDING_UP:
            items += [Setting(key, member, None) for member in value]
        else:
            items.append(Setting(key, None, value))
    return items


def from_items(items: Iterable[Setting]) -> TestEntry:
    settings: TestEntry = {}
    for key, part, value in items:
        if key == "env":
            settings.setdefault(key, {})[part] = value
        elif key in ADDING_UP:
            settings.setdefault(key, []).append(part)
        else:
            settings[key] = value
    return settings


def take_defaults(tests: Mapping[str, TestEntry]) -> tuple[TestEntry, dict[str, TestEntry]]:
    """The commonest value of each setting that every test has, and the tests without those."""
    items = {name: to_items(settings) for name, settings in tests.items()}
    counts = Counter(
        item for own in items.values() for item in own if item.key not in (*_NEVER_SHARED, "when")
    )
    addresses = Counter(item.address for own in items.values() for item in own)
    defaults: dict[tuple[str, str | None], Setting] = {}
    for item, count in counts.most_common():
        if count > 1 and addresses[item.address] == len(tests):
            defaults.setdefault(item.address, item)
    rest = {
        name: from_items(it for it in own if defaults.get(it.address) != it) for name, own in items.items()
    }
    return from_items(defaults.values()), rest


def take_templates(entries: Mapping[str, TestEntry]) -> tuple[dict[str, TestEntry], dict[str, TestEntry]]:
    """A template for each group of settings that several entries repeat, and the entries that extend them."""
    shareable = {name: _shareable(settings) for name, settings in entries.items()}
    counts = Counter(item for items in shareable.values() for item in items)
    users: dict[frozenset[Setting], list[str]] = defaultdict(list)
    for name, items in shareable.items():
        users[frozenset(item for item in items if counts[item] > 1)].append(name)

    templates: dict[str, TestEntry] = {}
    rest = dict(entries)
    for shared, names in users.items():
        if len(shared) < _SMALLEST_TEMPLATE or len(names) < 2:
            continue
        settings = from_items(item for item in shareable[names[0]] if item in shared)
        template = new_name(_hint(names, settings), templates)
        templates[template] = settings
        for name in names:
            own = {key: value for key, value in entries[name].items() if key in _NEVER_SHARED}
            rest[name] = {
                "extends": template,
                **own,
                **from_items(it for it in shareable[name] if it not in shared),
            }
    return templates, rest


def _shareable(settings: TestEntry) -> list[Setting]:
    return to_items({key: value for key, value in settings.items() if key not in _NEVER_SHARED})


def _hint(names: list[str], settings: TestEntry) -> str:
    """The template's first label, else the words that all of its tests' names have."""
    if "labels" in settings:
        return str(settings["labels"][0])
    words = [re.findall("[a-z]{3,}", re.sub(r"\$\{\w+\}", " ", name).lower()) for name in names]
    common = [word for word in words[0] if word != "test" and all(word in each for each in words)]
    return "_".join(common[:2]) or "shared"
