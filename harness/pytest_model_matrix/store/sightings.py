"""Which URLs have been seen to give which checksum.

The cache finds a file by its checksum. Without this, a URL that was moved on to a new version, with the old
checksum left beside it, would go on giving the old files.
"""

import contextlib
import os
import threading
from pathlib import Path

from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.digests import key_digest
from pytest_model_matrix.store.files import algorithm_of, head_of, hex_of, is_lfs_pointer
from pytest_model_matrix.store.sources import Source, is_remote, local_path, without_credentials


def is_confirmed(cache: Cache, source: Source, cancel: threading.Event) -> bool:
    """One mirror is enough, as it is for a download into an empty cache."""
    remote_first = sorted(source.mirrors, key=is_remote, reverse=True)
    return any(_gives_the_file(cache, source, url, cancel) for url in remote_first)


def note_sighting(cache: Cache, source: Source, url: str) -> None:
    with contextlib.suppress(OSError):  # A read-only cache can still be read.
        mark = _mark(cache, source, url)
        if not mark.exists():
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def _gives_the_file(cache: Cache, source: Source, url: str, cancel: threading.Event) -> bool:
    assert source.checksum is not None
    if is_remote(url) or not os.path.isfile(path := local_path(url, source.root)):
        return _mark(cache, source, url).exists()
    if cache.checksum(path, algorithm_of(source.checksum), cancel) == source.checksum:
        note_sighting(cache, source, url)
        return True
    # A checkout without LFS, beside a restored cache: the pointer names the file by its SHA-256.
    return hex_of(source.checksum).encode() in head_of(path) and is_lfs_pointer(path)


def _mark(cache: Cache, source: Source, url: str) -> Path:
    if is_remote(url):
        place = without_credentials(url)
    else:
        # Relative, so that a cache still serves a checkout in another folder.
        path = local_path(url, source.root)
        place = (path.relative_to(source.root) if path.is_relative_to(source.root) else path).as_posix()
    return cache.root / "digests" / f"{key_digest([source.checksum, os.fsencode(place)])[:32]}.seen"
