"""What a kind is given beside its keys, and how it reports more than a pass or a failure."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from pytest_model_matrix.options import Options
from pytest_model_matrix.results import Inputs, Outcome, Result, Verdict

if TYPE_CHECKING:
    from pytest_model_matrix.store.cache import Cache


class JournalLine(msgspec.Struct, omit_defaults=True):
    """A child records its progress in a file, so that it outlasts a hang or a crash."""

    stage: str = ""
    verdict: Verdict | None = None


@dataclass(kw_only=True)
class Context:
    name: str  # the test's own, such as quant2[resnet50]
    root: Path  # the matrix file's folder
    out: Path  # a new folder for this test's files
    threads: int = 1
    options: Options = field(default_factory=Options)  # the flags of the run
    cache: "Cache"
    metrics: dict[str, Any] = field(default_factory=dict)  # goes into the JSON report, whatever the verdict
    inputs: Inputs = field(default_factory=Inputs)  # reports name a change in these as a cause
    notes: list[str] = field(default_factory=list)
    failure: str | None = None  # set by `record_failure`
    journal_file: Path | None = None  # None when a kind is called directly, with no runner to tell

    # For the built-in kinds.
    loan_file: str = ""  # its size is the number of idle slots that the test may use
    decoded: str = ""  # a folder that lasts for the run, if other tests read the same dataset
    conditions: str = ""  # a digest of what the runner sets beside the keys, such as the timeout
    deadline: float = math.inf  # the time.time() at which the test's timeout ends it
    derived: dict[str, dict[str, Any]] = field(default_factory=dict)  # the keys of `quantize`, by model file
    reuse_key: str = ""
    reused: bool = False

    def note(self, text: str) -> None:
        """Add a remark to the report. It leaves the verdict as it is."""
        self.notes.append(encodable(text))

    def stage(self, text: str) -> None:
        """Say what the test is doing now, such as "running int8". A timeout or a crash names it."""
        self._write(JournalLine(stage=encodable(text)))

    def record_failure(self, message: str) -> None:
        """Fail the test now, with the present metrics, and go on.

        Nothing that follows changes the outcome, be it a hang, a crash or a normal return.
        A `Failure` raised later replaces the message.
        """
        self.failure = message
        self.record(Outcome.FAILED, message)

    def spare_cores(self) -> int:
        try:
            return os.stat(self.loan_file).st_size
        except OSError:
            return 0

    def reuse(self, earlier: Result) -> None:
        self.metrics, self.inputs, self.notes = earlier.metrics, earlier.inputs or Inputs(), earlier.notes
        self.reused = True
        day = time.strftime("%Y-%m-%d", time.gmtime(earlier.started))
        self.note(f"reused: passed with the same inputs on {day}, and not run again")

    def record(self, outcome: Outcome, reason: str = "", raised: Sequence[str] = ()) -> None:
        """Write a verdict down. This is the child's business: a kind returns or raises."""
        verdict = Verdict(outcome, encodable(reason), self.metrics, self.notes, [*raised], self.inputs)
        verdict.reused, verdict.reuse_key = self.reused, self.reuse_key
        self._write(JournalLine(verdict=verdict))

    def _write(self, entry: JournalLine) -> None:
        if self.journal_file is not None:
            with self.journal_file.open("ab") as file:
                file.write(msgspec.json.encode(entry, enc_hook=_plain) + b"\n")


def read_journal(journal: Path) -> JournalLine:
    """The last stage and the last verdict. A line that the child's death cut short does not count."""
    latest = JournalLine()
    try:
        with journal.open("rb") as file:
            for line in file:
                entry = msgspec.json.decode(line, type=JournalLine)
                latest = JournalLine(entry.stage or latest.stage, entry.verdict or latest.verdict)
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
