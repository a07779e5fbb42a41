"""Writing an archive's members into a folder: never outside it, and never beyond the limits."""

import errno
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.files import format_size, portable_name, read_chunks, stop_if_set
from pytest_model_matrix.store.streams import MAX_UNPACKED_BYTES, MAX_UNPACKED_MEMBERS, GrowingFile, Tunable

MAX_DEPTH = 100
MAX_NAME_LENGTH = 1024

_DRIVE = re.compile(r"[A-Za-z]:[/\\]")
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class _Allowance:
    """Any archive may reach `floor`. From there up to the setting, the limit grows with its own size."""

    def __init__(
        self,
        archive: GrowingFile,
        setting: Tunable,
        floor: float,
        per_byte: float,
        show: Callable[[float], str],
    ) -> None:
        self._archive = archive
        self._variable = setting.variable
        self._ceiling = setting.read()
        self._floor = self._ceiling if setting.is_set() else floor
        self._per_byte = per_byte
        self._show = show

    def check(self, total: int) -> None:
        if total <= self._floor or (total <= self._ceiling and self._archive.reaches(total / self._per_byte)):
            return
        limit = min(self._ceiling, max(self._floor, self._archive.size * self._per_byte))
        raise SetupError(
            f"the archive was refused: it unpacks to more than the limit of {self._show(limit)}; "
            f"if you trust it, raise {self._variable}"
        )


class Limits:
    def __init__(self, archive: GrowingFile) -> None:
        self.size = _Allowance(archive, MAX_UNPACKED_BYTES, floor=2e9, per_byte=200, show=format_size)
        self.members = _Allowance(
            archive,
            MAX_UNPACKED_MEMBERS,
            floor=50_000,
            per_byte=1,  # Small files with numbered names compress to a few bytes each.
            show="{:,.0f} members".format,
        )


def refusal(member: str, problem: str) -> SetupError:
    return SetupError(f"the archive was refused: its member {member[:200]!r} {problem}")


class Tree:
    """Symbolic links are made last of all, so that nothing is ever written through one."""

    def __init__(self, folder: Path, limits: Limits, cancel: threading.Event) -> None:
        self._folder = os.path.realpath(folder)
        self._limits = limits
        self._cancel = cancel
        self._checksums: dict[str, str] = {}
        self._links: dict[str, str] = {}
        self._folders = {""}
        self._members = 0
        self._bytes = 0

    def add_folder(self, member: str) -> None:
        name = "" if member == "/" else _relative_name(member)  # Dropbox's name for the top folder.
        if name in self._folders:
            self._count_member()
        self._make_folder(name)

    def add_file(self, member: str, size: int, chunks: Iterable[bytes | memoryview], mode: int) -> None:
        self._bytes += size
        self._limits.size.check(self._bytes)
        name = self._make_room(member)
        hasher = hashlib.sha256()
        try:
            descriptor = os.open(self._path(name), _NEW_FILE, 0o755 if mode & 0o100 else 0o644)
        except FileExistsError:
            raise refusal(member, "has the name of another, on this file system") from None
        try:
            for chunk in chunks:
                stop_if_set(self._cancel)
                hasher.update(chunk)
                while chunk:
                    chunk = chunk[os.write(descriptor, chunk) :]
        finally:
            os.close(descriptor)
        self._checksums[name] = f"sha256:{hasher.hexdigest()}"

    def add_hard_link(self, member: str, target: str) -> None:
        original = _relative_name(target)
        if original in self._links:
            self.add_symbolic_link(member, self._links[original])
        elif original not in self._checksums:
            raise refusal(member, f"is a hard link to {target[:200]!r}, which is not a file of the archive")
        elif original != _relative_name(member):
            status = os.stat(self._path(original))
            self.add_file(member, status.st_size, read_chunks(self._path(original)), status.st_mode)

    def add_symbolic_link(self, member: str, target: str) -> None:
        if not target or "\0" in target or len(target) > MAX_NAME_LENGTH:
            raise refusal(member, "is a link with no usable target")
        name = self._make_room(member)
        destination = os.path.normpath(os.path.join(os.path.dirname(name), target))
        if os.path.isabs(destination) or _DRIVE.match(target) or destination.split(os.sep)[0] == "..":
            raise _points_outside(member, target)
        self._links[name] = target

    def finish(self) -> dict[str, str]:
        """Make the links, and return the checksums of the files."""
        for name, target in self._links.items():
            stop_if_set(self._cancel)
            os.symlink(target, self._path(name))
        # Links that each look harmless can lead outside together, so follow them for real.
        for name, target in self._links.items():
            try:
                os.stat(self._path(name))
                destination = os.path.realpath(self._path(name), strict=True)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                    raise refusal(name, f"is a link that cannot be followed ({error.strerror})") from None
                destination = os.path.realpath(self._path(name))
            if not Path(destination).is_relative_to(self._folder):
                raise _points_outside(name, target)
        return {portable_name(name): checksum for name, checksum in self._checksums.items()}

    def _path(self, name: str) -> str:
        return f"{self._folder}{os.sep}{name}"

    def _count_member(self) -> None:
        stop_if_set(self._cancel)
        self._members += 1
        self._limits.members.check(self._members)

    def _make_folder(self, name: str) -> None:
        if name in self._folders:
            return
        if name in self._links or name in self._checksums:
            raise refusal(name, "is used as a folder, but is a link or a file")
        self._count_member()
        self._make_folder(name.rpartition("/")[0])
        os.makedirs(self._path(name), 0o755, exist_ok=True)
        self._folders.add(name)

    def _make_room(self, member: str) -> str:
        """A later member replaces an earlier one of the same name, as with tar itself."""
        self._count_member()
        name = _relative_name(member)
        if name in self._folders:
            raise refusal(member, "would replace a folder")
        self._make_folder(name.rpartition("/")[0])
        self._links.pop(name, None)
        if self._checksums.pop(name, None):
            os.unlink(self._path(name))
        return name


def _points_outside(member: str, target: str) -> SetupError:
    return refusal(member, f"is a link to {target[:200]!r}, outside the archive")


def _relative_name(member: str) -> str:
    parts = [part for part in member.split("/") if part not in ("", ".")]
    windows_path = os.name == "nt" and ("\\" in member or ":" in member)
    if member.startswith("/") or ".." in parts or _DRIVE.match(member) or windows_path:
        raise refusal(member, "would land outside the archive's folder")
    if len(parts) > MAX_DEPTH or len(member) > MAX_NAME_LENGTH or "\0" in member:
        raise refusal(
            member, f"is not a usable name (the limits: {MAX_NAME_LENGTH} characters, {MAX_DEPTH} levels)"
        )
    return "/".join(parts)
