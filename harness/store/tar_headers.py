"""Parsing a tar header quickly: in an archive of small files, tarfile spends longer on it than the disk."""

import struct
import tarfile
from typing import Self

# Name, mode, size, checksum, type and name prefix. Owners and times are not unpacked.
_FIELDS = struct.Struct("100s 8s 16x 12s 12x 8s c 188x 155s 12x")
_COMMON_TYPES = (tarfile.REGTYPE, tarfile.XHDTYPE)
_BLANK_CHECKSUM = sum(b" " * 8)


class Header(tarfile.TarInfo):
    """Leaves to tarfile every header that is unusual or damaged."""

    @classmethod
    def frombuf(cls, buf: bytes | bytearray, encoding: str, errors: str) -> Self:
        try:
            name, mode, size, checksum, kind, prefix = _FIELDS.unpack(buf)
            if kind in _COMMON_TYPES and _octal(checksum) == sum(buf) - sum(checksum) + _BLANK_CHECKSUM:
                path = b"/".join(filter(None, (_text(prefix), _text(name))))
                header = cls(path.decode(encoding, errors))
                header.type, header.mode, header.size = kind, _octal(mode), _octal(size)
                return header
        except (struct.error, ValueError):
            pass
        return super().frombuf(buf, encoding, errors)


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _octal(field: bytes) -> int:
    return int(_text(field), 8)
