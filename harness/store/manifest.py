"""The record of what a cache entry holds, and the comparison of a folder with it."""

import os
import shutil
import stat
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from harness.errors import SetupError
from harness.store.files import (
    NEVER,
    Stamp,
    algorithm_of,
    checksum_of,
    portable_name,
    stamp_of,
    stop_if_set,
    walk,
)

_ANY_WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


class FileRecord(msgspec.Struct, array_like=True, gc=False):
    stamp: Stamp
    checksum: str
    executable: bool = False


class Manifest(msgspec.Struct):
    entry: str  # Its own entry's name: a manifest that was copied from another one vouches for nothing.
    label: str
    files: dict[str, FileRecord] = {}
    links: dict[str, str] = {}
    folders: set[str] = set()


class Findings(msgspec.Struct):
    damage: list[str] = []
    strays: list[Path] = []
    restamped: bool = False


def seal(folder: Path, manifest: Manifest, known: Mapping[str, str], cancel: threading.Event) -> None:
    """Make `folder` read-only and record it. `known` has the checksums taken while writing."""
    # Dated in the past, so that a write shows even within the same tick of a coarse clock.
    past = int(time.time()) - 2
    folders = [str(folder)]
    for name, item in walk(folder):
        stop_if_set(cancel)
        if item.is_symlink():
            manifest.links[name] = portable_name(_keep_link_movable(item.path, folder))
        elif item.is_dir():
            manifest.folders.add(name)
            folders.append(item.path)
        elif item.is_file():
            if item.stat().st_nlink > 1:
                _detach(item.path)
            mode = stat.S_IMODE(item.stat().st_mode)
            os.utime(item.path, (past, past))
            os.chmod(item.path, mode & ~_ANY_WRITE)
            stamp = stamp_of(os.stat(item.path))
            checksum = known.get(name) or checksum_of(item.path, cancel=cancel)
            manifest.files[name] = FileRecord(stamp, checksum, bool(mode & stat.S_IXUSR))
        else:
            raise SetupError(f"{name} is not a file, a folder or a link, so it cannot be cached")
    for path in folders:
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~_ANY_WRITE)


def _keep_link_movable(link: str, folder: Path) -> str:
    """The folder is about to be renamed, which would break an absolute link into it."""
    target = os.readlink(link)
    if Path(target).is_relative_to(folder):
        target = os.path.relpath(target, os.path.dirname(link))
        os.unlink(link)
        os.symlink(target, link)
    return target


def _detach(path: str) -> None:
    """Turn a hard link into a copy, since its other name may be one of the user's files."""
    copy = f"{path}.{os.urandom(4).hex()}"
    shutil.copy(path, copy)
    os.replace(copy, path)


def compare(
    folder: Path, manifest: Manifest, *, deep: bool = False, cancel: threading.Event = NEVER
) -> Findings:
    """Find how `folder` differs from its manifest.

    Unless `deep`, only files whose times changed are read, as after a CI cache is restored. Those that
    prove intact get their new times in `manifest`.
    """
    findings = Findings()
    missing = {*manifest.files, *manifest.links, *manifest.folders}
    for name, item in walk(folder):
        missing.discard(name)
        if name in manifest.files:
            record = manifest.files[name]
            status = item.stat(follow_symlinks=False)
            if not deep and stamp_of(status) == record.stamp:
                continue
            intact = _holds(item.path, status, record, cancel)
            if intact and stamp_of(status) != record.stamp:
                record.stamp = stamp_of(status)
                findings.restamped = True
        elif name in manifest.links:
            intact = item.is_symlink() and portable_name(os.readlink(item.path)) == manifest.links[name]
        elif name in manifest.folders:
            intact = item.is_dir(follow_symlinks=False)
        else:
            findings.strays.append(Path(item.path))
            continue
        if not intact:
            findings.damage.append(f"{name} has changed")
    findings.damage += [f"{name} is missing" for name in sorted(missing)]
    return findings


def _holds(path: str, status: os.stat_result, record: FileRecord, cancel: threading.Event) -> bool:
    return (
        stat.S_ISREG(status.st_mode)
        and status.st_size == record.stamp[0]
        and bool(status.st_mode & stat.S_IXUSR) == record.executable
        and checksum_of(path, algorithm_of(record.checksum), cancel) == record.checksum
    )
