"""The store's limits, and the environment variables that change them."""

import math
import os
from typing import NamedTuple

from harness.errors import SetupError


class Setting(NamedTuple):
    variable: str
    default: float

    def is_set(self) -> bool:
        return bool(os.environ.get(self.variable))

    def read(self) -> float:
        text = os.environ.get(self.variable) or self.default
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 < value < math.inf:
            raise SetupError(f"{self.variable} must be a number above zero, not {text!r}")
        return value


CONNECT_TIMEOUT = Setting("HARNESS_CONNECT_TIMEOUT", 10)
STALL_TIMEOUT = Setting("HARNESS_STALL_TIMEOUT", 20)
DOWNLOAD_TRIES = Setting("HARNESS_DOWNLOAD_TRIES", 5)
MAX_UNPACKED_BYTES = Setting("HARNESS_MAX_UNPACKED_BYTES", 500e9)
MAX_UNPACKED_MEMBERS = Setting("HARNESS_MAX_UNPACKED_MEMBERS", 1_000_000)
