"""Getting one file whole: mirrors, retries, resuming and the checksum."""

import contextlib
import threading
import time
from dataclasses import dataclass, field

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.archives import gunzip
from pytest_model_matrix.store.files import (
    Cancelled,
    archive_format,
    describe_wrong_file,
    format_size,
    head_of,
    remove,
)
from pytest_model_matrix.store.progress import Activity
from pytest_model_matrix.store.sources import (
    Source,
    describe_mismatch,
    is_remote,
    is_web,
    local_path,
    shown_url,
)
from pytest_model_matrix.store.streams import (
    DOWNLOAD_TRIES,
    Opening,
    Spool,
    Transfer,
    TransferError,
    ahead,
    read_local,
)

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_TIMEOUTS_ALLOWED = 2
_HEADWAY_BYTES = 1024


@dataclass
class _Mirror:
    url: str = field(repr=False)
    tries: int = 0
    setbacks: int = 0  # Failures since this mirror last got further than before.
    timeouts: int = 0
    furthest: int = 0
    not_before: float = 0
    problem: str = ""

    def worth_retrying(self, error: TransferError, reached: int) -> bool:
        if reached >= self.furthest + _HEADWAY_BYTES:
            self.furthest, self.setbacks, self.timeouts = reached, 0, 0
        self.tries += 1
        self.setbacks += 1
        self.timeouts += error.timed_out
        self.problem = str(error)
        pause = min(_FIRST_PAUSE_SECONDS * 2 ** (self.setbacks - 1), _LONGEST_PAUSE_SECONDS)
        self.not_before = time.monotonic() + max(pause, error.retry_after)
        patient = self.setbacks < DOWNLOAD_TRIES.read() and self.timeouts < _TIMEOUTS_ALLOWED
        return error.transient and patient

    def __str__(self) -> str:
        tries = f" ({self.tries} tries)" if self.tries > 1 else ""
        return f"{shown_url(self.url)}: {self.problem}{tries}"


def download(source: Source, spool: Spool, activity: Activity, cancel: threading.Event) -> str | None:
    """Fill `spool` with the file, and say which mirror gave it, unless it was whole already.

    Every mirror has its turn before any is tried again.
    """
    if spool.size and spool.checksum == source.checksum:
        return None
    mirrors = [_Mirror(url) for url in source.mirrors]
    hopeful = list(mirrors)
    while hopeful:
        mirror = min(hopeful, key=lambda mirror: mirror.not_before)
        if cancel.wait(max(0, mirror.not_before - time.monotonic())):
            raise Cancelled
        try:
            _fetch(source, mirror.url, spool, activity, cancel)
            return mirror.url
        except TransferError as error:
            if not mirror.worth_retrying(error, spool.size):
                hopeful.remove(mirror)
            if hopeful:
                activity.note(f"{shown_url(mirror.url)}: {str(error).splitlines()[0]}; going on")
    if len(mirrors) == 1:
        raise SetupError(str(mirrors[0]))
    raise SetupError("\n  ".join([f"all {len(mirrors)} mirrors failed", *map(str, mirrors)]))


def _fetch(source: Source, url: str, spool: Spool, activity: Activity, cancel: threading.Event) -> None:
    if source.checksum is None:
        spool.restart()  # Nothing would show that two parts came from different files.
    start = _receive(_read(source, url, spool.size), spool, activity, cancel)
    if spool.checksum == source.checksum:
        return None
    if start.gzip_encoded and _is_wrapped(source, spool):
        _unwrap(spool, cancel)
    problem = _mismatch(source.checksum, spool) if source.checksum else _unfit_to_pin(source, spool)
    if problem is None:
        return None
    may_be_cut_short = start.ends_unmarked and not _stand_in(spool)
    spool.restart()
    if start.offset:
        # The fault may lie in the part that was there before.
        return _fetch(source, url, spool, activity, cancel)
    raise TransferError(problem, transient=may_be_cut_short)


def _read(source: Source, url: str, offset: int) -> Transfer:
    if not is_remote(url):
        return read_local(local_path(url, source.root))
    if not is_web(url):
        from pytest_model_matrix.store.clouds import read_cloud

        return read_cloud(url, offset)
    from pytest_model_matrix.store.web import read_remote

    return read_remote(url, offset, source.headers, source.origin)


def _receive(transfer: Transfer, spool: Spool, activity: Activity, cancel: threading.Event) -> Opening:
    start = Opening(0, None)
    with contextlib.closing(ahead(transfer, cancel)) as pieces:
        for piece in pieces:
            if isinstance(piece, Opening):
                start = piece
                if not start.offset:
                    spool.restart()
            else:
                spool.append(piece)
            activity.update(spool.size, start.total)
    return start


def _is_wrapped(source: Source, spool: Spool) -> bool:
    """Whether `Content-Encoding: gzip` means a layer on top of the file, or only that it is a .gz."""
    inner = b""
    with contextlib.suppress(SetupError), contextlib.closing(gunzip(spool.path)) as chunks:
        inner = next(chunks, b"")
    return archive_format(inner) == "gzip" or (bool(inner) and not source.file_name.lower().endswith("gz"))


def _unwrap(spool: Spool, cancel: threading.Event) -> None:
    wrapped = spool.path.with_suffix(".encoded")
    try:
        spool.move_contents_to(wrapped)
        for chunk in ahead(gunzip(wrapped), cancel):
            spool.append(chunk)
    except Cancelled:
        raise
    except SetupError as error:
        spool.restart()
        raise TransferError(f"its Content-Encoding cannot be undone: {error}") from None
    finally:
        remove(wrapped)


def _mismatch(expected: str, spool: Spool) -> str | None:
    if spool.checksum == expected:
        return None
    cause = _stand_in(spool) or ("the file has changed or was damaged, or the checksum is another file's")
    mismatch = describe_mismatch(expected, spool.checksum)
    return f"{mismatch} ({format_size(spool.size)})\n    {cause}; it was not kept"


def _unfit_to_pin(source: Source, spool: Spool) -> str | None:
    problem = None if source.file_name.lower().endswith((".html", ".htm")) else _stand_in(spool)
    if problem is None and source.unpack and not archive_format(head_of(spool.path)):
        problem = "it is not a tar or zip archive"
    if problem is None or not spool.size:
        return problem
    algorithm, digits = spool.checksum.split(":")
    return f"{problem}\n    if it is the right file after all, write {algorithm}: {digits}"


def _stand_in(spool: Spool) -> str | None:
    return describe_wrong_file(spool.path, archives=False)
