"""Checksums of files and folders, remembered so that an unchanged file is not read twice."""

import contextlib
import hashlib
import os
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from pytest_model_matrix.store.entry import FileRecord
from pytest_model_matrix.store.files import (
    Stamp,
    algorithm_of,
    changed_at,
    checksum_of,
    portable_name,
    replace_contents,
    stamp_of,
)

# Running tests fills these, which must not make a folder look changed.
BY_PRODUCTS = {"__pycache__", ".harness", ".pytest_cache"}
_SECOND_NS = 1_000_000_000


def key_digest(key: object) -> str:
    return hashlib.sha256(msgspec.json.encode(key, order="deterministic", enc_hook=os.fspath)).hexdigest()


def content_checksum(
    path: Path, algorithm: str, *, vouched: Mapping[str, FileRecord], memos: Path, cancel: threading.Event
) -> str:
    """Hash a file, or the names and contents under a folder.

    `vouched` has records from a manifest, by name relative to `path`; "" is `path` itself.
    """
    memo_file = memos / f"{key_digest([os.fsencode(path), algorithm])[:32]}.memo"
    remembered = _read_memo(memo_file)
    to_remember: dict[str, FileRecord] = {}
    checksums: dict[str, str] = {}
    for name, file in _files_under(path, skip=memos.parent) if path.is_dir() else [("", str(path))]:
        stamp = stamp_of(file, os.stat(file))
        record = vouched.get(name)
        if record is None or record.stamp != stamp or algorithm_of(record.checksum) != algorithm:
            record = remembered.get(name)
            settled = has_settled(stamp)
            if record is None or record.stamp != stamp:
                record = FileRecord(stamp, checksum_of(file, algorithm, cancel))
            if settled:
                to_remember[name] = record
        checksums[name] = record.checksum
    if to_remember != remembered:
        with contextlib.suppress(OSError):
            memos.mkdir(parents=True, exist_ok=True)
            replace_contents(memo_file, msgspec.json.encode(to_remember))
    return checksums.get("") or f"sha256:{key_digest(checksums)}"


def _read_memo(file: Path) -> dict[str, FileRecord]:
    try:
        return msgspec.json.decode(file.read_bytes(), type=dict[str, FileRecord])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def has_settled(stamp: Stamp) -> bool:
    """Whether another write would get a later time. Some file systems count only whole seconds."""
    tick = _SECOND_NS // 50 if changed_at(stamp) % _SECOND_NS else 2 * _SECOND_NS
    return time.time_ns() - changed_at(stamp) > tick


def _files_under(folder: Path, skip: Path) -> Iterator[tuple[str, str]]:
    """Yield the files as a reader of the folder would see them: through links, but not round a loop."""
    pending = [("", str(folder), {str(skip), str(folder)})]
    while pending:
        prefix, path, above = pending.pop()
        for item in list(os.scandir(path)):
            name = prefix + portable_name(item.name)
            if item.is_file():
                yield name, item.path
            elif item.is_dir() and item.name not in BY_PRODUCTS:
                real = os.path.realpath(item.path)
                if real not in above:
                    pending.append((f"{name}/", real, above | {real}))
