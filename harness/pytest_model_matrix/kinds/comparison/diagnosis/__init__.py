"""Why a comparison failed. This runs after the verdict is recorded, and can only add lines to it."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pytest_model_matrix.kinds.comparison import Target
from pytest_model_matrix.kinds.comparison.gates import below_floor, spare_samples
from pytest_model_matrix.kinds.comparison.metrics import Comparison

Experiment = Callable[[threading.Event], Iterator[str]]

SECONDS = 20.0
_SAMPLES_SHOWN = 3


def run_experiments(experiments: Sequence[Experiment], seconds: float = SECONDS) -> list[str]:
    """The lines that the experiments give in time. Each is handed an event that says when to stop."""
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
    worker.join(seconds / 2)
    if not worker.is_alive():
        return lines
    stop.set()
    worker.join(seconds / 2)
    return [*lines, f"the diagnosis was cut short after {seconds / 2:g} s"]


def worst_reference(comparison: Comparison) -> Target:
    """The reference that int8 falls furthest short of."""
    if comparison.work.labels is None:
        return comparison.references[0]
    return min(comparison.references, key=lambda reference: spare_samples(comparison, reference))


def suspects(comparison: Comparison, limit: int) -> list[int]:
    """The samples on which int8 strays most, filled up with others."""
    pair = comparison.pairs[worst_reference(comparison)]
    by_cosine: Iterable[int] = [] if pair.cosines is None else np.argsort(pair.cosines)[:limit]
    strays = [*pair.lost[:limit], *by_cosine, *np.flatnonzero(~pair.agrees)[:limit]]
    others = range(min(limit, comparison.work.count))
    return list(dict.fromkeys(int(index) for index in (*strays, *others)))[:limit]


def blames_data(comparison: Comparison) -> bool:
    """Whether even the float model misses the labels, so that quantization is not the first suspect."""
    return "fp32" in below_floor(comparison)


def flips(comparison: Comparison) -> Iterator[str]:
    for reference, difference in comparison.differences.items():
        if difference.interval is not None and (difference.lost or difference.gained):
            low, high = difference.interval
            yield (
                f"against {reference}: {difference.lost} lost and {difference.gained} gained; "
                f"the loss is {100 * low:.2f} to {100 * high:.2f} points (95% interval)"
            )
    reference = worst_reference(comparison)
    pair, describe = comparison.pairs[reference], comparison.work.samples.describe
    if pair.cosines is not None and comparison.keys.min_cosine is not None:
        for index in np.argsort(pair.cosines)[:_SAMPLES_SHOWN]:
            if pair.cosines[index] < comparison.keys.min_cosine:
                yield f"cosine {pair.cosines[index]:.4f}: {describe(int(index))}"
    if comparison.differences[reference].agreement is None:
        return
    for index in (pair.lost if len(pair.lost) else np.flatnonzero(~pair.agrees))[:_SAMPLES_SHOWN]:
        before, after = comparison.targets[reference].classes[index], comparison.int8.classes[index]
        change = f" from class {before} to {after}" if comparison.int8.records["axes"][index] <= 1 else ""
        yield f"flipped{change}: {describe(int(index))}"


def causes(comparison: Comparison) -> Iterator[str]:
    labels, first = comparison.work.labels, comparison.references[0]
    if labels is None:
        return
    if first in below_floor(comparison):
        offsets = comparison.targets[first].classes - labels
        for offset in (1, -1):
            if np.mean(offsets == offset) > 0.5:
                yield f"likely cause: the labels are off by one; {first} mostly predicts label {offset:+}"
                return
        if comparison.keys.output is None and not comparison.work.is_only_output:
            yield f"{comparison.work.output!r} is only the first of several outputs; 'output' chooses another"
        broken = "" if first == "fp32" else ", or the quantized model is broken"
        yield (
            f"likely cause: {first} misses too, so the labels are shuffled or in another class order, "
            f"or the inputs are not prepared as in training{broken}"
        )
        return
    failed = [reference for reference in comparison.references if spare_samples(comparison, reference) < 0]
    if failed == ["fp32"] and "quant" in comparison.references:
        yield "the simulated model loses about as much, so look to the scales and not to the kernels"
