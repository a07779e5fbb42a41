"""The keys of an entry under `assets`."""

import re
from typing import Annotated

from pytest_model_matrix.keys import Duration, Environment, FilePath, KeyProblem, Keys, doc, role
from pytest_model_matrix.store.addresses import CLOUD_SCHEMES, check_cloud_url, scheme_of

HEX_DIGITS = {"sha256": 64, "sha512": 128, "md5": 32}
# Stands for `$out` in a built asset's command and env, since that folder is chosen only under the lock.
OUT_PLACEHOLDER = "<harness:out>"

_KEYS_OF_SOURCE = {
    "url": {*HEX_DIGITS, "unpack", "headers"},
    "path": {*HEX_DIGITS, "unpack"},
    "files": {"headers"},
    "command": {"inputs", "env", "timeout"},
}
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_LATE_NAME = "${"

# Left blank, it is for `harness pin` to fill in.
Checksum = Annotated[str | None, role("may be blank")]


class Download(Keys, frozen=True, kw_only=True):
    url: Annotated[list[str], doc("One URL, or mirrors in order.")] = []
    sha256: Annotated[Checksum, doc("The file's SHA-256; `harness pin` writes it.")] = None
    sha512: Annotated[Checksum, doc("The file's SHA-512, in place of sha256.")] = None
    md5: Annotated[Checksum, doc("The file's MD5, in place of sha256.")] = None
    unpack: Annotated[bool | None, doc("By default, the file's suffix decides.")] = None
    headers: Annotated[dict[str, str], doc("Sent only to the first URL's origin.")] = {}

    def __post_init__(self) -> None:
        self._check_source()
        self._check_checksum()
        for url in self.url:
            _check_url(url)
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise KeyProblem("headers", "a header's name is one word: write {Name: value}, with a space")

    @property
    def checksum(self) -> str | None:
        """`algorithm:hex`, in lower case."""
        given = self._checksums().items()
        return next((f"{algorithm}:{digits.lower()}" for algorithm, digits in given), None)

    def _checksums(self) -> dict[str, str]:
        return {algorithm: digits for algorithm in HEX_DIGITS if (digits := getattr(self, algorithm))}

    def _check_source(self) -> None:
        if not self.url:
            raise KeyProblem("url", "needs a url")

    def _check_checksum(self) -> None:
        given = self._checksums()
        if len(given) > 1:
            raise KeyProblem(list(given)[1], f"give one checksum, not {' and '.join(given)}")
        for algorithm, digits in given.items():
            if _LATE_NAME in digits:
                continue
            if not re.fullmatch(r"[0-9a-fA-F]+", digits):
                raise KeyProblem(algorithm, f"{algorithm} takes only the digits 0-9 and a-f, not {digits!r}")
            if len(digits) != HEX_DIGITS[algorithm]:
                fitting = [other for other, length in HEX_DIGITS.items() if length == len(digits)]
                hint = f" (did you mean {fitting[0]!r}?)" if fitting else ""
                problem = f"{algorithm} has {HEX_DIGITS[algorithm]} digits, and this has {len(digits)}"
                raise KeyProblem(algorithm, problem + hint)


class Asset(Download, frozen=True, kw_only=True):
    path: Annotated[FilePath, doc("A local file, archive or folder.")] = ""
    files: Annotated[dict[str, Download], doc("Several downloads in one folder, by file name.")] = {}
    command: Annotated[list[str], doc("Builds the asset by writing into $out.")] = []
    inputs: Annotated[list[FilePath] | None, doc("Files and folders whose change builds it again.")] = None
    env: Annotated[Environment, doc("Variables for the command; null removes one.")] = {}
    timeout: Annotated[Duration | None, doc("The command's time limit.")] = None

    def unpinned(self) -> list[str | None]:
        """The downloads without a checksum: names from `files`, or None for the asset itself."""
        downloads: dict[str | None, Download] = {None: self}
        downloads.update(self.files.items())
        return [name for name, download in downloads.items() if download.url and not download.checksum]

    def _check_source(self) -> None:
        given = [key for key in self.__struct_fields__ if getattr(self, key) not in (None, "", [], {})]
        sources = [key for key in given if key in _KEYS_OF_SOURCE]
        if not sources:
            raise KeyProblem("url", "an asset needs one of url, path, files and command")
        if len(sources) > 1:
            raise KeyProblem(sources[1], f"an asset has one source, not {' and '.join(sources)}")
        source = sources[0]
        for key in given:
            if key != source and key not in _KEYS_OF_SOURCE[source]:
                owners = " or ".join(repr(other) for other, keys in _KEYS_OF_SOURCE.items() if key in keys)
                hint = "; put it on each file" if source == "files" and key in _KEYS_OF_SOURCE["url"] else ""
                raise KeyProblem(key, f"{key!r} goes with {owners}, not with {source!r}{hint}")
        _check_file_names(list(self.files))


def _check_url(url: str) -> None:
    if not url.strip():
        raise KeyProblem("url", "a URL is empty")
    scheme = scheme_of(url.strip())
    if scheme not in ("", "http", "https", "file", *CLOUD_SCHEMES):
        way_out = "use http, https, file, hf, s3 or gs, or an asset with a `command` that fetches it"
        raise KeyProblem("url", f"cannot fetch {scheme}:// URLs; {way_out}")
    try:
        if _LATE_NAME not in url:
            check_cloud_url(url.strip())
    except ValueError as error:
        raise KeyProblem("url", str(error)) from None


def _check_file_names(names: list[str]) -> None:
    # Case is ignored, as the file systems of macOS and Windows do.
    taken: dict[str, str] = {}
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or re.search(r"[\\:\x00-\x1f]", name):
            raise KeyProblem("files", f"{name!r} must be a plain relative name, such as 'onnx/model.onnx'")
        if other := taken.get(name.casefold()):
            raise KeyProblem("files", f"{name!r} and {other!r} differ only in case")
        taken[name.casefold()] = name
    for name in names:
        parent = name.casefold()
        while parent := parent.rpartition("/")[0]:
            if parent in taken:
                raise KeyProblem("files", f"{name!r} lies inside {taken[parent]!r}, which is a download too")
