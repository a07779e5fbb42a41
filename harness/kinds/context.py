"""What a kind is given beside its keys, and how it reports more than a pass or a failure."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.kinds import journal
from harness.results import Outcome, Verdict

if TYPE_CHECKING:
    from harness.store.cache import Cache


@dataclass(kw_only=True)
class Context:
    name: str  # the test's own, such as quant2[resnet50]
    root: Path  # the matrix file's folder
    out: Path  # a new folder for this test's files
    threads: int = 1
    cache: "Cache"
    metrics: dict[str, Any] = field(default_factory=dict)  # goes into the JSON report, whatever the verdict
    notes: list[str] = field(default_factory=list)
    failure: str | None = None  # set by `record_failure`
    journal_file: Path | None = None  # None when a kind is called directly, with no runner to tell

    def note(self, text: str) -> None:
        """Add a remark to the report. It leaves the verdict as it is."""
        self.notes.append(journal.encodable(text))

    def stage(self, text: str) -> None:
        """Say what the test is doing now, such as "running int8". A timeout or a crash names it."""
        self._write(journal.Entry(stage=journal.encodable(text)))

    def record_failure(self, message: str) -> None:
        """Fail the test now, with the present metrics, and go on.

        Nothing that follows changes the outcome, be it a hang, a crash or a normal return.
        A `Failure` raised later replaces the message.
        """
        self.failure = message
        self.record(Outcome.FAILED, message)

    def record(self, outcome: Outcome, reason: str = "") -> None:
        """Write a verdict down. This is the child's business: a kind returns or raises."""
        verdict = Verdict(outcome, journal.encodable(reason), self.metrics, self.notes)
        self._write(journal.Entry(verdict=verdict))

    def _write(self, entry: journal.Entry) -> None:
        if self.journal_file is not None:
            journal.append(self.journal_file, entry)
