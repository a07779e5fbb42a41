"""Where one file comes from, worked out from an asset's keys."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import SetupError
from harness.matrix.keys.assets import Asset, Download
from harness.store import urls
from harness.store.cache import Cache
from harness.store.entry import Entry
from harness.store.files import algorithm_of, hex_of

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zstd?))$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    label: str
    mirrors: list[str] = field(repr=False)
    file_name: str
    checksum: str | None  # None only while pinning.
    unpack: bool
    root: Path
    headers: Mapping[str, str] = field(repr=False)
    origin: urls.Origin | None  # The only one that is sent `headers`.


def is_archive_name(name: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(name))


def source_of(name: str, asset: Asset, file: str | None, root: Path) -> Source:
    """The asset's own download, or that of one of its `files`."""
    keys: Download = asset if file is None else asset.files[file]
    mirrors = [url.strip() for url in keys.url]
    for url in mirrors:
        urls.check(url)
    origin = urls.origin(mirrors[0])
    headers = dict(keys.headers)
    if file is not None and origin == urls.origin(next(iter(asset.files.values())).url[0].strip()):
        headers = asset.headers | headers
    names = [urls.file_name(url) for url in mirrors]
    by_suffix = file is None and any(map(is_archive_name, names))
    return Source(
        label=name if file is None else f"{name}/{file}",
        mirrors=mirrors,
        file_name=names[0],
        checksum=keys.checksum,
        unpack=by_suffix if keys.unpack is None else keys.unpack,
        root=root,
        headers={header: _header_value(header, value) for header, value in headers.items()},
        origin=origin,
    )


def _header_value(header: str, value: str) -> str:
    value = value.strip()  # A token read from a file often ends in a newline.
    if not (value.isascii() and value.isprintable()):
        raise SetupError(f"the value of the header {header} holds a line break or is not ASCII")
    return value


def describe_mismatch(expected: str, found: str) -> str:
    lines = [
        f"the {algorithm_of(expected)} checksum does not match",
        f"expected {hex_of(expected)}",
        f"got      {hex_of(found)}",
    ]
    return "\n    ".join(lines)


def download_entry(cache: Cache, source: Source) -> Entry:
    return cache.fetched_entry("downloads", [source.checksum, source.file_name])
