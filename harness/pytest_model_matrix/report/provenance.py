"""What a run and its tests were measured with, and how that differs between two reports."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from pytest_model_matrix.display import redact_option
from pytest_model_matrix.results import Inputs, Provenance, Report

INT8_FEATURES = "the CPU's int8 features"
_COMMIT_DIGITS = 8
_UNSET = "unset"


def shareable(options: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Options without their secrets. Matrices that differ in one give all of its values."""
    values: dict[str, dict[str, None]] = {}
    for name, value in options:
        values.setdefault(name, {})[redact_option(name, value)] = None
    return {name: ", ".join(values[name]) for name in sorted(values)}


def started_at(report: Report) -> float | None:
    if report.provenance:
        return report.provenance.started
    return min((test.started for test in report.tests if test.started is not None), default=None)


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M UTC")


def short_commit(report: Report) -> str:
    return report.provenance.commit[:_COMMIT_DIGITS] if report.provenance else ""


def identity(report: Report) -> str:
    """Such as "2027-01-02 03:00 UTC, commit 1a2b3c4d"; empty if the report holds neither."""
    started, commit = started_at(report), short_commit(report)
    parts = ["" if started is None else moment(started), commit and f"commit {commit}"]
    return ", ".join(filter(None, parts))


def circumstances(report: Report) -> dict[str, str]:
    """What all tests of the run share, by the name under which a change is told. Old reports know less."""
    known = {"the CPU": report.machine.get("cpu"), "Python": report.machine.get("python")}
    if run := report.provenance:
        features = None if run.int8_features is None else listed_features(run)
        known = {"onnxruntime": run.onnxruntime, INT8_FEATURES: features, **known}
    # A list is of shards that differed, and says nothing about any one test.
    return {name: value for name, value in known.items() if value and isinstance(value, str)}


def listed_features(run: Provenance) -> str:
    return " ".join(run.int8_features or ["none"])


class Upheaval:
    """What is different in a later report: the likely causes of a number that moved."""

    def __init__(self, before: Report, now: Report) -> None:
        self._before, self._now = circumstances(before), circumstances(now)
        self._options = list(_option_changes(before.provenance, now.provenance))
        commits = short_commit(before), short_commit(now)
        self._commit = list(_changes({"commit": commits[0]}, {"commit": commits[1]})) if all(commits) else []
        self.is_same_commit = all(commits) and not self._commit

    def of_run(self) -> list[str]:
        return [*_changes(self._before, self._now), *self._options, *self._commit]

    def of_test(self, before: Inputs | None, now: Inputs | None) -> list[str]:
        """Its own inputs first. The commit differs on most nights, so it is named only for want of better."""
        old, new = before or Inputs(), now or Inputs()
        causes = input_changes(
            replace(old, runtime=self._before | old.runtime), replace(new, runtime=self._now | new.runtime)
        )
        return causes + self._options or self._commit


def input_changes(before: Inputs | None, now: Inputs | None) -> list[str]:
    if before is None or now is None:
        return []
    models = [key for key, digest in now.models.items() if before.models.get(key, digest) != digest]
    data = [key for key, digest in now.data.items() if before.data.get(key, digest) != digest]
    causes = [f"another model{' file' * (models != ['graph'])} ({', '.join(models)})"] if models else []
    causes += [f"other data ({', '.join(data)})"] if data else []
    return [*causes, *_changes(before.runtime, now.runtime)]


def _changes(before: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    return (f"{name} {before[name]} to {it}" for name, it in now.items() if before.get(name, it) != it)


def _option_changes(before: Provenance | None, now: Provenance | None) -> Iterator[str]:
    if before and now:
        for name in sorted(before.options.keys() | now.options.keys()):
            old, new = (it.options.get(name, _UNSET) or "empty" for it in (before, now))
            if old != new:
                yield f"option {name} {old} to {new}"
