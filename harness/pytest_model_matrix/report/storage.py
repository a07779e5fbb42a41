"""Reports on disk."""

import codecs
import json
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.report.provenance import started_at
from pytest_model_matrix.results import REPORT_VERSION, Report
from pytest_model_matrix.store.files import replace_contents

Format = Literal["JSON", "HTML", "history", "JUnit", "Markdown"]
UNFINISHED = "this is the report of an earlier run: the run that was to replace it did not finish"
_HEAD_BYTES = 4096
_BEGINNINGS: dict[Format, bytes] = {
    "HTML": rb"(?is)<!doctype html>.*Content-Security-Policy.*<title>[^<]*(passed|failed)",
    "history": rb"(?is)<!doctype html>.*Content-Security-Policy.*<title>History of ",
    "JUnit": rb"(<\?xml[^>]*>)?\s*<testsuites?[\s>/]",
    "Markdown": r"## (❌ Failed|✅ Passed): ".encode(),
}


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that nobody reads half a report."""
    with _writing(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.write(content)
            return
        _holds_report(path, _format_by_head(content[:_HEAD_BYTES]) or "JSON")
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_contents(target, content)


def retire(files: Mapping[Format, Path | None], still_needed: Collection[Path] = ()) -> None:
    """Before the work starts, see that no earlier report can pass for its result if it dies.

    A JSON report only turns red, since it may be the baseline or the durations file too.
    """
    given = {format: path for format, path in files.items() if path and not _is_stream(path)}
    if len({path.resolve() for path in given.values()}) < len(given):
        raise HarnessError("two reports are to be written to one file; give each its own")
    earlier = []
    for format, path in given.items():
        with _writing(path):
            if _holds_report(path, format) and path.resolve() not in map(Path.resolve, still_needed):
                earlier.append((format, path))
    for format, path in earlier:
        with _writing(path):
            if format != "JSON":
                path.resolve().unlink(missing_ok=True)
            elif UNFINISHED not in _problems_in(_read(path), path):
                report = read_json(path)
                report.problems.append(UNFINISHED)
                write_json(report, path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HarnessError(f"{path}: cannot write the report: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    """/dev/stdout must not be replaced, even when it leads to a file."""
    is_descriptor = path.parent.as_posix() in ("/dev", "/dev/fd", "/proc/self/fd")
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _holds_report(path: Path, format: Format) -> bool:
    """False if there is nothing to lose. Anything but a report of this format is refused."""
    if not os.path.exists(path):
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    if not head:
        return False
    if format == "JSON" and head.startswith(b"{"):
        with suppress(HarnessError):
            _problems_in(_read(path), path)
            return True
    elif _format_by_head(head) == format:
        return True
    raise HarnessError(
        f"{path}: the {format} report would overwrite this file, which is not one; name another, or remove it"
    )


def _format_by_head(head: bytes) -> Format | None:
    return next((format for format, pattern in _BEGINNINGS.items() if re.match(pattern, head.lstrip())), None)


def write_json(report: Report, path: Path) -> None:
    try:
        encoded = msgspec.json.encode(report)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 brings surrogates with it, and must not cost the run its report.
        text = json.dumps(msgspec.to_builtins(report), ensure_ascii=False)
        encoded = msgspec.json.encode(json.loads(text.encode(errors="replace")))
    write_file(path, msgspec.json.format(encoded) + b"\n")


@lru_cache(maxsize=1)  # a run looks at the last one's report several times
def _problems_in(content: bytes, path: Path) -> tuple[str, ...]:
    """Raises HarnessError unless it is a report."""
    return tuple(_decoded(content, path).problems)


def read_json(path: Path) -> Report:
    return _decoded(_read(path), path)


def _decoded(content: bytes, path: Path) -> Report:
    with suppress(msgspec.MsgspecError, ValueError, RecursionError):
        report = msgspec.json.decode(content, type=Report)
        if report.version <= REPORT_VERSION:
            return report
    # The slower way takes other encodings too, and says where a mistake is.
    return _as_report(_parse(content, path), path)


class _Start(msgspec.Struct):
    started: float


class _Dated(msgspec.Struct):
    """Reading only this much of a report is several times quicker."""

    provenance: _Start


def oldest_first(paths: Iterable[Path]) -> list[Path]:
    """Each file once. A report that holds no time stays behind the one that was named before it."""
    times: dict[Path, float] = {}
    started = -math.inf
    for path in {path.resolve(): path for path in paths}.values():
        try:
            started = msgspec.json.decode(_read(path), type=_Dated).provenance.started
        except (msgspec.MsgspecError, ValueError, RecursionError):
            started = started_at(read_json(path)) or started
        times[path] = started
    return sorted(times, key=times.__getitem__)


def read_durations(path: Path) -> dict[str, float]:
    """Seconds by node id and by name, from a report or from a mapping of either to seconds."""
    data = _parse(_read(path), path)
    if not isinstance(data, dict):
        raise HarnessError(f"{path}: expected a JSON report, or a mapping of test names to seconds")
    if isinstance(data.get("tests"), list):
        timed = [test for test in _as_report(data, path).tests if test.is_timed]
        timed.sort(key=lambda test: test.seconds)  # of two tests with one name, the longer counts
        data = {test.name: test.seconds for test in timed}
        data |= {test.nodeid: test.seconds for test in timed if test.nodeid}
    for name, seconds in data.items():
        if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
            raise HarnessError(f"{path}: {name!r}: expected seconds, 0 or more, not {json.dumps(seconds)}")
    return {name: float(seconds) for name, seconds in data.items()}


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise HarnessError(f"{path}: cannot be read: {error.strerror}") from None


def _parse(content: bytes, path: Path) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise HarnessError(f"{path}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise HarnessError(f"{path}: not JSON: {error}") from None


def _as_report(data: Any, path: Path) -> Report:
    version = data.get("version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > REPORT_VERSION:
        raise HarnessError(
            f"{path}: a report of version {version}, and this harness reads version {REPORT_VERSION}; "
            "upgrade pytest-model-matrix"
        )
    try:
        return msgspec.convert(data, Report)
    except msgspec.ValidationError as error:
        raise HarnessError(f"{path}: not a report written by --matrix-json: {error}") from None
