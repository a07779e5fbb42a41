"""Listing, verifying and pruning a cache. Only what bears the cache's own marks is ever touched."""

import contextlib
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from pytest_model_matrix.store.entry import ID_PATTERN, Entry
from pytest_model_matrix.store.files import NEVER, remove, walk
from pytest_model_matrix.store.locks import leased_entries, locked, try_lock

_MEMO_NAME = re.compile(rf"{ID_PATTERN.pattern}\.memo")


@dataclass(frozen=True)
class Holding:
    entry: Entry
    label: str
    size: int
    last_used: float
    finished: bool


def inventory(root: Path) -> list[Holding]:
    """Every entry, finished or not, the longest unused first."""
    items = []
    for entry in _named_entries(root):
        with contextlib.suppress(FileNotFoundError):  # A run or another prune may take it away meanwhile.
            if item := _describe(entry):
                items.append(item)
    return sorted(items, key=lambda item: (item.last_used, item.entry.name))


def _named_entries(root: Path) -> set[Entry]:
    paths = root.glob("*/" + "[0-9a-f]" * 32 + "*")
    return {Entry(root, path.parent.name, path.stem) for path in paths if ID_PATTERN.fullmatch(path.stem)}


def _describe(entry: Entry) -> Holding | None:
    manifest = entry.read_manifest()
    if entry.folder.is_symlink() or (manifest is None and not entry.lock_file.exists()):
        return None
    parts = [path for path in (entry.folder, entry.partial_folder, entry.drafts) if path.is_dir()]
    if not parts:
        return None
    last_used = max(path.stat().st_mtime for path in parts)
    files = (item for part in parts for _, item in walk(part) if item.is_file(follow_symlinks=False))
    size = sum(file.stat().st_size for file in files)
    return Holding(entry, manifest.label if manifest else "", size, last_used, entry.folder in parts)


def verify(entry: Entry) -> list[str]:
    """Read all of an entry and say what is wrong. No run will use it again before it is repaired."""
    findings = entry.inspect(deep=True)
    if findings.damage:
        with locked(entry.lock_file, NEVER):
            if not entry.folder.exists():
                return []
            # It may have been in the middle of a repair.
            findings = entry.inspect(deep=True)
            if findings.damage:
                # A run looks only at sizes and times, and decay on the disk changes neither.
                entry.manifest_file.unlink(missing_ok=True)
    return findings.damage + [f"{stray.relative_to(entry.data)} was added" for stray in findings.strays]


def is_another_users(entry: Entry) -> bool:
    """Only its owner, or root, can open an entry's read-only folders in order to empty them."""
    if sys.platform == "win32" or os.geteuid() == 0:
        return False
    for part in (entry.folder, entry.partial_folder, entry.drafts):
        with contextlib.suppress(FileNotFoundError):
            return part.stat().st_uid != os.geteuid()
    return False


def prune(entry: Entry) -> bool:
    """Remove an entry unless it is another user's, or a run is using or building it. Say whether it went."""
    if is_another_users(entry):
        return False
    if entry.name in leased_entries(entry.root) or (lock := try_lock(entry.lock_file)) is None:
        return False
    try:
        # A run takes its lease and then reads the manifest. With the manifest hidden before the leases are
        # read, either we see that lease or the run finds no entry and waits for this lock.
        hidden = entry.manifest_file.with_suffix(".hidden")
        with contextlib.suppress(FileNotFoundError):
            entry.manifest_file.replace(hidden)
        if entry.name in leased_entries(entry.root):
            with contextlib.suppress(FileNotFoundError):
                hidden.replace(entry.manifest_file)
            return False
        entry.discard()
        remove(entry.partial_folder)
        return True
    finally:
        lock.release()


def forget_memos(root: Path, before: float) -> None:
    """Remove old checksums and passes, which are too small to be entries."""
    for memo in (*root.glob("digests/*.memo"), *root.glob("passes/*.memo")):
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if _MEMO_NAME.fullmatch(memo.name) and memo.stat().st_mtime < before:
                os.unlink(memo)
