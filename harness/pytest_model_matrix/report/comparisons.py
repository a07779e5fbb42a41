"""A run's comparisons: a row for the model against each reference, in a table for each task."""

from collections.abc import Iterable, Sequence

import msgspec

from pytest_model_matrix.display import table
from pytest_model_matrix.measures import ComparisonMetrics, Difference, Metric, TargetMetrics
from pytest_model_matrix.report.phrases import times
from pytest_model_matrix.results import Outcome, Result
from pytest_model_matrix.tasks import DEFAULT_TASK

TEXT_COLUMNS = ("comparison", "against", "outcome")
CACHED_MARK = "*"


class ComparisonRow(msgspec.Struct):
    result: Result
    about: ComparisonMetrics
    samples: int
    against: str
    value: float | None  # the headline of the model under test,
    reference_value: float | None  # and of this reference
    likeness: dict[Metric, float]  # the metrics of the pair
    difference: Difference
    speedup_is_from_cache: bool

    @property
    def headline(self) -> Metric:
        return self.about.definitions[0]


class ComparisonTable(msgspec.Struct):
    """Rows that can share their headings and a chart's axis."""

    subject: str
    headline: Metric
    rows: list[ComparisonRow]

    @property
    def pair_metrics(self) -> list[Metric]:
        return list(dict.fromkeys(metric for row in self.rows for metric in row.likeness))

    @property
    def loss_unit(self) -> str:
        return f"{self.headline.loss_unit} of {self.headline}".removeprefix(" of ")

    def columns(self) -> dict[str, list[str]]:
        """The cells by heading, without the columns that are empty."""
        previous = [None, *(row.result for row in self.rows)]
        of_pairs = self.pair_metrics
        cells = [
            self._cells(row, of_pairs, is_first=row.result is not it)
            for row, it in zip(self.rows, previous, strict=False)
        ]
        by_heading = {heading: [row[heading] for row in cells] for heading in cells[0]}
        return {heading: column for heading, column in by_heading.items() if any(column)}

    def legend(self) -> list[str]:
        remarks = []
        if any(row.difference.loss is not None for row in self.rows):
            remarks.append(f"loss and allowed are {'' if self.headline.loss_unit else 'in '}{self.loss_unit}")
        if any(row.speedup_is_from_cache for row in self.rows):
            remarks.append(f"{CACHED_MARK} against a timing from the cache")
        return [f"({'; '.join(remarks)})"] if remarks else []

    def _cells(self, row: ComparisonRow, of_pairs: list[Metric], *, is_first: bool) -> dict[str, str]:
        result, difference, headline, share = row.result, row.difference, self.headline, row.about.int8_share
        return {
            "comparison": result.name if is_first else "",
            "samples": str(row.samples) if is_first else "",
            self.subject: headline.shown(row.value) if is_first else "",
            "against": row.against,
            str(headline): headline.shown(row.reference_value),
            "loss": headline.shown_loss(difference.loss),
            "allowed": headline.shown_loss(difference.allowed),
            **{str(metric): metric.shown(row.likeness.get(metric)) for metric in of_pairs},
            "speed-up": times(difference.speedup) + (CACHED_MARK if row.speedup_is_from_cache else ""),
            "in int8": f"{share:.0%}" if is_first and share is not None else "",
            "outcome": _unless_plain(result) if is_first else "",
        }


def _unless_plain(result: Result) -> str:
    """What became of a test, unless it ran and passed."""
    outcome = "" if result.outcome is Outcome.PASSED else result.outcome.value
    return ", ".join(filter(None, [outcome, "reused" if result.reused else ""]))


def comparisons_of(result: Result) -> list[ComparisonRow]:
    """Nothing for other kinds, whose metrics may hold anything."""
    if "against" not in result.metrics:
        return []
    try:
        about = msgspec.convert(result.metrics, ComparisonMetrics)
        # Reports from before there were tasks are all of the default one.
        about.definitions = about.definitions or list(DEFAULT_TASK.metrics)
        return [_row(result, about, name) for name in msgspec.convert(result.metrics["against"], dict)]
    except (msgspec.ValidationError, KeyError):
        return []


def _row(result: Result, about: ComparisonMetrics, against: str) -> ComparisonRow:
    ours, theirs, pair = (
        result.metrics[about.subject],
        result.metrics[against],
        result.metrics["against"][against],
    )
    difference, reference = msgspec.convert(pair, Difference), msgspec.convert(theirs, TargetMetrics)
    headline = about.definitions[0].name
    return ComparisonRow(
        result=result,
        about=about,
        samples=msgspec.convert(ours, TargetMetrics).samples,
        against=against,
        value=_number(ours.get(headline)),
        reference_value=_number(theirs.get(headline)),
        likeness={
            it: value
            for it in about.definitions
            if it.of_pair and (value := _number(pair.get(it.name))) is not None
        },
        difference=difference,
        speedup_is_from_cache=reference.cached and difference.speedup is not None,
    )


def _number(value: object) -> float | None:
    return None if value is None else msgspec.convert(value, float)


def losses(result: Result) -> dict[tuple[str, str], float]:
    """The loss by metric and reference."""
    rows = comparisons_of(result)
    return {
        (it.headline.name, it.against): it.difference.loss for it in rows if it.difference.loss is not None
    }


def comparison_tables(results: Iterable[Result]) -> list[ComparisonTable]:
    tables: dict[object, ComparisonTable] = {}
    for result in sorted(results, key=lambda result: (result.name, result.nodeid)):
        for row in comparisons_of(result):
            sort = (row.about.subject, *row.about.definitions)
            tables.setdefault(sort, ComparisonTable(row.about.subject, row.headline, [])).rows.append(row)
    return list(tables.values())


def comparison_table(results: Sequence[Result]) -> list[str]:
    """The lines of all the tables; none if the results hold no comparison."""
    each = ([*table(it.columns(), left=TEXT_COLUMNS), *it.legend()] for it in comparison_tables(results))
    return [line for lines in each for line in ("", *lines)][1:]
