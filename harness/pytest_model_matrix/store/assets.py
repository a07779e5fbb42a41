"""Turning an entry of `assets` into a path."""

import contextlib
import errno
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.files import (
    LFS_POINTER,
    algorithm_of,
    archive_format,
    describe_os_error,
    describe_wrong_file,
    head_of,
    is_lfs_pointer,
    stamp_of,
)
from pytest_model_matrix.store.keys import Asset
from pytest_model_matrix.store.progress import Progress
from pytest_model_matrix.store.sightings import is_confirmed
from pytest_model_matrix.store.sources import (
    Source,
    describe_mismatch,
    download_entry,
    is_archive_name,
    source_of,
)

if TYPE_CHECKING:
    from pytest_model_matrix.store.builds import RunCommand
    from pytest_model_matrix.store.fetcher import Fetcher

_FILES_AT_ONCE = 4
_DATA_SUFFIX = re.compile(r"\.(?!php$|aspx?$|jsp$|cgi$)[a-z]\w*", re.IGNORECASE)


def obtain(
    name: str,
    asset: Asset,
    *,
    cache: Cache,
    root: Path,
    offline: bool,
    progress: Progress,
    cancel: threading.Event,
    run_command: "RunCommand",
    run: str,
    uses: Iterable[Path] = (),
) -> Path:
    """Return the asset's file or folder, verified. Raises SetupError.

    `uses` has the paths of the assets and models that a built asset names. `run` is the same for all
    the processes of one run, which share a build that cannot be kept for the next.
    """
    request = _Request(name, asset, cache, root, offline, progress, cancel)
    with naming_asset(name, cache):
        if asset.unpinned():
            raise SetupError("it has no checksum; `harness pin` writes one")
        if asset.command:
            from pytest_model_matrix.store.builds import Builder

            return Builder(name, asset, cache, root, progress, cancel, run_command, list(uses), run).folder()
        if asset.path:
            return request.local(root / asset.path)
        if asset.files:
            return request.gathered()
        return request.downloaded(source_of(name, asset, None, root))


def remarks_on(name: str, asset: Asset, path: Path) -> list[str]:
    """Point out an archive that stayed packed only because its name does not say what it is."""
    if asset.unpack is not None or _DATA_SUFFIX.fullmatch(path.suffix) or not path.is_file():
        return []
    if packing := archive_format(head_of(path)):
        way_out = "say `unpack: true`, or `unpack: false` to keep it so"
        return [
            f"asset {name!r} is a {packing} archive, left packed as its name has no such suffix; {way_out}"
        ]
    return []


@contextlib.contextmanager
def naming_asset(name: str, cache: Cache) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise SetupError(f"asset {name!r}: {error}") from None
    except OSError as error:
        problem = describe_os_error(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            way_out = "free some with `harness cache prune`, or move the cache with HARNESS_CACHE"
            problem = f"no room in {cache.root} ({error.strerror}); {way_out}"
        raise SetupError(f"asset {name!r}: {problem}") from None


class _Request(Struct):
    name: str
    asset: Asset
    cache: Cache
    root: Path
    offline: bool
    progress: Progress
    cancel: threading.Event

    @property
    def _fetcher(self) -> "Fetcher":
        from pytest_model_matrix.store.fetcher import Fetcher

        return Fetcher(self.cache, self.offline, self.progress, self.cancel)

    def downloaded(self, source: Source) -> Path:
        path = self._by_checksum(source)
        self._confirm(source)
        return path

    def _confirm(self, source: Source) -> None:
        if not is_confirmed(self.cache, source, self.cancel):
            self._fetcher.confirm(source)

    def _by_checksum(self, source: Source) -> Path:
        if source.unpack:
            entry = self.cache.fetched_entry("unpacked", source.checksum)
            return self.cache.ensure(
                entry, lambda folder: self._fetcher.unpack_download(source, folder), source.label, self.cancel
            )
        folder = self.cache.find(download_entry(self.cache, source), self.cancel)
        return folder / source.file_name if folder else self._fetcher.file(source)

    def local(self, path: Path) -> Path:
        expected = self.asset.checksum
        if not path.exists():
            raise SetupError(f"{path} does not exist")
        if path.is_dir():
            if expected or self.asset.unpack:
                raise SetupError(f"{path} is a folder, which cannot have a checksum or be unpacked")
            return path
        unpack = is_archive_name(path.name) if self.asset.unpack is None else self.asset.unpack
        if not unpack and not expected:
            if is_lfs_pointer(path):
                raise SetupError(f"{path}: {LFS_POINTER}")
            return path
        stamp = stamp_of(path, path.stat())
        checksum = self.cache.checksum(path, algorithm_of(expected or "sha256"), self.cancel)
        if expected and checksum != expected:
            cause = describe_wrong_file(path, archives=False) or ""
            raise SetupError(f"{path}: {describe_mismatch(expected, checksum)}\n    {cause}".rstrip())
        if not unpack:
            return path

        def fill(folder: Path) -> dict[str, str]:
            checksums = self._fetcher.unpack_file(self.name, path, folder)
            if stamp_of(path, path.stat()) != stamp:
                raise SetupError(f"{path} changed while it was being unpacked")
            return checksums

        return self.cache.ensure(self.cache.fetched_entry("unpacked", checksum), fill, self.name, self.cancel)

    def gathered(self) -> Path:
        sources = {file: source_of(self.name, self.asset, file, self.root) for file in self.asset.files}
        key = {file: [source.checksum, source.unpack] for file, source in sources.items()}

        def for_each_file(action: Callable[[str], None]) -> None:
            def naming_file(file: str) -> None:
                try:
                    action(file)
                except SetupError as error:
                    raise SetupError(f"{file}: {error}") from None

            with ThreadPoolExecutor(_FILES_AT_ONCE, "harness-fetch") as pool:
                list(pool.map(naming_file, sources))

        def fill(folder: Path) -> dict[str, str]:
            for_each_file(lambda file: self._gather(folder, file, sources[file]))
            return {file: it.checksum for file, it in sources.items() if it.checksum and not it.unpack}

        folder = self.cache.ensure(self.cache.fetched_entry("files", key), fill, self.name, self.cancel)
        for_each_file(lambda file: self._confirm(sources[file]))
        return folder

    def _gather(self, folder: Path, file: str, source: Source) -> None:
        original = self._by_checksum(source)
        # A copy, since ONNX refuses external weights that are links of either sort.
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        if source.unpack:
            shutil.copytree(original, folder / file, symlinks=True)
        else:
            shutil.copyfile(original, folder / file)
