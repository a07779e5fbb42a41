"""The table that a run prints."""

from collections.abc import Sequence

from harness.report.comparisons import TEXT_COLUMNS, columns, comparisons_in, legend
from harness.report.text import one_line
from harness.results import Result


def comparison_table(results: Sequence[Result]) -> list[str]:
    """The lines of the table; none if the results hold no comparison."""
    comparisons = comparisons_in(results)
    aligned = [_aligned(heading, cells) for heading, cells in columns(comparisons).items()]
    lines = ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
    if remarks := legend(comparisons):
        lines.append(f"({'; '.join(remarks)})")
    return lines


def _aligned(heading: str, cells: list[str]) -> list[str]:
    column = [heading, *map(one_line, cells)]
    width = max(map(len, column))
    return [cell.ljust(width) if heading in TEXT_COLUMNS else cell.rjust(width) for cell in column]
