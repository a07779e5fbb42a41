"""Hashing, walking, replacing, removing and recognising files."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from pytest_model_matrix.errors import SetupError

CHUNK_BYTES = 1 << 20
POLL_SECONDS = 0.02
NEVER = threading.Event()

LFS_POINTER = "it is a Git LFS pointer, not the file itself; run `git lfs pull`, or use the file's own URL"
_HEAD_BYTES = 8192
_WEB_PAGE = re.compile(rb"<(!doctype html|html|head|body)\b", re.IGNORECASE)
_XML_ERROR = re.compile(rb"(<\?xml[^>]*>\s*)?<Error\b")
_ERROR_FIELD = re.compile(
    r"errors?|err(or)?_?(msg|message|description|summary)|message|msg|detail", re.IGNORECASE
)
_MOST_ERROR_FIELDS = 8
_ARCHIVE_MAGIC = {
    "zip": rb"PK(\x03\x04|\x05\x06|\x07\x08|00PK)",
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh.1AY&SY",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",  # Or a skippable frame, as the parallel compressor writes.
    "tar": rb".{257}ustar",
}

# Size, modification time, change time and inode. No program can put the change time back after a write,
# and the inode tells apart two files that were written in the same tick and then trade places.
Stamp = tuple[int, ...]


class Cancelled(SetupError):
    def __init__(self) -> None:
        super().__init__("stopped, because the run is ending")


def stop_if_set(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Cancelled


def stamp_of(path: str | Path, status: os.stat_result) -> Stamp:
    if sys.platform == "win32":
        from pytest_model_matrix.store.windows import change_time_ns

        return status.st_size, status.st_mtime_ns, change_time_ns(path), status.st_ino
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def changed_at(stamp: Stamp) -> int:
    return stamp[2]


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
    _allow_removal(path)
    for _, item in walk(path):
        # Windows refuses to delete a read-only file; elsewhere only the folder's mode counts.
        if item.is_dir(follow_symlinks=False) or (os.name == "nt" and not item.is_symlink()):
            _allow_removal(item.path)
    shutil.rmtree(path)


def _allow_removal(path: str | Path) -> None:
    """Only ever adds rights: in a shared cache, others may need a folder that is then left behind."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(path, mode | stat.S_IRWXU)


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def describe_os_error(error: OSError) -> str:
    reason = error.strerror or str(error)
    return f"{reason}: {error.filename}" if error.filename else reason


def head_of(path: str | Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(_HEAD_BYTES)


def archive_format(head: bytes) -> str | None:
    return next((name for name, magic in _ARCHIVE_MAGIC.items() if re.match(magic, head, re.DOTALL)), None)


def describe_wrong_file(path: str | Path, *, archives: bool = True) -> str | None:
    """Say what a file that could not be used really is, as a clause: "it is a Git LFS pointer, ...".

    None if it is nothing that we know. Turn `archives` off where the right file is one too, as an .npz is.
    """
    path = Path(path)
    try:
        file = next(it for it in (path, *path.parents) if it.exists())
        head = head_of(file) if file.is_file() else None
    except (OSError, StopIteration):
        return None
    if head is None:
        return None
    found = _stand_in(head)
    if (packing := archive_format(head)) and (archives or file != path):
        found = f"it is a {packing} archive; an asset with `unpack: true` unpacks it"
    return found if file == path else f"{file} is not a folder: {found or 'it is a file'}"


def is_lfs_pointer(path: str | Path) -> bool:
    return os.path.getsize(path) < _HEAD_BYTES and describe_wrong_file(path, archives=False) == LFS_POINTER


def _stand_in(head: bytes) -> str | None:
    """Recognise what servers and Git leave in place of a file."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if text.startswith(b"version https://git-lfs"):
        return LFS_POINTER
    if text.startswith(b"<") and _WEB_PAGE.search(text):
        return "it looks like a web page, such as a login or error page"
    if _XML_ERROR.match(text):
        return "it looks like a server's error reply, in XML"
    if _is_json_error(text):
        return "it looks like a server's error reply, in JSON"
    return None if head else "it is empty"


def _is_json_error(text: bytes) -> bool:
    try:
        reply = json.loads(text)
    except (ValueError, RecursionError):
        return False
    if not isinstance(reply, dict) or len(reply) > _MOST_ERROR_FIELDS:
        return False
    # In a vocabulary, these words map to numbers.
    return any(_ERROR_FIELD.fullmatch(key) and it and type(it) is not int for key, it in reply.items())
