"""Numbers as a comparison's messages show them."""

from harness.matrix.keys.comparison import Target
from harness.results import TargetMetrics

_MOST_DIGITS = 12


def accuracy(score: TargetMetrics) -> str:
    return "" if score.top1 is None else f"{score.top1:.2%} ({score.correct}/{score.samples})"


def apart(found: float, limit: float, digits: int = 2) -> tuple[str, str]:
    """Both numbers, with as many digits as it takes to tell them apart."""
    while digits < _MOST_DIGITS and f"{found:.{digits}f}" == f"{limit:.{digits}f}":
        digits += 1
    return f"{found:.{digits}f}", f"{limit:.{digits}f}"


def table(scores: dict[Target, TargetMetrics]) -> list[str]:
    """A line for each target, under a heading, without the columns that are empty."""
    columns: dict[str, list[str]] = {
        "target": list(scores),
        "top-1": [accuracy(it) for it in scores.values()],
        "top-5": ["" if it.top5 is None else f"{it.top5:.2%}" for it in scores.values()],
        "samples": [str(it.samples) if it.top1 is None else "" for it in scores.values()],
        "samples/s": [_rate(it.samples_per_second) for it in scores.values()],
        "": ["(cached)" if it.cached else "" for it in scores.values()],
    }
    padded = []
    for heading, cells in columns.items():
        if any(cells):
            width = max(map(len, [heading, *cells]))
            pad = str.ljust if heading in ("target", "top-1") else str.rjust
            padded.append([pad(cell, width) for cell in (heading, *cells)])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def message(problems: list[str], *paragraphs: list[str]) -> str:
    """The problems, of which the first is the headline, and then the indented paragraphs."""
    indented = ("\n".join(f"  {line}" for line in lines) for lines in paragraphs if lines)
    return "\n\n".join(["\n".join(problems), *indented])


def _rate(rate: float | None) -> str:
    return "" if rate is None else f"{rate:.{0 if rate >= 100 else 1}f}"
