"""One model to quantize, and what the steps share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from harness.matrix.keys.models import Quantize
from harness.store.cache import Cache


@dataclass(frozen=True)
class Job:
    keys: Quantize
    cache: Cache
    threads: int
    stage: Callable[[str], None]
    sources: list[str]  # digests of the model, the calibration data and the libraries
    notes: list[str] = field(default_factory=list)

    @property
    def model_name(self) -> str:
        return Path(self.keys.model).name
