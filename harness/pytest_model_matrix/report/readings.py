"""Every number in a result, with its direction and its gate, in one shape for all kinds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from pytest_model_matrix.measures import ComparisonMetrics, Limit, Metric
from pytest_model_matrix.report.phrases import duration, rounded
from pytest_model_matrix.results import Result
from pytest_model_matrix.tasks import DEFAULT_TASK

# A timing counts as changed when it differs by both, since less is noise on a CI machine.
TIME_FACTOR = 2.0
TIME_SECONDS = 1.0
DECLARATIONS = ("subject", "definitions", "gates", "bounds")


class Gauge(Struct, frozen=True, eq=False):
    """One number of a test, as every report of that test holds it."""

    key: str  # its dotted name under `metrics`
    title: str
    metric: Metric
    is_directed: bool = True  # or else nobody has said whether higher is better
    is_timing: bool = False
    is_count: bool = False
    is_loss: bool = False  # in the units of `metric`, of which less is always better
    is_minor: bool = False  # neither gated nor a headline: it ranks below those that moved about as far
    limits: tuple[Limit, ...] = ()

    def shown(self, value: float, more_digits: int = 0) -> str:
        if self.is_loss:
            return f"{self.metric.shown_loss(value, more_digits)} {self.metric.loss_unit}".rstrip()
        if self is DURATION:
            return duration(value)
        if self.is_count or self.is_timing or not self.is_directed:
            return f"{rounded(value, 3 if self.is_timing else 4)}{self.metric.unit}"
        return self.metric.shown(value, more_digits)

    def has_moved(self, before: float, now: float) -> bool:
        """By enough to show, or for a timing, by more than noise."""
        if not self.is_timing:
            return before != now and self.shown(before) != self.shown(now)
        low, high = sorted((before, now))
        return high >= low * TIME_FACTOR and (self is not DURATION or high - low >= TIME_SECONDS)

    def is_worse(self, before: float, now: float) -> bool:
        return now > before if self.is_loss else self.metric.loss(before, now) > 0


class Reading(msgspec.Struct, gc=False):
    gauge: Gauge
    value: float
    gate: float | None = None  # the value beyond which the test fails
    scale: float = 0.0  # what a change is measured against, if that is more than the value


DURATION = Gauge("(duration)", "duration", Metric("seconds", "lower", " s"), is_timing=True)
_INTEGER = Gauge("integer_kernels", "integer kernels", Metric("integer_kernels"), is_count=True)
_FLOAT = Gauge(
    "float_kernels", "kernels left in float", Metric("float_kernels", "lower"), is_count=True, is_minor=True
)
_SHARE = Gauge("int8_share", "share in int8", Metric("int8_share", "higher", "%", 0, 1), is_minor=True)
_ERRORS = {
    name: Gauge(name, name.replace("_", " "), Metric(name, "lower"))
    for name in ("absolute_error", "relative_error")
}
_KINDS_WITH_ERRORS = ("golden", "parity", "graph")
_OF_THE_PROOF = (_INTEGER.key, _FLOAT.key, _SHARE.key)


def readings(result: Result) -> dict[str, Reading]:
    """By key. A number that is missing or not finite has none."""
    metrics = result.metrics
    is_timed = result.outcome.succeeded and result.is_timed
    found = [Reading(DURATION, result.seconds, result.timeout)] if is_timed else []
    if metrics:
        gauges = _comparison_gauges(metrics)
        found += _of_the_proof(metrics, gauges.bounds if gauges else {})
        if gauges:
            # The rates of a test that is over in a moment are all noise.
            found += gauges.read(metrics, with_rates=result.is_timed and result.seconds >= TIME_SECONDS)
        else:
            found += _of_another_kind(metrics, _ERRORS if result.kind in _KINDS_WITH_ERRORS else {})
    return {reading.gauge.key: reading for reading in found}


def value_gauges(result: Result) -> list[Gauge]:
    """Of each metric of a comparison's targets and pairs, whether or not it came out as a number."""
    gauges = _comparison_gauges(result.metrics)
    return [gauge for of_target in gauges.values.values() for gauge, _ in of_target] if gauges else []


def declared_limits(result: Result) -> Sequence[Limit]:
    return _declared(_declarations(result.metrics)).gates if "gates" in result.metrics else ()


def _of_the_proof(metrics: Mapping[str, Any], bounds: Mapping[str, float]) -> Iterator[Reading]:
    integer, in_float = metrics.get(_INTEGER.key), metrics.get(_FLOAT.key)
    if isinstance(integer, dict) and isinstance(in_float, list):
        count = sum(_number(it) or 0 for it in integer.values())
        yield Reading(_INTEGER, count)
        yield Reading(_FLOAT, len(in_float), bounds.get(_FLOAT.key), scale=count + len(in_float))
    if (share := _number(metrics.get(_SHARE.key))) is not None:
        yield Reading(_SHARE, share, bounds.get(_SHARE.key))


