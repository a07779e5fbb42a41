"""How every report words its numbers, and keeps users' text printable."""

import re
from collections import Counter
from collections.abc import Iterable

from harness.results import Outcome, Result

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Drop colour codes, and spell out the characters that XML or a terminal cannot take."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], _COLOUR_CODE.sub("", text))


def one_line(text: str) -> str:
    return " ".join(printable(text).splitlines())


def headline(result: Result) -> str:
    return result.reason.strip().partition("\n")[0]


def percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.2%}"


def points(fraction: float | None) -> str:
    return "" if fraction is None else f"{100 * fraction:z.2f}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def outcome_counts(results: Iterable[Result]) -> dict[Outcome, int]:
    """How many tests have each outcome that occurs, the red ones first."""
    counts = Counter(result.outcome for result in results)
    red_first = sorted(Outcome, key=lambda outcome: not outcome.is_red)
    return {outcome: counts[outcome] for outcome in red_first if counts[outcome]}


def tally(results: Iterable[Result]) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in outcome_counts(results).items())
