"""Numbers, booleans, durations and lists as people type them. Other text reads as None."""

import math
import re
from decimal import Decimal

_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,30}")
_NUMBER = re.compile(
    r"[-+]?((?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|\.?inf|\.?nan)", re.IGNORECASE
)
_DURATION = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?(ms|s|min|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600}
_BOOLEANS = {
    **dict.fromkeys(["true", "yes", "on", "1"], True),
    **dict.fromkeys(["false", "no", "off", "0"], False),
}


def integer(text: str) -> int | None:
    return int(text.replace("_", "")) if _INTEGER.fullmatch(text) else None


def number(text: str) -> float | None:
    if not _NUMBER.fullmatch(text):
        return None
    return float(text.lower().replace("_", "").replace(".inf", "inf").replace(".nan", "nan"))


def share(text: str) -> float | None:
    """A number, or a percentage."""
    value = number(text.removesuffix("%").rstrip())
    # In decimal, so that 0.7% is exactly what 0.007 is.
    return float(Decimal(repr(value)) / 100) if value is not None and text.endswith("%") else value


def boolean(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def duration(text: str) -> float | None:
    match = _DURATION.fullmatch(text)
    seconds = float(match[1]) * _SECONDS[match[2]] if match else number(text)
    return seconds if seconds is not None and math.isfinite(seconds) else None


def by_looks(text: str) -> bool | int | float | str:
    """For a field of no declared type."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return next((value for value in (integer(text), number(text)) if value is not None), text)


def split_list(text: str) -> list[str]:
    """A list on the command line: `a,b` or `[a, b]`."""
    items = text.strip().removeprefix("[").removesuffix("]").split(",")
    return [item.strip().strip("'\"") for item in items if item.strip()]
