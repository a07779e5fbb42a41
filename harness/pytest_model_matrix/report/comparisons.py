"""The accuracy comparisons among a run's results: one row for int8 against each reference."""

from collections.abc import Iterable, Sequence

import msgspec

from pytest_model_matrix.display import table
from pytest_model_matrix.measures import ComparisonMetrics, Difference, TargetMetrics
from pytest_model_matrix.report.phrases import percent, points, times
from pytest_model_matrix.results import Outcome, Result

HEADINGS = (
    "comparison", "samples", "int8", "against", "top-1", "loss", "allowed", "agreement", "cosine",
    "speed-up", "outcome",
)  # fmt: skip
TEXT_COLUMNS = ("comparison", "against", "outcome")
CACHED_MARK = "*"


class ComparisonRow(msgspec.Struct):
    result: Result
    int8: TargetMetrics
    against: str
    reference: TargetMetrics
    difference: Difference

    @property
    def speedup_is_from_cache(self) -> bool:
        return self.reference.cached and self.difference.speedup is not None


def comparisons_of(result: Result) -> list[ComparisonRow]:
    """Nothing for other kinds, whose metrics may hold anything."""
    if "against" not in result.metrics:
        return []
    try:
        metrics = msgspec.convert(result.metrics, ComparisonMetrics)
    except msgspec.ValidationError:
        return []
    return [
        ComparisonRow(result, metrics.int8, name, reference, metrics.against[name])
        for name, reference in (("fp32", metrics.fp32), ("quant", metrics.quant))
        if reference and name in metrics.against
    ]


def comparisons_in(results: Iterable[Result]) -> list[ComparisonRow]:
    by_name = sorted(results, key=lambda result: (result.name, result.nodeid))
    return [comparison for result in by_name for comparison in comparisons_of(result)]


def columns(comparisons: Sequence[ComparisonRow]) -> dict[str, list[str]]:
    """The table's cells by heading, without the columns that are empty."""
    rows = []
    previous = None
    for comparison in comparisons:
        rows.append(_cells(comparison, is_first=comparison.result is not previous))
        previous = comparison.result
    by_heading = {heading: [row.get(heading, "") for row in rows] for heading in HEADINGS}
    return {heading: cells for heading, cells in by_heading.items() if any(cells)}


def legend(comparisons: Sequence[ComparisonRow]) -> list[str]:
    remarks = []
    if any(comparison.difference.loss is not None for comparison in comparisons):
        remarks.append("loss and allowed are points of top-1")
    if any(comparison.speedup_is_from_cache for comparison in comparisons):
        remarks.append(f"{CACHED_MARK} against a timing from the cache")
    return remarks


def _cells(comparison: ComparisonRow, *, is_first: bool) -> dict[str, str]:
    result, difference = comparison.result, comparison.difference
    unlabelled = difference.loss is None
    cells = {
        "against": comparison.against,
        "top-1": percent(comparison.reference.top1),
        "loss": points(difference.loss),
        "allowed": points(difference.allowed),
        "agreement": percent(difference.agreement),
        "cosine": f"{difference.cosine:.4f}" if unlabelled and difference.cosine is not None else "",
        "speed-up": times(difference.speedup) + (CACHED_MARK if comparison.speedup_is_from_cache else ""),
    }
    if is_first:
        cells["comparison"] = result.name
        cells["samples"] = str(comparison.int8.samples)
        cells["int8"] = percent(comparison.int8.top1)
        cells["outcome"] = "" if result.outcome is Outcome.PASSED else result.outcome.value
    return cells


def comparison_table(results: Sequence[Result]) -> list[str]:
    """The lines of the table; none if the results hold no comparison."""
    comparisons = comparisons_in(results)
    lines = table(columns(comparisons), left=TEXT_COLUMNS)
    if remarks := legend(comparisons):
        lines.append(f"({'; '.join(remarks)})")
    return lines
