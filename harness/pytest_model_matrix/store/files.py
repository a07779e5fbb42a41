"""Hashing, walking, replacing and removing files."""

import contextlib
import hashlib
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from pytest_model_matrix.errors import SetupError

CHUNK_BYTES = 1 << 20
POLL_SECONDS = 0.02
NEVER = threading.Event()

# Size, modification time and change time. No program can put the last one back after a write.
Stamp = tuple[int, int, int]


class Cancelled(SetupError):
    def __init__(self) -> None:
        super().__init__("stopped, because the run is ending")


def stop_if_set(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Cancelled


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_chunks(path: str | Path, cancel: threading.Event = NEVER) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            stop_if_set(cancel)
            yield chunk


def checksum_of(path: str | Path, algorithm: str = "sha256", cancel: threading.Event = NEVER) -> str:
    """Hash a file. Checksums are written `algorithm:hex` throughout the store."""
    hasher = hashlib.new(algorithm, usedforsecurity=False)
    for chunk in read_chunks(path, cancel):
        hasher.update(chunk)
    return f"{algorithm}:{hasher.hexdigest()}"


def algorithm_of(checksum: str) -> str:
    return checksum.partition(":")[0]


def hex_of(checksum: str) -> str:
    return checksum.partition(":")[2]


def portable_name(name: str) -> str:
    """A file name that JSON can hold, even if its bytes are not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def walk(folder: str | Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield everything under `folder` with its portable relative name, parents first, following no link."""
    pending = [("", os.fspath(folder))]
    while pending:
        prefix, path = pending.pop()
        for item in list(os.scandir(path)):
            name = prefix + portable_name(item.name)
            yield name, item
            if item.is_dir(follow_symlinks=False):
                pending.append((f"{name}/", item.path))


def replace_contents(path: Path, contents: bytes) -> None:
    """Write a file so that a reader sees all of the old contents or all of the new."""
    draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(contents)
        with contextlib.suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove a file, link or tree, read-only or not, if it is there."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    path.chmod(stat.S_IRWXU)
    for _, item in walk(path):
        # Windows refuses to delete a read-only file; elsewhere only the folder's mode counts.
        if item.is_dir(follow_symlinks=False) or (os.name == "nt" and not item.is_symlink()):
            os.chmod(item.path, stat.S_IRWXU)
    shutil.rmtree(path)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def describe_os_error(error: OSError) -> str:
    reason = error.strerror or str(error)
    return f"{reason}: {error.filename}" if error.filename else reason
