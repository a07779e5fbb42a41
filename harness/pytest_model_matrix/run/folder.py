"""`.harness/`: a folder for each of the last few runs, their logs, and how long tests took."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
import stat
import threading
import time
from pathlib import Path

from pytest_model_matrix.display import mask, mask_file, printable
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.store.files import describe_os_error, remove, replace_contents, walk

RUNS_KEPT = 5
# A run keeps its mark fresh. A lock would tell sooner of a killed run, but filelock is slow to import.
_REFRESH_SECONDS = 600
_ABANDONED_SECONDS = 24 * 3600  # until then it may only be suspended
_RUN_NAME = re.compile(r"\d{8}-\d{6}-[0-9a-f]{8}")
_UNSAFE = re.compile(r"[^A-Za-z0-9_]+")
HEAD_BYTES, HEAD_LINES = 4_000, 30
TAIL_BYTES, TAIL_LINES = 12_000, 100
SEARCHED_BYTES, MOST_CLUES, CLUE_LINES = 16 * 2**20, 10, 6
_CLUES = (
    rb"Failure|FAILED|Sanitizer|Traceback|Assertion|runtime error:",
    rb"(?i)error|fail|fatal|assert|abort",
)
_CLUE_TEXT = re.compile(rb"(?:.{0,500}\n){0,%d}.{0,500}\n?" % (CLUE_LINES - 1))


def new_run_name() -> str:
    microseconds = time.time_ns() // 1000
    second = time.strftime("%Y%m%d-%H%M%S", time.gmtime(microseconds // 1_000_000))
    return f"{second}-{microseconds % 1_000_000:05x}{os.urandom(2).hex()[:3]}"


def _home_of(project: Path) -> Path:
    """`.harness/`, or for a read-only checkout a folder of the user's own."""
    home = project / ".harness"
    if os.access(home if os.path.exists(home) else project, os.W_OK):
        return home
    from platformdirs import user_state_path

    name = hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
    return user_state_path("pytest-model-matrix", appauthor=False) / name


class RunFolder:
    """xdist workers on one machine share it. While any of them lives, it is not cleared away."""

    def __init__(self, project: Path, name: str, *, has_tests: bool = True) -> None:
        """One without tests only fetches, and is kept apart so that it pushes no run's logs out."""
        self._logs: dict[str, str] = {}  # by id
        self._home = _home_of(project)
        self.path = self._home / ("runs" if has_tests else "fetches") / name
        self._mark = self.path / ".in-use" / os.urandom(8).hex()
        try:
            (self.path / "logs").mkdir(parents=True, exist_ok=True)
            self._mark.parent.mkdir(exist_ok=True)
            self._mark.touch()
            (self._home / ".gitignore").write_text("*\n")
        except OSError as error:
            problem = f"cannot make {self.path}: {describe_os_error(error)}"
            if self._home.parent != project:
                problem += f". As {project} is read-only, set XDG_STATE_HOME to a folder for the logs"
            raise HarnessError(problem) from None
        self._closing = threading.Event()
        self._tidying = threading.Thread(target=self._tidy, name="harness-tidy", daemon=True)
        self._tidying.start()

    def out(self, id: str) -> str:
        return f"{self.path}{os.sep}{_file_name(id)}"

    def log(self, id: str) -> str:
        if id not in self._logs:
            self._logs[id] = f"{self.path}{os.sep}logs{os.sep}{_file_name(id)}.log"
        return self._logs[id]

    def loan(self, id: str) -> str:
        return f"{self.path}{os.sep}logs{os.sep}{_file_name(id)}.loan"

    @property
    def decoded(self) -> Path:
        """Samples that one test has decoded for the others."""
        return self.path / "decoded"

    def set_aside(self, id: str, attempt: int) -> None:
        """Keep what an attempt left, out of the next one's sight."""
        _mask_log(self.log(id))
        for path in (self.out(id), self.log(id)):
            with contextlib.suppress(FileNotFoundError):
                os.replace(path, f"{path}.attempt-{attempt}")

    def close(self) -> None:
        for log in self._logs.values():  # builds and servers write to theirs with no excerpt to follow
            _mask_log(log)
            _mask_log(f"{log}.journal")
        shutil.rmtree(self.decoded, ignore_errors=True)
        self._make_removable()
        self._closing.set()
        self._tidying.join()
        with contextlib.suppress(OSError):
            self._mark.unlink()

    def make_latest(self) -> None:
        link = self.path / f".latest-{os.getpid()}"
        with contextlib.suppress(OSError):  # Windows may not allow links; the names sort by time as well
            link.symlink_to(self.path.relative_to(self._home), target_is_directory=True)
            link.replace(self._home / "latest")

    def _make_removable(self) -> None:
        """A fresh cache, or a test's copy of an asset, has read-only folders that would stop `git clean`."""
        with contextlib.suppress(OSError):
            for _, item in walk(self.path):
                if item.is_dir(follow_symlinks=False):
                    with contextlib.suppress(OSError):  # a container may have left another user's
                        os.chmod(item.path, item.stat().st_mode | stat.S_IRWXU)

    def _tidy(self) -> None:
        """Remove the old runs that are not in use, and refresh this one's mark until it closes."""
        with contextlib.suppress(OSError):  # another run may be at the same job
            runs = sorted(run for run in self.path.parent.iterdir() if _RUN_NAME.fullmatch(run.name))
            for run in runs[:-RUNS_KEPT]:
                if run.name < self.path.name and not _is_in_use(run):
                    remove(run)
        while not self._closing.wait(_REFRESH_SECONDS):
            with contextlib.suppress(OSError):
                self._mark.touch()


