"""Downloads as assets, and names in place of one machine's paths."""

import hashlib
import os
import posixpath
import re
import tarfile
import zipfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from pytest_model_matrix.ctest.downloads import ARCHIVE_SUFFIX, CMakeDownload
from pytest_model_matrix.ctest.entries import TestEntry, map_text, new_name
from pytest_model_matrix.ctest.listing import Warn
from pytest_model_matrix.matrix.names import as_written, escape

CHECKSUMS = ("sha256", "sha512", "md5")
_KEYS_WITH_PATHS = (
    "command",
    "args",
    "cwd",
    "env",
    "required_files",
    "pass_regex",
    "fail_regex",
    "skip_regex",
)
# What may follow a folder's path in an argument, as far as the end of that path.
_REST = re.compile(r"/[^:;,\"']*|")


@dataclass(frozen=True)
class NamedPath:
    """A path that a name stands for."""

    path: str
    text: str  # what the matrix says instead
    contents: frozenset[str] | None = None  # where known, all that the name leads to under the path
    doubt: str = ""  # what the user should check, if a test uses it

    def holds(self, rest: str) -> bool:
        return self.contents is None or posixpath.normpath(rest.strip("/")) in self.contents


class Assets:
    """The assets of one matrix. A download that several build folders share is one asset."""

    def __init__(self, taken: set[str], warn: Warn) -> None:
        self.entries: dict[str, TestEntry] = {}
        self._names: dict[tuple[tuple[str, ...], str, bool], str] = {}
        self._taken = taken
        self._warn = warn

    def add(self, downloads: Sequence[CMakeDownload], mentioned: str) -> list[NamedPath]:
        """Take one build folder's downloads. `mentioned` is all the text of its tests."""
        folders = {download: _folder(download, mentioned) for download in downloads}
        archives_in = Counter(folders.values())
        places = []
        for download, folder in folders.items():
            name = self._name(download, unpack=folder is not None)
            if folder is None:
                places.append(NamedPath(download.file, as_written(name)))
            elif escape(folder) in mentioned:
                alone = archives_in[folder] == 1 and not os.path.isdir(f"{folder}/CMakeFiles")
                places += self._unpacked(name, download, folder, alone)
        return places

    def _unpacked(self, name: str, download: CMakeDownload, folder: str, alone: bool) -> list[NamedPath]:
        members = _members(download.file)
        if members is None and not alone:
            self._warn(f"asset {name}: other files share {folder}; download it, then import again")
            return []
        if members is None:
            doubt = f"asset {name}: not downloaded yet; if it has one top folder, add that after ${name}"
            return [NamedPath(folder, as_written(name), doubt=doubt if download.drops_top_folder else "")]

        text = as_written(name)
        tops = {member.partition("/")[0] for member in members}
        if download.drops_top_folder and len(tops) == 1 and len(members) > 1:
            text += f"/{escape(tops.pop())}"
            members = frozenset(member.partition("/")[2] for member in members)
        return [NamedPath(folder, text, members | {"."} if alone else members)]

    def _name(self, download: CMakeDownload, unpack: bool) -> str:
        identity = (download.urls, download.checksum, unpack)
        if identity not in self._names:
            stem = ARCHIVE_SUFFIX.sub("", os.path.basename(download.file))
            name = self._names[identity] = new_name(stem, self._taken)
            self._taken.add(name)
            self.entries[name] = self._entry(name, download, unpack)
        return self._names[identity]

    def _entry(self, name: str, download: CMakeDownload, unpack: bool) -> TestEntry:
        entry: TestEntry
        if "://" not in download.urls[0]:
            entry = {"path": escape(download.file)}
        else:
            login = f"{name.upper()}_LOGIN"
            urls = [re.sub(r"(?<=://)[^/]*@", f"${{env.{login}}}@", escape(url)) for url in download.urls]
            if any(login in url for url in urls):
                self._warn(f"asset {name}: the password in its URL is left out; set {login} to user:password")
            entry = {"url": urls if len(urls) > 1 else urls[0], **self._checksum(name, download)}
        if download.private:
            self._warn(f"asset {name}: its headers or password are not carried over; give it `headers`")
        if unpack != bool(ARCHIVE_SUFFIX.search(download.urls[0].partition("?")[0])):
            entry["unpack"] = unpack
        return entry

    def _checksum(self, name: str, download: CMakeDownload) -> dict[str, str]:
        algorithm, _, expected = download.checksum.lower().partition("=")
        if algorithm in CHECKSUMS:
            return {algorithm: expected}
        if _is_downloaded(download.file) and (not expected or _digest(download.file, algorithm) == expected):
            return {"sha256": _digest(download.file, "sha256")}
        if expected:
            self._warn(f"asset {name}: its {algorithm.upper()} is not carried over")
        return {}


def _folder(download: CMakeDownload, mentioned: str) -> str | None:
    """Where the tests find it unpacked; None if they use the file as it is."""
    if download.folder is not None:
        return download.folder
    if ARCHIVE_SUFFIX.search(download.file) and escape(download.file) not in mentioned:
        # Some build step unpacks it, by custom beside the archive.
        return os.path.dirname(download.file)
    return None


def _is_downloaded(file: str) -> bool:
    # A failed file(DOWNLOAD) leaves an empty file.
    return os.path.isfile(file) and os.path.getsize(file) > 0


def _digest(file: str, algorithm: str) -> str:
    with Path(file).open("rb") as stream:
        return hashlib.file_digest(stream, algorithm).hexdigest()


@cache
def _members(file: str) -> frozenset[str] | None:
    """Every file and folder in an archive; None if it is not here or cannot be read."""
    try:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as zipped:
                names = zipped.namelist()
        else:
            with tarfile.open(file) as tarred:
                names = tarred.getnames()
    except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile):
        return None
    paths = [PurePosixPath(name) for name in names]
    return frozenset(str(level) for path in paths for level in (path, *path.parents)) - {"."}


class Renamer:
    def __init__(self, places: Sequence[NamedPath]) -> None:
        self._places = sorted((place for place in places if place.path), key=lambda place: -len(place.path))
        self.used: set[NamedPath] = set()
        # A path starts a word, or follows a one-letter flag such as -I.
        paths = "|".join(re.escape(escape(place.path)) for place in self._places) or "(?!)"
        self._pattern = re.compile(rf"(?:(?<![\w.])|(?<=^-\w))(?={paths})")

    def settings(self, settings: TestEntry) -> TestEntry:
        return {
            key: map_text(it, self.text) if key in _KEYS_WITH_PATHS else it for key, it in settings.items()
        }

    def text(self, text: str) -> str:
        pieces, done = [], 0
        for found in self._pattern.finditer(text):
            if found.start() >= done and (place := self._place_at(text[found.start() :])):
                self.used.add(place)
                pieces += [text[done : found.start()], place.text]
                done = found.start() + len(escape(place.path))
        return "".join(pieces) + text[done:]

    def _place_at(self, text: str) -> NamedPath | None:
        for place in self._places:
            rest = text.removeprefix(escape(place.path))
            if rest != text and not re.match(r"[\w.+-]", rest):
                below = _REST.findall(rest)[0].replace("$$", "$")
                if place.holds(below) or place.holds(below.partition(" ")[0]):
                    return place
        return None
