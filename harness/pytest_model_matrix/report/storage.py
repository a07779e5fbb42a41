"""Reports on disk."""

import json
import math
from pathlib import Path
from typing import Any

import msgspec

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.results import REPORT_VERSION, Report
from pytest_model_matrix.store.files import replace_contents


def write_file(path: Path, content: bytes) -> None:
    """Replace `path` in one step, so that nobody reads half a report."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        replace_contents(target, content)
    except OSError as error:
        raise HarnessError(f"{path}: cannot write the report: {error.strerror}") from None


def write_json(report: Report, path: Path) -> None:
    try:
        encoded = msgspec.json.encode(report)
    except UnicodeEncodeError:
        # A file name that is not UTF-8 brings surrogates with it, and must not cost the run its report.
        text = json.dumps(msgspec.to_builtins(report), ensure_ascii=False)
        encoded = msgspec.json.encode(json.loads(text.encode(errors="replace")))
    write_file(path, msgspec.json.format(encoded) + b"\n")


def read_json(path: Path) -> Report:
    return _as_report(_load(path), path)


def read_durations(path: Path) -> dict[str, float]:
    """Seconds by node id and by name, from a report or from a mapping of either to seconds."""
    data = _load(path)
    if not isinstance(data, dict):
        raise HarnessError(f"{path}: expected a JSON report, or a mapping of test names to seconds")
    if isinstance(data.get("tests"), list):
        timed = [test for test in _as_report(data, path).tests if test.outcome.is_timed]
        timed.sort(key=lambda test: test.seconds)  # of two tests with one name, the longer counts
        data = {test.name: test.seconds for test in timed}
        data |= {test.nodeid: test.seconds for test in timed if test.nodeid}
    for name, seconds in data.items():
        if type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
            raise HarnessError(f"{path}: {name!r}: expected seconds, 0 or more, not {json.dumps(seconds)}")
    return {name: float(seconds) for name, seconds in data.items()}


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise HarnessError(f"{path}: cannot be read: {error.strerror}") from None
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