def _mask_log(path: str) -> None:
    with contextlib.suppress(OSError):
        mask_file(path)


def _is_in_use(run: Path) -> bool:
    return any(time.time() - mark.stat().st_mtime < _ABANDONED_SECONDS for mark in run.glob(".in-use/*"))


def _file_name(id: str) -> str:
    """Readable, safe on any file system, and different for each test."""
    readable = _UNSAFE.sub("-", id.partition("::")[2]).strip("-")[:80] or "test"
    encoded = id.encode(errors="surrogateescape")
    return f"{readable}-{hashlib.sha256(encoded).hexdigest()[:16]}"


def read_history(project: Path) -> dict[str, float]:
    """Seconds by node id. It only orders a run, so a damaged file is as good as none."""
    try:
        history = json.loads((_home_of(project) / "history.json").read_bytes())
        return {id: float(seconds) for id, seconds in history.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return {}


def add_to_history(project: Path, seconds: dict[str, float]) -> None:
    with contextlib.suppress(OSError):
        history = json.dumps(read_history(project) | seconds)
        replace_contents(_home_of(project) / "history.json", history.encode())


def excerpt(path: str | os.PathLike[str], contents: bytes | None = None, *, with_clues: bool = False) -> str:
    """The log's head and tail, as printable text. Empty for an empty or missing log.

    `contents` are those of a short log, if they are at hand. `with_clues` also keeps the first lines between
    head and tail that speak of a failure.
    """
    if contents is not None and len(contents.splitlines()) <= TAIL_LINES:
        typed = os.fsdecode(contents)
        if mask(typed, same_length=True) == typed:
            return printable(contents.decode(errors="backslashreplace"))
    try:
        size = os.stat(path).st_size
        if size == 0:
            return ""
        _mask_log(os.fspath(path))  # first, as a cut may part a secret
        with open(path, "rb") as file:
            head = b"".join(file.read(HEAD_BYTES).splitlines(keepends=True)[:HEAD_LINES])
            file.seek(max(len(head), size - TAIL_BYTES))
            tail = b"".join(file.read(TAIL_BYTES).splitlines(keepends=True)[-TAIL_LINES:])
            start, end = len(head), size - len(tail)
            file.seek(start)
            middle = file.read(min(max(end - start, 0), SEARCHED_BYTES) if with_clues else 0)
    except OSError:
        return ""
    text, position = head, start
    for at, piece in [*((start + it.start(), it[0]) for it in _clues(middle)), (end, tail)]:
        if at > position:
            text = text.removesuffix(b"\n") + f"\n[... {at - position:,} bytes left out ...]\n".encode()
        text, position = text + piece, at + len(piece)
    return printable(text.decode(errors="backslashreplace"))


def _clues(text: bytes) -> list[re.Match[bytes]]:
    """Each is a line with the few that follow it. The surest signs have the first claim to the room."""
    found: list[re.Match[bytes]] = []
    for pattern in _CLUES:
        for sign in itertools.islice(re.finditer(pattern, text), MOST_CLUES * CLUE_LINES):
            clue = _CLUE_TEXT.match(text, max(text.rfind(b"\n", 0, sign.start()) + 1, sign.start() - 300))
            assert clue
            if len(found) < MOST_CLUES and all(
                it.end() <= clue.start() or clue.end() <= it.start() for it in found
            ):
                found.append(clue)
    return sorted(found, key=re.Match.start)
