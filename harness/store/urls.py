"""What a URL says: its file's name, its origin, and how much of it may be shown."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness.errors import SetupError

Origin = tuple[str, str, int]

_DEFAULT_PORTS = {"http": 80, "https": 443}
_FILE_PREFIX = re.compile(r"file:(//localhost(?=/)|//)?(/(?=[A-Za-z]:))?", re.IGNORECASE)


def is_remote(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def origin(url: str) -> Origin | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS[parts.scheme]
    except (ValueError, KeyError):
        return None


def check(url: str) -> None:
    if is_remote(url) and origin(url) is None:
        # Not shown: the usual cause is a password with a character that ends the host's part early.
        raise SetupError("a URL's host or port is not valid; in a password, write / ? # as %2F %3F %23")


def shown(url: str) -> str:
    """The URL without its user, password and query."""
    if not is_remote(url):
        return re.sub(r"\?.*", "?***", re.sub(r"^[^/@]*:[^/@]*@", "***@", url), flags=re.DOTALL)
    parts = urlsplit(url)
    _, credentials, host = parts.netloc.rpartition("@")
    return (
        f"{parts.scheme}://{'***@' if credentials else ''}{host}{parts.path}{'?***' if parts.query else ''}"
    )


def local_path(url: str, root: Path) -> Path:
    """The file that a `file:` URL or a plain path names."""
    prefix = _FILE_PREFIX.match(url)
    return root / (unquote(url[prefix.end() :]) if prefix else url)


def file_name(url: str) -> str:
    name = unquote(urlsplit(url).path) if is_remote(url) else local_path(url, Path()).name.partition("?")[0]
    name = re.sub(r'[\\:*?"<>|\x00-\x1f]', "_", name.rpartition("/")[2])
    return name[-100:] if name.strip(".") else "download"
