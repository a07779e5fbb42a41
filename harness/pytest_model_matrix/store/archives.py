"""Reading tar and zip archives. A tar is read as a stream, so it may still be arriving."""

import bz2
import contextlib
import io
import lzma
import math
import os
import stat
import struct
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import IO, cast

import zstandard
from isal import igzip, isal_zlib

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.files import CHUNK_BYTES, archive_format, describe_wrong_file
from pytest_model_matrix.store.streams import GrowingFile, ahead
from pytest_model_matrix.store.tree import MAX_NAME_LENGTH, Limits, Tree, refusal

_MAX_HEADER_BYTES = 4 << 20
_VOLUME_LABEL = b"V"
_FOLDER_WITH_LISTING = b"D"  # What `tar --listed-incremental` writes.
_ZIP_MADE_ON_UNIX = (3, 19)  # The second is macOS.
_ZIP_NAME_IS_UTF8 = 0x800

# zipfile inflates all that it reads of an LZMA member in one go, so that one is read in small steps.
_ZIP_READ_SIZES = {zipfile.ZIP_STORED: CHUNK_BYTES, zipfile.ZIP_DEFLATED: CHUNK_BYTES, zipfile.ZIP_LZMA: 4096}

_READER_ERRORS: tuple[type[Exception], ...] = (
    tarfile.TarError,
    zipfile.BadZipFile,
    lzma.LZMAError,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
    zstandard.ZstdError,
    EOFError,
    OSError,
    ValueError,
    IndexError,
    OverflowError,
    RecursionError,
    NotImplementedError,
    struct.error,
)

OnProgress = Callable[[int, int], None]


def unpack(archive: GrowingFile, folder: Path, report: OnProgress, cancel: threading.Event) -> dict[str, str]:
    """Unpack into `folder`, and return the checksums of the files. `report` gets bytes read and in all."""
    limits = Limits(archive)
    tree = Tree(folder, limits, cancel)
    with archive.open() as file:
        packing = archive_format(file.read(tarfile.BLOCKSIZE))
    with _as_damage(archive.path):
        if packing == "zip":
            archive.reaches(math.inf)
            _unpack_zip(archive.path, tree, limits, report)
        else:
            with contextlib.closing(ahead(_inflate(archive, packing, limits, report), cancel)) as chunks:
                _unpack_tar(_TarStream(chunks), tree)
    return tree.finish()


def gunzip(path: Path) -> Generator[bytes, None, None]:
    file = GrowingFile(path, complete=True)
    with _as_damage(path):
        yield from _inflate(file, "gzip", Limits(file), lambda done, total: None)


@contextlib.contextmanager
def _as_damage(path: Path) -> Iterator[None]:
    """Tell what the readers raise for bad bytes from a fault of the disk, which has an errno."""
    try:
        yield
    except _READER_ERRORS as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = describe_wrong_file(path, archives=False) or f"{error}; `unpack: false` keeps a file as it is"
        raise SetupError(f"it is not a whole tar or zip archive: {cause}") from None


def _inflate(
    archive: GrowingFile, packing: str | None, limits: Limits, report: OnProgress
) -> Generator[bytes, None, None]:
    total = 0
    with archive.open() as file, _decompressor(file, packing) as reader:
        while chunk := reader.read(CHUNK_BYTES):
            total += len(chunk)
            limits.size.check(total)
            report(file.tell(), archive.size)
            yield chunk


def _decompressor(file: IO[bytes], packing: str | None) -> io.BufferedIOBase | IO[bytes]:
    match packing:
        case "gzip":
            return cast(IO[bytes], igzip.open(file))  # type: ignore[no-untyped-call]
        case "bzip2":
            return bz2.BZ2File(file)
        case "xz":
            # Without the format, zeros after the end would pass for the older one.
            return lzma.LZMAFile(file, format=lzma.FORMAT_XZ)
        case "zstd":
            return zstandard.ZstdDecompressor(max_window_size=1 << 31).stream_reader(file)
    return file


