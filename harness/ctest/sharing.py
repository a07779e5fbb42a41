"""Moving what tests have in common into `defaults` and `templates`."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from harness.ctest.settings import Item, Settings, from_items, new_name, to_items

_NEVER_SHARED = ("command", "matrix", "skip", "after", "cleans_up", "pass_regex", "exit_code")
_SMALLEST_TEMPLATE = 2


def take_defaults(tests: Mapping[str, Settings]) -> tuple[Settings, dict[str, Settings]]:
    """The commonest value of each setting that every test has, and the tests without those."""
    items = {name: to_items(settings) for name, settings in tests.items()}
    counts = Counter(
        item for own in items.values() for item in own if item.key not in (*_NEVER_SHARED, "when")
    )
    slots = Counter(item.slot for own in items.values() for item in own)
    defaults: dict[tuple[str, str | None], Item] = {}
    for item, count in counts.most_common():
        if count > 1 and slots[item.slot] == len(tests):
            defaults.setdefault(item.slot, item)
    rest = {name: from_items(it for it in own if defaults.get(it.slot) != it) for name, own in items.items()}
    return from_items(defaults.values()), rest


def take_templates(entries: Mapping[str, Settings]) -> tuple[dict[str, Settings], dict[str, Settings]]:
    """A template for each group of settings that several entries repeat, and the entries that extend them."""
    shareable = {name: _shareable(settings) for name, settings in entries.items()}
    counts = Counter(item for items in shareable.values() for item in items)
    users: dict[frozenset[Item], list[str]] = defaultdict(list)
    for name, items in shareable.items():
        users[frozenset(item for item in items if counts[item] > 1)].append(name)

    templates: dict[str, Settings] = {}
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


def _shareable(settings: Settings) -> list[Item]:
    return to_items({key: value for key, value in settings.items() if key not in _NEVER_SHARED})


def _hint(names: list[str], settings: Settings) -> str:
    """The template's first label, else the words that all of its tests' names have."""
    if "labels" in settings:
        return str(settings["labels"][0])
    words = [re.findall("[a-z]{3,}", re.sub(r"\$\{\w+\}", " ", name).lower()) for name in names]
    common = [word for word in words[0] if word != "test" and all(word in each for each in words)]
    return "_".join(common[:2]) or "shared"
