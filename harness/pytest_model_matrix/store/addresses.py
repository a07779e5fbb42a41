"""The parts of `hf://`, `s3://` and `gs://` URLs."""

import re
from typing import NamedTuple
from urllib.parse import unquote

CLOUD_SCHEMES = ("hf", "s3", "gs")

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_BUCKET_URL = re.compile(r"\w+://([\w.-]+)/(.*[^/])")
_HUB_URL = re.compile(
    r"""(?P<home>hf://(?:(?P<kind>model|dataset|space)s/)?+(?P<repository>[\w.-]+/[\w.-]+))
    (?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?
    /(?P<path>.*[^/])""",
    re.VERBOSE | re.IGNORECASE,
)


def scheme_of(url: str) -> str:
    found = _SCHEME.match(url)
    return found[1].lower() if found else ""


def bucket_and_key(url: str) -> tuple[str, str]:
    """The key is taken as it stands, with no escapes, as the services' own commands take it."""
    if not (found := _BUCKET_URL.fullmatch(url)):
        raise ValueError(f"write {scheme_of(url)}://BUCKET/FILE; several files go under `files`")
    return found[1], found[2]


class HubFile(NamedTuple):
    home: str  # The URL up to the revision.
    kind: str | None
    repository: str
    revision: str | None
    path: str

    @classmethod
    def parse(cls, url: str) -> "HubFile":
        if not (found := _HUB_URL.fullmatch(url)):
            form = "hf://[datasets/]OWNER/NAME[@REVISION]/FILE"
            raise ValueError(f"write {form}; several files go under `files`")
        revision = found["revision"] and unquote(found["revision"])
        return cls(found["home"], found["kind"], found["repository"], revision, found["path"])

    def at(self, commit: str) -> str:
        return f"{self.home}@{commit}/{self.path}"


def check_cloud_url(url: str) -> None:
    """Raise ValueError, with the right form, if it does not name one file."""
    if scheme_of(url) == "hf":
        HubFile.parse(url)
    elif scheme_of(url) in CLOUD_SCHEMES:
        bucket_and_key(url)
