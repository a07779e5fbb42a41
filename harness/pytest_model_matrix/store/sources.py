"""Where one file comes from: what its URLs say, and what its asset's keys add."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.addresses import CLOUD_SCHEMES, scheme_of
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.entry import Entry
from pytest_model_matrix.store.files import algorithm_of, hex_of
from pytest_model_matrix.store.keys import Asset, Download

Origin = tuple[str, str, int]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_CREDENTIAL_NAME = re.compile(
    r"(?i)(token|secret|passw(or)?d|credentials?|(api|access|secret)[-_]?key(_?id)?|^auth)$"
)
_OF_A_VOCABULARY = re.compile(r"(?i).*token=(\d{1,7}|[<\[].*[>\]])")  # as EOS_TOKEN=</s> is
_SIGNATURE = re.compile(r"(?i)(sig|(x-amz-|x-goog-)?signature)=")
# The fields that come with a signature; the short ones are Azure's. Without one, `sr` may be a sample rate.
_SIGNED_FIELD = re.compile(
    r"(?i)x-(amz|goog)-|(sig|signature|expires|policy|key-pair-id|googleaccessid"
    r"|s[eprtv]|spr|sk(oid|tid|[tesv]))="
)
_SHORTEST_TOKEN = 8
_FILE_PREFIX = re.compile(r"file:(//localhost(?=/)|//)?(/(?=[A-Za-z]:))?", re.IGNORECASE)
_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tzst|tar\.(gz|bz2|xz|zstd?))$", re.IGNORECASE)


def is_web(url: str) -> bool:
    return scheme_of(url) in _DEFAULT_PORTS


def is_remote(url: str) -> bool:
    return is_web(url) or scheme_of(url) in CLOUD_SCHEMES


def origin_of(url: str) -> Origin | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        return None


def check_url(url: str) -> None:
    if is_web(url) and origin_of(url) is None:
        # Not shown: the usual cause is a password with a character that ends the host's part early.
        raise SetupError("a URL's host or port is not valid; in a password, write / ? # as %2F %3F %23")


def shown_url(url: str) -> str:
    """The URL without its user, password and query."""
    if not is_web(url):
        return re.sub(r"\?.*", "?***", re.sub(r"^[^/@]*:[^/@]*@", "***@", url), flags=re.DOTALL)
    parts = urlsplit(url)
    _, credentials, host = parts.netloc.rpartition("@")
    return (
        f"{parts.scheme}://{'***@' if credentials else ''}{host}{parts.path}{'?***' if parts.query else ''}"
    )


def is_credential(name: str, value: str) -> bool:
    """Of a variable or a query's field. Narrower than what is masked: `MODEL_KEY` may choose the model."""
    return bool(_CREDENTIAL_NAME.search(name)) and not _OF_A_VOCABULARY.fullmatch(f"{name}={value}")


def without_tokens(text: str) -> str:
    """For a cache key, which must be the same in the job that has a token and in one with a placeholder."""
    for name, value in sorted(os.environ.items()):
        if len(value) >= _SHORTEST_TOKEN and value in text and is_credential(name, value):
            text = text.replace(value, "***")
    return text


def without_credentials(url: str) -> str:
    """The part of a remote URL that says which file is meant, and stays when a token is renewed."""
    if not is_web(url):
        return url
    parts = urlsplit(without_tokens(url))
    query = [it for it in parts.query.split("&") if not is_credential(*it.partition("=")[::2])]
    if any(map(_SIGNATURE.match, query)):
        query = [it for it in query if not _SIGNED_FIELD.match(it)]
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}?{'&'.join(query)}"


def local_path(url: str, root: Path) -> Path:
    """The file that a `file:` URL or a plain path names."""
    prefix = _FILE_PREFIX.match(url)
    if not prefix:
        return root / url
    # `file:$root/a%20b` mixes a real path, which may hold a % of its own, with escapes.
    path = root
    for part in Path(url[prefix.end() :]).parts:
        path /= part if os.path.exists(path / part) else unquote(part)
    return path


def file_name_of(url: str, root: Path) -> str:
    if is_remote(url):
        name = unquote(urlsplit(url).path) if is_web(url) else url
    else:
        name = local_path(url, root).name.partition("?")[0]
    name = re.sub(r'[\\:*?"<>|\x00-\x1f]', "_", name.rpartition("/")[2])
    return name[-100:] if name.strip(".") else "download"


@dataclass(frozen=True)
class Source:
    label: str
    mirrors: list[str] = field(repr=False)
    file_name: str
    checksum: str | None  # None only while pinning.
    unpack: bool
    root: Path
    headers: Mapping[str, str] = field(repr=False)
    origin: Origin | None  # The only one that is sent `headers`.


def is_archive_name(name: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(name))


def source_of(name: str, asset: Asset, file: str | None, root: Path) -> Source:
    """The asset's own download, or that of one of its `files`."""
    keys: Download = asset if file is None else asset.files[file]
    mirrors = [url.strip() for url in keys.url]
    for url in mirrors:
        check_url(url)
    origin = origin_of(mirrors[0])
    headers = dict(keys.headers)
    if file is not None and origin == origin_of(next(iter(asset.files.values())).url[0].strip()):
        headers = asset.headers | headers
    names = [file_name_of(url, root) for url in mirrors]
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
