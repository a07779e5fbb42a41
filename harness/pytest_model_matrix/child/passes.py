"""The passes that a later run may reuse, as entries of the cache."""

from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_model_matrix.results import Result
from pytest_model_matrix.store.cache import Cache

_SECTION, _FILE = "passes", "result.json"


def find_pass(cache: Cache, key: str) -> Result | None:
    with suppress(OSError):  # another run has just withdrawn it
        if folder := cache.lookup(_SECTION, key):
            return msgspec.json.decode((folder / _FILE).read_bytes(), type=Result)
    return None


def keep_pass(cache: Cache, key: str, result: Result) -> None:
    def write(folder: Path) -> None:
        (folder / _FILE).write_bytes(msgspec.json.encode(result))

    with suppress(OSError):  # a cache that is full or read-only must not fail the test
        cache.replace(cache.computed_entry(_SECTION, key), write, f"a pass of {result.name}")


def withdraw_pass(cache: Cache, key: str) -> None:
    """From the lasting cache, which a fresh run has its say about too."""
    entry = cache.fetched_entry(_SECTION, key)
    if entry.folder.exists():
        with suppress(OSError):
            cache.withdraw(entry)