class _ComparisonGauges:
    """Where the numbers of a comparison lie. A year of reports has few of these, and many numbers."""

    def __init__(self, about: ComparisonMetrics, references: Sequence[str]) -> None:
        self._subject, self._references = about.subject, references
        self._limits, self.bounds = about.gates, about.bounds
        self.values: dict[tuple[bool, str], list[tuple[Gauge, float | None]]] = {}
        self._losses: list[tuple[str, Gauge]] = []
        # Reports from before there were tasks are all of the default one.
        definitions = about.definitions or DEFAULT_TASK.metrics
        self._headline = definitions[0]
        for metric in definitions:
            for target in references if metric.of_pair else (about.subject, *references):
                self._add_value(metric, target)
            for reference in () if metric.of_pair else references:
                self._add_loss(metric, reference)
        rate, ratio = Metric("samples_per_second"), Metric("speedup", unit="x")
        self._rate = Gauge(
            f"{about.subject}.{rate.name}", f"samples/s of {about.subject}", rate, is_timing=True
        )
        self._speedups = {
            it: Gauge(f"against.{it}.{ratio.name}", f"speed-up against {it}", ratio, is_timing=True)
            for it in references
        }

    def _add_value(self, metric: Metric, target: str) -> None:
        limits = self._limits_on(metric, target)
        is_minor = not limits and metric is not self._headline
        key, title = f"{target}.{metric.name}", f"{metric} {'against' if metric.of_pair else 'of'} {target}"
        gauge = Gauge(
            f"against.{key}" if metric.of_pair else key, title, metric, is_minor=is_minor, limits=limits
        )
        is_bounded = metric.of_pair or target == self._subject
        bounds = [it for it in limits if is_bounded or it.rule == "above"]
        self.values.setdefault((metric.of_pair, target), []).append((gauge, _bound(metric, bounds)))

    def _add_loss(self, metric: Metric, reference: str) -> None:
        limits = tuple(it for it in self._limits_on(metric, reference) if it.rule == "max_loss")
        if limits or metric is self._headline:
            key, title = f"against.{reference}.loss.{metric.name}", f"loss of {metric} against {reference}"
            self._losses.append(
                (reference, Gauge(key, title, metric, is_loss=True, is_minor=True, limits=limits))
            )

    def _limits_on(self, metric: Metric, target: str) -> tuple[Limit, ...]:
        return tuple(it for it in self._limits if it.metric == metric.name and it.target in ("", target))

    def read(self, metrics: Mapping[str, Any], *, with_rates: bool) -> Iterator[Reading]:
        pairs, ours = metrics["against"], metrics[self._subject]
        for (of_pair, target), gauges in self.values.items():
            numbers = pairs[target] if of_pair else metrics[target]
            for gauge, gate in gauges:
                if (value := _number(numbers.get(gauge.metric.name))) is not None:
                    yield Reading(gauge, value, gate)
        for reference, gauge in self._losses:
            theirs, value = (_number(it.get(gauge.metric.name)) for it in (metrics[reference], ours))
            if theirs is not None and value is not None:
                allowed = [it.value * (abs(theirs) if it.relative else 1) for it in gauge.limits]
                gate = min(allowed) if allowed else _number(pairs[reference].get("allowed"))
                yield Reading(gauge, gauge.metric.loss(theirs, value), gate, abs(theirs))
        if with_rates:
            if rate := _number(ours.get(self._rate.metric.name)):
                yield Reading(self._rate, rate)
            for reference, gauge in self._speedups.items():
                ratio = _number(pairs[reference].get(gauge.metric.name))
                if ratio and not metrics[reference].get("cached"):
                    is_gated = reference == self._references[0]
                    yield Reading(gauge, ratio, self.bounds.get(gauge.metric.name) if is_gated else None)


def _bound(metric: Metric, limits: Sequence[Limit]) -> float | None:
    """The tightest on the side where the metric gets worse."""
    if metric.better == "higher":
        return max((it.value for it in limits if it.rule in ("min", "above")), default=None)
    return min((it.value for it in limits if it.rule == "max"), default=None)


def _comparison_gauges(metrics: Mapping[str, Any]) -> _ComparisonGauges | None:
    """Another kind's metrics may hold anything, under any name."""
    pairs, subject = metrics.get("against"), metrics.get("subject", "int8")
    if not (isinstance(pairs, dict) and isinstance(subject, str)):
        return None
    parts = [*pairs.values(), *map(metrics.get, [subject, *pairs])]
    return _gauges(_declarations(metrics), *pairs) if all(type(it) is dict for it in parts) else None


@lru_cache(maxsize=4096)
def _gauges(declarations: bytes, *references: str) -> _ComparisonGauges:
    return _ComparisonGauges(_declared(declarations), references)


def _declarations(metrics: Mapping[str, Any]) -> bytes:
    return msgspec.json.encode({name: metrics[name] for name in DECLARATIONS if name in metrics})


@lru_cache(maxsize=4096)
def _declared(declarations: bytes) -> ComparisonMetrics:
    try:
        return msgspec.json.decode(declarations, type=ComparisonMetrics)
    except msgspec.ValidationError:
        return ComparisonMetrics()


def _of_another_kind(metrics: Mapping[str, Any], known: Mapping[str, Gauge]) -> Iterator[Reading]:
    declarations = _declarations(metrics)
    for key, value in _numbers(metrics):
        yield Reading(known.get(key) or _own_gauge(key, declarations, isinstance(value, int)), value)


@lru_cache(maxsize=1 << 16)
def _own_gauge(key: str, declarations: bytes, is_count: bool) -> Gauge:
    """A definition serves a whole dotted name, or its last part."""
    about, names = _declared(declarations), (key, key.rpartition(".")[2])
    metric = next((it for name in names for it in about.definitions if it.name == name), None)
    if metric is None:
        return Gauge(key, key, Metric(key), is_directed=False)
    title = str(metric) if metric.name == key else f"{metric} of {key.rpartition('.')[0]}"
    return Gauge(key, title, metric, is_count=is_count and not metric.unit)


def _numbers(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if not prefix and name in _OF_THE_PROOF and _FLOAT.key in metrics:
            continue
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}.")
        elif _number(value) is not None:
            yield f"{prefix}{name}", value


def _number(value: Any) -> float | None:
    is_number = type(value) in (float, int) and -math.inf < value < math.inf
    return value if is_number else None
