"""The passes that a later run may reuse: a small file each, which appears and goes in one step."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from pytest_model_matrix.results import Outcome, Result
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.files import replace_contents


def find_pass(cache: Cache, key: str) -> Result | None:
    file = _file(cache.computed_root, key)
    try:
        stored_key, result = msgspec.json.decode(file.read_bytes(), type=tuple[str, Result])
    except (OSError, ValueError, msgspec.DecodeError):
        return None
    with suppress(OSError):
        os.utime(file)  # pruning goes by this
    return result if stored_key == key and result.outcome is Outcome.PASSED else None


def keep_pass(cache: Cache, key: str, result: Result) -> None:
    file = _file(cache.computed_root, key)
    with suppress(OSError):  # a cache that is full or read-only must not fail the test
        os.makedirs(file.parent, exist_ok=True)
        replace_contents(file, msgspec.json.encode((key, result)))


def withdraw_pass(cache: Cache, key: str) -> None:
    """From the lasting cache, which a fresh run has its say about too."""
    with suppress(OSError):
        _file(cache.root, key).unlink()


def _file(root: Path, key: str) -> Path:
    """Named like an entry, by which `forget_memos` knows it for the cache's own."""
    return root / f"passes/{key[:32]}.memo"
