"""Archives made in memory."""

import bz2
import gzip
import hashlib
import io
import lzma
import random
import tarfile
import zipfile

import zstandard

COMPRESSORS = {
    "tar": bytes,
    "tar.gz": lambda data: gzip.compress(data, 1, mtime=0),
    "tar.bz2": bz2.compress,
    "tar.xz": lambda data: lzma.compress(data, preset=0),
    "tar.zst": zstandard.compress,
}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def member(name, type=tarfile.REGTYPE, **attributes):
    info = tarfile.TarInfo(name)
    info.type = type
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info


def tar(*members, suffix="tar.gz"):
    """Each member is a TarInfo, or a pair of a name or TarInfo and its bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for item in members:
            info, data = item if isinstance(item, tuple) else (item, b"")
            info = member(info) if isinstance(info, str) else info
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return COMPRESSORS[suffix](buffer.getvalue())


def zipped(*members, method=zipfile.ZIP_DEFLATED):
    """Each member is a name, its bytes and, optionally, its Unix mode."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data, *mode in members:
            info = zipfile.ZipInfo(name)
            info.external_attr = (mode[0] if mode else 0o100644) << 16
            archive.writestr(info, data, method)
    return buffer.getvalue()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
