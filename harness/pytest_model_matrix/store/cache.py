"""The cache, addressed by content: lock, build in a private folder, seal, rename."""

import functools
import os
import stat
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from pytest_model_matrix.display import some_of
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.digests import content_checksum, has_settled, key_digest
from pytest_model_matrix.store.entry import ID_PATTERN, Build, Entry, FileRecord
from pytest_model_matrix.store.files import (
    NEVER,
    Stamp,
    checksum_of,
    describe_os_error,
    hex_of,
    portable_name,
    stamp_of,
)
from pytest_model_matrix.store.locks import Lease, locked

T = TypeVar("T")
_QUICK_TO_HASH = 1 << 20  # bytes; keeping the checksum of a smaller file would cost as much


def default_root() -> Path:
    if chosen := os.environ.get("HARNESS_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("pytest-model-matrix", appauthor=False)


class Cache:
    """Safe to share between threads. What it hands out is safe from pruning until `close` or death."""

    def __init__(self, root: Path, computed_root: Path | None = None, lease: str = "") -> None:
        self.root = root.resolve()
        self.computed_root = computed_root.resolve() if computed_root and computed_root != root else self.root
        self._lease = Lease(self.root, lease)
        self._handed_out: set[Entry] = set()
        self._checksums: dict[tuple[str, str, Stamp], str] = {}  # a test asks about its files several times

    def computed(self, section: str, key: object, build: Callable[[Path], object], label: str = "") -> Path:
        """Return the read-only folder for `key`, which `build` fills once however many ask together."""

        def fill(folder: Path) -> None:
            build(folder)

        return self.ensure(self.computed_entry(section, key), fill, label)

    def lookup(self, section: str, key: object) -> Path | None:
        """Return what `computed` stored for `key`, if it is there and whole. Never waits."""
        return self.find(self.computed_entry(section, key))

    def digest(self, path: Path | str, cancel: threading.Event = NEVER) -> str:
        """The SHA-256 of a file, or a hash of the names and contents under a folder."""
        return hex_of(self.checksum(path, "sha256", cancel, least_kept=_QUICK_TO_HASH))

    def code_digest(self) -> str:
        """A hash of the harness's own source."""
        return _code_digest()

    def hold(self, path: Path | str) -> None:
        """Keep the entry that holds `path` from being pruned, when another process made it for us."""
        if entry := self._entry_holding(Path(path).resolve()):
            self.hold_entry(entry)

    def shared_lease(self) -> str:
        """For the `Cache` of a child, whose entries are then held for as long as this one's."""
        return self._lease.share()

    def hold_entry(self, entry: Entry) -> None:
        self._lease.add(entry.name)
        self._handed_out.add(entry)

    def replace(self, entry: Entry, build: Build, label: str) -> None:
        """Make an entry that is not for this process to use, in the place of any that is there."""
        with locked(entry.lock_file, NEVER):
            entry.create(build, label, NEVER)

    def withdraw(self, entry: Entry) -> None:
        """Remove an entry whose folder nobody has been handed to keep."""
        self._handed_out.discard(entry)
        with locked(entry.lock_file, NEVER):
            entry.discard()

    def alterations(self) -> list[str]:
        """What has changed in the entries since they were handed out, as when a test writes to its asset."""
        problems = []
        for entry in sorted(self._handed_out, key=lambda entry: entry.name):
            if damage := entry.inspect().damage:
                manifest = entry.read_manifest()
                problems.append(f"{manifest.label if manifest else entry.name}: {some_of(damage, 3)}")
        return problems

    def close(self) -> None:
        self._lease.close()

    def computed_entry(self, section: str, key: object) -> Entry:
        return Entry(self.computed_root, section, key_digest(key)[:32])

    def fetched_entry(self, section: str, key: object) -> Entry:
        """An entry that a checksum vouches for, and so one that even a fresh run may use."""
        return Entry(self.root, section, key_digest(key)[:32])

    def find(self, entry: Entry, cancel: threading.Event = NEVER) -> Path | None:
        if not entry.folder.exists():
            return None
        # Take the lease first, so that a prune cannot remove the entry after it was found whole.
        self._lease.add(entry.name)
        if not entry.is_intact(cancel):
            return None
        entry.note_use()
        self._handed_out.add(entry)
        return entry.data

    def ensure(self, entry: Entry, build: Build, label: str, cancel: threading.Event = NEVER) -> Path:
        if self.find(entry, cancel) is None:
            self._lease.add(entry.name)
            with locked(entry.lock_file, cancel):
                if not entry.mend(cancel):
                    entry.create(build, label, cancel)
            self._handed_out.add(entry)
        return entry.data

    def checksum(
        self, path: Path | str, algorithm: str, cancel: threading.Event = NEVER, *, least_kept: int = 0
    ) -> str:
        """That of a file under `least_kept` bytes is not kept for later runs."""
        try:
            status = os.stat(path)
            stamp = stamp_of(path, status)
            seen = (os.fspath(path), algorithm, stamp)
            if seen in self._checksums:
                return self._checksums[seen]
            is_steady = stat.S_ISREG(status.st_mode) and has_settled(stamp)
            if stat.S_ISREG(status.st_mode) and status.st_size < least_kept:
                checksum = checksum_of(path, algorithm, cancel)
            else:
                real, memos = Path(path).resolve(), self.root / "digests"
                vouched = self._records_under(real)
                checksum = content_checksum(real, algorithm, vouched=vouched, memos=memos, cancel=cancel)
            if is_steady:
                self._checksums[seen] = checksum
            return checksum
        except OSError as error:
            raise SetupError(f"cannot read {path}: {describe_os_error(error)}") from None

    def _entry_holding(self, path: Path) -> Entry | None:
        for root in (self.computed_root, self.root):
            depth = len(root.parts)
            match path.parts[depth:] if path.parts[:depth] == root.parts else ():
                case (section, id, "data", *_) if ID_PATTERN.fullmatch(id):
                    return Entry(root, section, id)
        return None

    def _records_under(self, path: Path) -> dict[str, FileRecord]:
        entry = self._entry_holding(path)
        if entry is None or (manifest := entry.read_manifest()) is None:
            return {}
        if path == entry.data:
            return manifest.files
        inside = portable_name(path.relative_to(entry.data).as_posix())
        if inside in manifest.files:
            return {"": manifest.files[inside]}
        prefix = f"{inside}/"
        return {
            name.removeprefix(prefix): it for name, it in manifest.files.items() if name.startswith(prefix)
        }


@functools.cache
def _code_digest() -> str:
    package = Path(__file__).parents[1]
    return key_digest(
        {file.relative_to(package).as_posix(): checksum_of(file) for file in package.rglob("*.py")}
    )


def warm_up() -> None:
    """Do once, in a process that is about to fork, what each child would otherwise do for itself."""
    import filelock  # noqa: F401

    _code_digest()


def remember(cache: Cache, section: str, key: object, compute: Callable[[], T], kind: type[T]) -> T:
    """What `compute` gives, worked out once for this key and this version of the package."""

    def build(folder: Path) -> None:
        (folder / "fact.json").write_bytes(msgspec.json.encode(compute()))

    folder = cache.computed(section, [cache.code_digest(), key], build)
    return msgspec.json.decode((folder / "fact.json").read_bytes(), type=kind)
