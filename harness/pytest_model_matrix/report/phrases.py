"""How every report words its numbers and its results."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from pytest_model_matrix.results import Outcome, Result


def headline(result: Result) -> str:
    return result.reason.strip().partition("\n")[0]


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def rounded(number: float, digits: int = 4) -> str:
    """To that many significant digits, but never short of the units."""
    if isinstance(number, int) or 10 ** (digits - 1) <= abs(number) < 1e15:
        return f"{round(number):,}"
    return f"{number:z.{digits}g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.2f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def outcome_counts(results: Iterable[Result]) -> dict[Outcome, int]:
    """How many tests have each outcome that occurs, the red ones first."""
    counts = Counter(result.outcome for result in results)
    red_first = sorted(Outcome, key=lambda outcome: not outcome.is_red)
    return {outcome: counts[outcome] for outcome in red_first if counts[outcome]}


def tally(results: Sequence[Result]) -> str:
    reused = Counter(result.outcome for result in results if result.reused)
    return ", ".join(
        f"{count:,} {outcome}" + (f" ({reused[outcome]:,} reused)" if reused[outcome] else "")
        for outcome, count in outcome_counts(results).items()
    )


def rerun_command(result: Result, node: str = "") -> str:
    """`node` replaces its node id, which starts at pytest's root folder."""
    if any(flag.startswith("--test-dir=") for flag in result.rerun_flags):
        name = re.sub(r"[][\\^$.|?*+()]", r"\\\g<0>", result.name)
        return shlex.join(["harness", "run", *result.rerun_flags, "-R", f"^{name}$"])
    return shlex.join(["pytest", node or result.nodeid or result.name, *result.rerun_flags])
