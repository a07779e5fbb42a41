"""What a slot is asked to run, and how that ended."""

from msgspec import Struct

from harness.kinds.protocol import Call


class Job(Struct, kw_only=True):
    work: list[str] | Call  # an argv, or a kind's function
    env: dict[str, str | None] = {}  # on top of machine.child_environment(); None removes
    cwd: str
    log: str  # stdout and stderr together
    timeout: float  # 0 is none
    keep_leftovers: bool = False  # others need this test, so its servers stay until the slot closes


class Exit(Struct, kw_only=True):
    seconds: float
    code: int | None = None  # negative for a signal; None if it never started or its end was not seen
    start_error: str = ""
    log_error: str = ""  # why the log is incomplete
    lost: bool = False  # the process that watched it was killed, so its end is unknown
    timed_out: bool = False
    interrupted: bool = False
    stack: str = ""  # on a timeout or a crash, for Python
    peak_memory: int | None = None
    leftovers: list[str] = []  # the processes that outlived it, killed unless kept
