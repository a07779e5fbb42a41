"""One entry of the cache: `SECTION/ID/data`, and beside it the manifest of what it holds."""

import contextlib
import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.files import (
    NEVER,
    Stamp,
    algorithm_of,
    checksum_of,
    portable_name,
    remove,
    replace_contents,
    stamp_of,
    stop_if_set,
    walk,
)

_ANY_WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
BUILT = "built"  # the section of the assets that commands make
ID_PATTERN = re.compile(r"[0-9a-f]{32}")

# Fills a folder, and may return the checksums of the files it wrote, to save reading them again.
Build = Callable[[Path], Mapping[str, str] | None]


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

    def contents(self) -> object:
        return (
            {name: (it.checksum, it.executable) for name, it in self.files.items()},
            self.links,
            self.folders,
        )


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
            stamp = stamp_of(item.path, os.stat(item.path))
            checksum = known.get(name) or checksum_of(item.path, cancel=cancel)
            manifest.files[name] = FileRecord(stamp, checksum, bool(mode & stat.S_IXUSR))
        else:
            raise SetupError(f"{name} is not a file, a folder or a link, so it cannot be cached")
    if _is_in_checkout(folder.parents[2]):
        return  # `git clean` can remove a read-only file, but nothing from a read-only folder.
    for path in folders:
        os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) & ~_ANY_WRITE)


@lru_cache(maxsize=16)
def _is_in_checkout(folder: Path) -> bool:
    return any((it / ".git").exists() for it in (folder, *folder.parents))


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
            status = os.lstat(item.path)  # On Windows, the listing's own has no inode.
            stamp = stamp_of(item.path, status)
            if not deep and stamp == record.stamp:
                continue
            intact = _holds(item.path, status, record, cancel)
            if intact and stamp != record.stamp:
                record.stamp = stamp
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


@dataclass(frozen=True)
class Entry:
    root: Path
    section: str
    id: str

    @property
    def name(self) -> str:
        return f"{self.section}/{self.id}"

    @cached_property
    def folder(self) -> Path:
        return self.root.joinpath(self.section, self.id)

    @cached_property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def manifest_file(self) -> Path:
        return self.folder / "manifest.json"

    @cached_property
    def lock_file(self) -> Path:
        """Its presence also shows that the entry is the cache's own."""
        return self.folder.with_suffix(".harness-lock")

    @property
    def partial_folder(self) -> Path:
        """Holds an unfinished download, so that a later run can resume it."""
        return self.folder.with_suffix(".harness-part")

    @cached_property
    def drafts(self) -> Path:
        return self.folder.with_suffix(".harness-drafts")

    def read_manifest(self) -> Manifest | None:
        try:
            manifest = msgspec.json.decode(self.manifest_file.read_bytes(), type=Manifest)
        except (OSError, ValueError, msgspec.DecodeError):
            return None
        return manifest if manifest.entry == self.name else None

    def inspect(self, *, deep: bool = False, cancel: threading.Event = NEVER) -> Findings:
        manifest = self.read_manifest()
        if manifest is None:
            return Findings(damage=["its manifest is missing or unreadable"])
        try:
            findings = compare(self.data, manifest, deep=deep, cancel=cancel)
        except OSError as error:
            return Findings(damage=[f"it cannot be read ({error.strerror})"])
        if findings.restamped and not findings.damage:
            with contextlib.suppress(OSError):
                replace_contents(self.manifest_file, msgspec.json.encode(manifest))
        return findings

    def is_intact(self, cancel: threading.Event = NEVER) -> bool:
        findings = self.inspect(cancel=cancel)
        return not findings.damage and not findings.strays

    def holds_the_same_as(self, other: "Entry") -> bool:
        mine, theirs = self.read_manifest(), other.read_manifest()
        return mine is not None and theirs is not None and mine.contents() == theirs.contents()

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.folder)

    # The rest is only for the holder of the lock.

    def mend(self, cancel: threading.Event) -> bool:
        """Remove files that were added to an entry that is otherwise whole. Say whether it is usable."""
        findings = self.inspect(cancel=cancel)
        if findings.damage:
            return False
        for stray in reversed(findings.strays):
            parent = stray.parent
            mode = stat.S_IMODE(parent.stat().st_mode)
            try:
                parent.chmod(mode | stat.S_IWUSR)
                remove(stray)
                parent.chmod(mode)
            except PermissionError:  # Another user's entry can be replaced, but not edited.
                return False
        return True

    def create(self, build: Build, label: str, cancel: threading.Event) -> None:
        self.discard()
        # Only a command can outlive the lock. Other builds spare the disk a folder, which is slow to remove.
        draft = self._new_draft() if self.section == BUILT or self.drafts.exists() else self.drafts
        try:
            data = draft / self.data.name
            data.mkdir(parents=True)
            manifest = Manifest(self.name, label)
            seal(data, manifest, build(data) or {}, cancel)
            (draft / self.manifest_file.name).write_bytes(msgspec.json.encode(manifest))
            draft.rename(self.folder)
        finally:
            self.remove_drafts()

    def discard(self) -> None:
        if os.path.lexists(self.folder):
            self.drafts.mkdir(exist_ok=True)
            self.folder.rename(self._new_draft())
        self.remove_drafts()

    def remove_drafts(self) -> None:
        # Nothing reads a draft, so one that cannot be removed now can wait for the next try.
        with contextlib.suppress(OSError):
            if os.path.lexists(self.drafts):
                remove(self.drafts)

    def _new_draft(self) -> Path:
        # Never the same name twice: a killed run's build command may still be writing to the last one.
        return self.drafts / os.urandom(4).hex()
