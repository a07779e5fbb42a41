"""What became of each test. Every report is made from these types, and the JSON report is them."""

from enum import StrEnum
from typing import Any

from msgspec import Struct, field

from pytest_model_matrix.display import mask, redact

REPORT_VERSION = 1
ORDINARY = "pytest"  # the kind of an ordinary test in the same run


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    ERROR = "error"
    BLOCKED = "blocked"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    FLAKY = "flaky"
    INTERRUPTED = "interrupted"

    @property
    def succeeded(self) -> bool:
        """The test ran and did its job, so others may build on it."""
        return self in (Outcome.PASSED, Outcome.FLAKY)

    @property
    def is_timed(self) -> bool:
        """Its seconds say how long the test takes."""
        return self not in (Outcome.SKIPPED, Outcome.BLOCKED, Outcome.ERROR, Outcome.INTERRUPTED)

    @property
    def is_red(self) -> bool:
        return not self.succeeded and self not in (Outcome.SKIPPED, Outcome.XFAILED)


class Inputs(Struct, omit_defaults=True):
    """What a test measured, and with what. Reports name a difference here as a cause."""

    models: dict[str, str] = {}  # a digest of the contents, by the key that names the file
    data: dict[str, str] = {}
    runtime: dict[str, str] = {}  # onnxruntime's version, the provider, and the like


class Verdict(Struct):
    """The judgement of one attempt. The first line of `reason` is its headline."""

    outcome: Outcome
    reason: str = ""
    metrics: dict[str, Any] = {}
    notes: list[str] = []
    raised: list[str] = []  # the names of the class of a kind's unexpected exception, and of its bases
    inputs: Inputs | None = None
    reused: bool = False
    reuse_key: str = ""  # of a pass that a later run may reuse


class Result(Struct, kw_only=True):
    name: str
    outcome: Outcome
    reason: str = ""
    seconds: float = 0.0
    timeout: float | None = None
    metrics: dict[str, Any] = {}
    inputs: Inputs | None = None
    notes: list[str] = []  # remarks that leave the verdict as it is
    nodeid: str = ""  # unique in a run, where names may repeat between matrix files
    kind: str = ""
    labels: list[str] = []
    attempts: int = 0
    reused: bool = False  # it did not run: this is an earlier pass, with the same inputs
    started: float | None = None  # seconds since the epoch
    lane: str = field(default="", name="slot")  # its row of the timeline: a number, or an xdist worker
    peak_memory: int | None = None  # bytes
    output: str = ""  # the head and tail of the log
    log: str = ""  # the whole log's path
    # Of a test that did not pass: the numbers that max_drift still holds it to.
    drifts_from: dict[str, float] = {}
    rerun_flags: list[str] = []  # of a test that is or may turn red: what pytest needs beside its node id

    @property
    def was_called(self) -> bool:
        """In pytest's terms: it got past its set-up."""
        return bool(self.attempts) and self.outcome not in (Outcome.ERROR, Outcome.BLOCKED)

    @property
    def is_timed(self) -> bool:
        """Its seconds say how long the test takes."""
        return self.outcome.is_timed and not self.reused

    def mask_secrets(self) -> None:
        self.reason, self.output = redact(self.reason), mask(self.output)
        self.notes, self.metrics = _masked(self.notes), _masked(self.metrics)
        self.rerun_flags = [redact(flag) for flag in self.rerun_flags]
        if self.inputs:
            self.inputs.runtime = _masked(self.inputs.runtime)


def _masked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    return mask(value) if isinstance(value, str) else value


class Shard(Struct, frozen=True):
    index: int  # from 1
    count: int
    fingerprint: str  # of the whole selection and how it was split
    selected: int  # the number of tests in all shards together
    inputs: dict[str, str] = {}  # a digest of each thing that all shards must have alike
    clean_ups: list[str] = []  # its tests that only follow others, and so check nothing themselves
    repeated: list[str] = []  # its set-ups and clean-ups that other shards run as well


class Provenance(Struct, kw_only=True):
    started: float  # seconds since the epoch
    commit: str = ""
    options: dict[str, str] = {}  # the matrices' options and the facts set by -D, without secrets
    onnxruntime: str = ""  # the version that is installed
    int8_features: list[str] | None = None  # of the CPU; None where they are unknown


class Report(Struct, kw_only=True):
    version: int = REPORT_VERSION
    machine: dict[str, Any] = {}
    provenance: Provenance | None = None  # early reports have none
    tests: list[Result]
    shard: Shard | None = None
    withheld: list[str] = []  # opt-in tests that nobody asked for
    problems: list[str] = []  # what fails the run, beyond its tests
