"""Filling the cache's `downloads` and `unpacked` sections. Imported only when there is work to do."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.archives import unpack
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.download import download
from pytest_model_matrix.store.files import algorithm_of, remove
from pytest_model_matrix.store.locks import locked
from pytest_model_matrix.store.progress import Progress
from pytest_model_matrix.store.sightings import is_confirmed, note_sighting
from pytest_model_matrix.store.sources import Source, download_entry, is_remote, local_path, shown_url
from pytest_model_matrix.store.streams import GrowingFile, Spool

Checksums = dict[str, str]


class _EarlyUnpacking:
    """Unpacks a download as it arrives. The outcome counts only once the download's checksum holds."""

    def __init__(self, folder: Path, cancel: threading.Event) -> None:
        self._folder = folder
        self._cancel = cancel
        self._outcome: Future[Checksums] | None = None

    @contextlib.contextmanager
    def following(self, archive: GrowingFile) -> Iterator[None]:
        with ThreadPoolExecutor(1, "harness-unpack") as pool:
            outcome = pool.submit(unpack, archive, self._folder, lambda done, total: None, self._cancel)
            verified = False
            try:
                yield
                verified = True
            finally:
                archive.end(abandoned=not verified)
        if archive.abandoned:
            remove(self._folder)
            self._folder.mkdir()
        else:
            self._outcome = outcome

    def result(self) -> Checksums | None:
        """None if there was no download to follow, or if it had to start again."""
        return self._outcome.result() if self._outcome else None


@dataclasses.dataclass(frozen=True)
class Fetcher:
    cache: Cache
    offline: bool
    progress: Progress
    cancel: threading.Event

    def file(self, source: Source, early: _EarlyUnpacking | None = None) -> Path:
        """Return the verified download."""
        entry = download_entry(self.cache, source)

        def fill(folder: Path) -> Checksums:
            assert source.checksum is not None
            spool = self._download(source, entry.partial_folder, algorithm_of(source.checksum), early)
            return _adopt(spool, source, folder)

        return self.cache.ensure(entry, fill, source.label, self.cancel) / source.file_name

    def confirm(self, source: Source) -> None:
        """Download a file that the cache has from elsewhere, to see that these URLs give it too."""
        assert source.checksum is not None
        entry = download_entry(self.cache, source)
        with locked(entry.lock_file, self.cancel):
            if is_confirmed(self.cache, source, self.cancel):
                return
            if self.offline and all(map(is_remote, source.mirrors)):
                raise SetupError(
                    f"{shown_url(source.mirrors[0])} has never been seen to have this checksum, "
                    "and this run is offline; run `harness fetch` while online"
                )
            remove(entry.partial_folder)  # It may hold bytes from another URL.
            try:
                self._download(source, entry.partial_folder, algorithm_of(source.checksum), None)
            finally:
                remove(entry.partial_folder)

    def unpack_download(self, source: Source, folder: Path) -> Checksums:
        early = _EarlyUnpacking(folder, self.cancel)
        archive = self.file(source, early)
        checksums = early.result()
        return self.unpack_file(source.label, archive, folder) if checksums is None else checksums

    def unpack_file(self, label: str, archive: Path, folder: Path) -> Checksums:
        with self.progress.activity("unpacking", label) as activity:
            return unpack(GrowingFile(archive, complete=True), folder, activity.update, self.cancel)

    def pin(self, source: Source, algorithm: str) -> tuple[str, Path]:
        """Download a file whose checksum is not known yet, and keep it for the first run. Return both."""
        scratch = download_entry(self.cache, source)
        with locked(scratch.lock_file, self.cancel):
            try:
                spool = self._download(source, scratch.partial_folder, algorithm, None)
                entry = download_entry(self.cache, dataclasses.replace(source, checksum=spool.checksum))
                self.cache.ensure(entry, functools.partial(_adopt, spool, source), source.label, self.cancel)
            finally:
                remove(scratch.partial_folder)
        return spool.checksum, entry.data / source.file_name

    def _download(self, source: Source, folder: Path, algorithm: str, early: _EarlyUnpacking | None) -> Spool:
        source = self._within_reach(source)
        folder.mkdir(exist_ok=True)
        spool = Spool(folder / "received", algorithm, self.cancel)
        try:
            with (
                contextlib.closing(spool),
                self.progress.activity(
                    "fetching", source.label, f"from {shown_url(source.mirrors[0])}"
                ) as activity,
                early.following(spool.growing) if early else contextlib.nullcontext(),
            ):
                url = download(source, spool, activity, self.cancel)
        except (OSError, SetupError) as error:
            # What has come is kept for the next run, unless the disk is the trouble.
            if isinstance(error, OSError) or not spool.size:
                remove(folder)
            raise
        if url:
            note_sighting(self.cache, dataclasses.replace(source, checksum=spool.checksum), url)
        return spool

    def _within_reach(self, source: Source) -> Source:
        if not self.offline:
            return source
        local = [url for url in source.mirrors if not is_remote(url)]
        present = [url for url in local if local_path(url, source.root).exists()]
        if not present and local != source.mirrors:
            raise SetupError(
                "it is not in the cache, and this run is offline; run `harness fetch` while online"
            )
        return dataclasses.replace(source, mirrors=local)


def _adopt(spool: Spool, source: Source, folder: Path) -> Checksums:
    spool.path.rename(folder / source.file_name)
    remove(spool.path.parent)
    return {source.file_name: spool.checksum}
