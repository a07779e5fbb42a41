"""What a build read, from the journal that its Pythons kept, and whether all that is still the same."""

import contextlib
import os
import site
import stat
import sys
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from pytest_model_matrix.store.builds.recipes import variable_of
from pytest_model_matrix.store.builds.startup import sitecustomize
from pytest_model_matrix.store.digests import BY_PRODUCTS, key_digest
from pytest_model_matrix.store.entry import FileRecord
from pytest_model_matrix.store.files import changed_at, checksum_of, head_of, stamp_of
from pytest_model_matrix.store.keys import Asset
from pytest_model_matrix.store.sources import is_credential

_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_UNKNOWN = FileRecord((), "")  # Matches no file.


class Reads(msgspec.Struct):
    """Paths are bytes, since JSON cannot hold a name that is not UTF-8."""

    files: dict[bytes, FileRecord | None] = {}  # None for one that was looked for, and was not there.
    listings: dict[bytes, str] = {}
    packages: dict[bytes, str] = {}
    variables: dict[str, str] = {}  # Hashed, as some are private.

    def still_hold(self, asset: Asset, cancel: threading.Event) -> bool:
        return (
            all(_variable_digest(asset, name) == it for name, it in self.variables.items())
            and all(_listing_digest(folder) == it for folder, it in self.listings.items())
            and all(_packages_digest(folder) == it for folder, it in self.packages.items())
            and all(_is_unchanged(path, record, cancel) for path, record in self.files.items())
        )


class Journal:
    def __init__(self, file: Path, asset: Asset) -> None:
        file.touch()
        self._file = file
        self._asset = asset
        self._started = changed_at(stamp_of(file, file.stat()))

    def environment(self, import_path: str) -> dict[str, str | None]:
        """Makes each Python under the build's command keep this journal."""
        folders = filter(None, [os.path.dirname(sitecustomize.__file__), import_path])
        return {"PYTHONPATH": os.pathsep.join(folders), sitecustomize.JOURNAL_VARIABLE: str(self._file)}

    def blind_spot(self, executable: Path) -> str | None:
        """The program whose reading could not be followed, if any."""
        if not self._values("packages") or not _is_python(executable):
            return executable.name
        return next(iter(self._values("unseen")), None)

    def reads(self, ignored: Iterable[Path], cancel: threading.Event) -> Reads:
        prefixes = (*_NOT_FILES, *(os.path.join(path, "") for path in ignored))
        written = set(self._values("wrote"))
        first_use = {path: kind for kind, path in reversed(self._pairs()) if kind in ("read", "wrote")}
        files = {
            path
            for path in (*self._values("read"), *self._within_reach_of_native_code())
            if first_use.get(path) != "wrote" and not os.path.join(path, "").startswith(prefixes)
        }
        listed = [it for it in self._values("listed") if not os.path.join(it, "").startswith(prefixes)]
        packages = self._values("packages")
        if any(
            sys.executable in word for word in self._asset.command
        ):  # Even under -I, which keeps no journal.
            packages += [*site.getsitepackages(), site.getusersitepackages()]
        variables = {*self._values("variable"), "PYTHONPATH"} - set(self._asset.env)
        return Reads(
            files={os.fsencode(path): self._record(path, path in written, cancel) for path in files},
            listings={folder: _listing_digest(folder) for folder in map(os.fsencode, listed)},
            packages={folder: _packages_digest(folder) for folder in map(os.fsencode, packages)},
            variables={name: _variable_digest(self._asset, name) for name in variables},
        )

    def _within_reach_of_native_code(self) -> Iterator[str]:
        """The files that Python only named, those that go with them, and those that it only listed.

        model.onnx.data goes with model.onnx, and net.bin with net.xml.
        """
        opened = {*self._values("read"), *self._values("wrote")}
        named = set(self._values("named")) - opened
        yield from named
        stems = {_stem(it) for it in named if os.path.isfile(it)}
        unopened = {os.path.join(it, "") for it in self._values("browsed")} - set(map(_folder, opened))
        for folder in unopened | set(map(_folder, stems)):
            with contextlib.suppress(OSError):
                files = (folder + name for name in os.listdir(folder))
                yield from (it for it in files if folder in unopened or _stem(it) in stems)

    def _pairs(self) -> list[tuple[str, str]]:
        words = os.fsdecode(self._file.read_bytes()).split("\0")
        return list(zip(words[::2], words[1::2], strict=False))

    def _values(self, kind: str) -> list[str]:
        return list(dict.fromkeys(value for it, value in self._pairs() if it == kind))

    def _record(self, path: str, by_the_build: bool, cancel: threading.Event) -> FileRecord | None:
        if _status_of_file(path) is None:
            return None
        checksum = checksum_of(path, cancel=cancel)
        stamp = stamp_of(path, os.stat(path))
        edited_meanwhile = changed_at(stamp) > self._started
        return _UNKNOWN if edited_meanwhile and not by_the_build else FileRecord(stamp, checksum)


def _folder(path: str) -> str:
    return os.path.join(os.path.dirname(path), "")


def _stem(path: str) -> str:
    return _folder(path) + os.path.basename(path).partition(".")[0]


def _is_python(executable: Path) -> bool:
    """The interpreter, or a script that it runs, as a package's commands are. Not a shell's wrapper."""
    first_line = head_of(executable).partition(b"\n")[0]
    words = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else [executable.name]
    return any(sitecustomize.PYTHON_NAME.fullmatch(os.path.basename(it)) for it in words)


def _status_of_file(path: str) -> os.stat_result | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK) else None


def _is_unchanged(encoded: bytes, record: FileRecord | None, cancel: threading.Event) -> bool:
    path = os.fsdecode(encoded)
    status = _status_of_file(path)
    if status is None or record is None:
        return status is None and record is None
    return stamp_of(path, status) == record.stamp or checksum_of(path, cancel=cancel) == record.checksum


def _variable_digest(asset: Asset, name: str) -> str:
    value = variable_of(asset, name)
    return "" if is_credential(name, value) else key_digest(os.fsencode(value))


def _listing_digest(folder: bytes) -> str:
    try:
        return key_digest(sorted(set(os.listdir(folder)) - set(map(os.fsencode, BY_PRODUCTS))))
    except OSError:
        return ""


def _packages_digest(folder: bytes) -> str:
    """Each package's name, version and list of file hashes, which covers the libraries that it loads."""
    records = [metadata / "RECORD" for metadata in sorted(Path(os.fsdecode(folder)).glob("*-info"))]
    return key_digest([(it.parent.name, checksum_of(it) if it.is_file() else "") for it in records])
