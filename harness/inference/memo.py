"""Small facts, remembered in the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from harness.store.cache import Cache

Fact = TypeVar("Fact")


def remember(cache: Cache, section: str, key: object, compute: Callable[[], Fact], kind: type[Fact]) -> Fact:
    """What `compute` gives, worked out once for this key and this version of the harness."""

    def build(folder: Path) -> None:
        (folder / "fact.json").write_bytes(msgspec.json.encode(compute()))

    folder = cache.computed(section, [cache.code_digest(), key], build)
    return msgspec.json.decode((folder / "fact.json").read_bytes(), type=kind)
