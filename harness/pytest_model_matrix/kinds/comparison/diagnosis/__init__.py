"""Why a comparison failed. This runs after the verdict is recorded, and can only add lines to it."""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence

from pytest_model_matrix.tasks.comparison import Comparison

Experiment = Callable[[threading.Event], Iterator[str]]

SECONDS = 20.0
_SHARE_BEFORE_STOP = 0.8


def run_experiments(
    experiments: Sequence[Experiment],
    seconds: float = SECONDS,
    cut_short: str = "the diagnosis was cut short",
) -> list[str]:
    """The lines that the experiments give in time. Each is handed an event that says when to stop."""
    if seconds <= 0:
        return [cut_short]
    lines: list[str] = []
    stop = threading.Event()

    def work() -> None:
        for experiment in experiments:
            try:
                for line in () if stop.is_set() else experiment(stop):
                    lines.append(line)
            except Exception as error:
                reason = str(error).partition("\n")[0] or type(error).__name__
                lines.append(f"part of the diagnosis could not be made: {reason}")

    # A thread, because nothing interrupts onnxruntime. If it is still busy, it ends with the test's process.
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    worker.join(seconds * _SHARE_BEFORE_STOP)
    if not worker.is_alive():
        return lines
    stop.set()
    worker.join(seconds * (1 - _SHARE_BEFORE_STOP))
    return [*lines, cut_short]


def suspects(comparison: Comparison, limit: int) -> list[int]:
    """The samples on which the model strays most, filled up with others."""
    strays = itertools.islice(comparison.task.strays(comparison, comparison.worst_reference), 3 * limit)
    return list(dict.fromkeys([*strays, *range(min(limit, comparison.count))]))[:limit]


def blames_data(comparison: Comparison) -> bool:
    """Whether even the float model misses the labels, so that quantization is not the first suspect."""
    return "fp32" in comparison.below_floor


def evidence(comparison: Comparison) -> Iterator[str]:
    """What the records alone show."""
    metric = comparison.headline
    for reference, it in comparison.uncertainties.items():
        if "interval" in it and (it.get("lost") or it.get("gained") or comparison.loss(reference)):
            flips = f"{it['lost']} lost and {it['gained']} gained; " if "lost" in it else ""
            span = f"{' to '.join(map(metric.shown_loss, it['interval']))} {metric.loss_unit}".rstrip()
            yield f"against {reference}: {flips}the loss is {span} (95% interval)"
    yield from comparison.task.evidence(comparison, comparison.worst_reference)
    failed = [reference for reference in comparison.references if comparison.slack(reference) < 0]
    if failed == ["fp32"] and "quant" in comparison.references and not blames_data(comparison):
        yield "the simulated model loses about as much, so look to the scales and not to the kernels"
