"""The file in which a child records its progress, so that it outlasts a hang or a crash."""

import os
from pathlib import Path
from typing import Any

import msgspec

from harness.results import Verdict


class Entry(msgspec.Struct, omit_defaults=True):
    stage: str = ""
    verdict: Verdict | None = None


def append(journal: Path, entry: Entry) -> None:
    line = msgspec.json.encode(entry, enc_hook=_plain) + b"\n"
    with journal.open("ab") as file:
        file.write(line)


def read(journal: Path) -> Entry:
    """The last stage and the last verdict. A line that the child's death cut short does not count."""
    latest = Entry()
    try:
        with journal.open("rb") as file:
            for line in file:
                entry = msgspec.json.decode(line, type=Entry)
                latest = Entry(entry.stage or latest.stage, entry.verdict or latest.verdict)
    except (FileNotFoundError, msgspec.DecodeError):
        pass
    return latest


def encodable(text: str) -> str:
    """File names that are not UTF-8 reach messages as lone surrogates, which JSON cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's scalars and arrays
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else repr(value)
