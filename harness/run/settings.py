"""How a run was asked for."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DEFAULT_TIMEOUT = 1500.0
RepeatMode = Literal["until-fail", "until-pass", "after-timeout"]


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    project: Path  # holds .harness/
    run_name: str
    cache: Path
    jobs: int
    timeout: float = DEFAULT_TIMEOUT  # for tests that give none
    offline: bool = False
    fresh: bool = False
    record: bool = False
    repeat: tuple[RepeatMode, int] | None = None
    worker: str | None = None  # under xdist
    shared_locks: Path | None = None  # under xdist: the folder of this machine's locks