class _TarStream:
    """A forward-only file for tarfile to parse headers from. Contents pass by it without a copy."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")
        self._position = 0
        self.allowance: float = _MAX_HEADER_BYTES
        self.last_read = b""

    def take(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            self._rest = self._rest or memoryview(next(self._chunks, b""))
            if not self._rest:
                raise EOFError("it ends too soon")
            piece = self._advance(size)
            size -= len(piece)
            yield piece

    def _advance(self, most: int) -> memoryview:
        piece, self._rest = self._rest[:most], self._rest[most:]
        self._position += len(piece)
        return piece

    def read(self, size: int) -> bytes:
        # tarfile reads a long name or an extended header whole, whatever size it claims.
        self.allowance -= size
        if size < 0 or self.allowance < 0:
            raise tarfile.ReadError("a member's header is absurdly long")
        if size <= len(self._rest):
            self.last_read = bytes(self._advance(size))
        else:
            self.last_read = b"".join(self.take(size))
        return self.last_read

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("members overlap")
        for _ in self.take(position - self._position):
            pass

    def drain(self) -> None:
        """Read to the end, where the compressor keeps its own check."""
        try:
            for _ in self._chunks:
                pass
        except zstandard.ZstdError as error:
            # bsdtar pads what it writes to a pipe. The other decompressors ignore what follows a whole frame.
            if "Unknown frame descriptor" not in str(error):
                raise


def _unpack_tar(stream: _TarStream, tree: Tree) -> None:
    file = cast(IO[bytes], stream)
    # A TarFile keeps every header that it has seen, so each member gets a new one.
    while member := next(iter(tar := tarfile.TarFile(fileobj=file, encoding="utf-8")), None):
        if member.size < 0:
            raise tarfile.ReadError("a member has a negative size")
        member.name = _tar_name(member, stream.last_read)
        if member.isdir():
            tree.add_folder(member.name)
        elif member.type == _FOLDER_WITH_LISTING:
            tree.add_folder(member.name)
            stream.seek(stream.tell() + member.size)
        elif member.issym():
            tree.add_symbolic_link(member.name, member.linkname)
        elif member.islnk():
            tree.add_hard_link(member.name, member.linkname)
        elif member.issparse():
            stream.allowance = math.inf
            contents = _chunks_of(cast(IO[bytes], tar.extractfile(member)), CHUNK_BYTES)
            tree.add_file(member.name, member.size, contents, member.mode)
        elif member.isreg():
            tree.add_file(member.name, member.size, stream.take(member.size), member.mode)
        elif member.type != _VOLUME_LABEL:
            raise _special(member.name)
        stream.allowance = _MAX_HEADER_BYTES
        stream.seek(stream.tell() + -stream.tell() % tarfile.BLOCKSIZE)
    # tarfile takes a damaged header for the end.
    if any(stream.last_read):
        raise tarfile.ReadError("a member's header is damaged")
    stream.drain()


def _tar_name(member: tarfile.TarInfo, header: bytes) -> str:
    """GNU tar may keep times where POSIX keeps the start of a name, and tarfile takes them for that."""
    if header[257:265] != tarfile.GNU_MAGIC:
        return member.name
    times = header[345:500].partition(b"\0")[0].decode("utf-8", "surrogateescape")
    return member.name.removeprefix(f"{times}/") if times else member.name


def _unpack_zip(path: Path, tree: Tree, limits: Limits, report: OnProgress) -> None:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        total = sum(member.file_size for member in members)
        limits.members.check(len(members))
        limits.size.check(total)
        done = 0
        for member in members:
            _unpack_zip_member(archive, member, tree)
            done += member.file_size
            report(done, total)


def _unpack_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, tree: Tree) -> None:
    name = _zip_name(member).replace("\\", "/")
    mode = member.external_attr >> 16
    if name.endswith("/"):
        tree.add_folder(name)
        return
    if member.flag_bits & 1:
        raise refusal(name, "is encrypted")
    if member.compress_type not in _ZIP_READ_SIZES:
        raise refusal(name, "is compressed with something other than deflate or LZMA")
    if member.header_offset < 0:
        raise zipfile.BadZipFile("a member lies before the start")
    with archive.open(member) as file:
        if stat.S_ISLNK(mode):
            tree.add_symbolic_link(name, os.fsdecode(file.read(MAX_NAME_LENGTH + 1)))
        elif stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
            raise _special(name)
        else:
            contents = _chunks_of(file, _ZIP_READ_SIZES[member.compress_type])
            tree.add_file(name, member.file_size, contents, mode)


def _zip_name(member: zipfile.ZipInfo) -> str:
    """The zip tools of Linux and macOS store a name's own bytes, which zipfile takes for code page 437."""
    if member.create_system in _ZIP_MADE_ON_UNIX and not member.flag_bits & _ZIP_NAME_IS_UTF8:
        return member.orig_filename.encode("cp437").decode("utf-8", "surrogateescape")
    return member.filename


def _special(name: str) -> SetupError:
    return refusal(name, "is a device, a pipe or another special file")


def _chunks_of(file: IO[bytes], size: int) -> Iterator[bytes]:
    while chunk := file.read(size):
        yield chunk
