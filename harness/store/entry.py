"""One entry of the cache: `SECTION/ID/data`, with its manifest beside it."""

import contextlib
import os
import re
import stat
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec

from harness.store.files import NEVER, remove, replace_contents
from harness.store.manifest import Findings, Manifest, compare, seal

ID_PATTERN = re.compile(r"[0-9a-f]{32}")

# Fills a folder, and may return the checksums of the files it wrote, to save reading them again.
Build = Callable[[Path], Mapping[str, str] | None]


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
        return self.root / self.section / self.id

    @property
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

    @property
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
            parent.chmod(mode | stat.S_IWUSR)
            remove(stray)
            parent.chmod(mode)
        return True

    def create(self, build: Build, label: str, cancel: threading.Event) -> None:
        self.discard()
        draft = self._new_draft()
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
            remove(self.drafts)

    def _new_draft(self) -> Path:
        # Never the same name twice: a killed run's build command may still be writing to the last one.
        return self.drafts / os.urandom(4).hex()
