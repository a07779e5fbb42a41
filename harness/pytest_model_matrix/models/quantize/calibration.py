"""The ranges of a model's activations on a dataset.

onnxruntime's own calibrator copies the model several times, runs it unoptimized and keeps every
activation of every sample for its histograms. This one holds one sample at a time.
"""

import copy
import itertools
import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct

from pytest_model_matrix.datasets import open_dataset
from pytest_model_matrix.datasets.inputs import Array, model_inputs
from pytest_model_matrix.datasets.samples import batches, one_class_note
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.proto import GraphProto, ModelProto, NodeProto, all_graphs
from pytest_model_matrix.models.quantize import Derivation
from pytest_model_matrix.models.quantize.bodies import carry_out, inner_layers
from pytest_model_matrix.models.quantize.float_model import FloatModel
from pytest_model_matrix.models.quantize.selection import ACTIVATIONS
from pytest_model_matrix.models.sessions import Session, open_session
from pytest_model_matrix.store.cache import remember

_DEFAULT_SAMPLES = 100
_DEFAULT_PERCENTILE = 99.999

Ranges = dict[str, tuple[float, float]]
_BINS = 2048
_LEVELS = 256
_BINS_BETWEEN_CANDIDATES = 8


class Calibration(Struct):
    ranges: Ranges  # of the float32 tensors
    notes: list[str]


def calibrate(model: FloatModel, nodes: Sequence[NodeProto], derivation: Derivation) -> Ranges:
    """A range for each float32 activation around `nodes`. Variants of one model share the work."""
    keys = derivation.keys
    stand_ins = _clipped_tensors(model.proto.graph, nodes)
    weights = {it.name for scope in all_graphs(model.proto.graph) for it in scope.initializer}
    touched = {name for node in nodes for name in (*node.input, *node.output) if name}
    tensors = sorted(touched - weights - stand_ins.keys())
    algorithm = keys.algorithm if keys.algorithm in ("entropy", "percentile") else None
    key = [derivation.sources, tensors, keys.warmup_batch_size, algorithm, keys.percentile]
    result = remember(
        derivation.cache, "calibrations", key, lambda: _measure(model, tensors, derivation), Calibration
    )
    derivation.notes.extend(result.notes)
    clipped = {name: result.ranges[it] for name, it in stand_ins.items() if it in result.ranges}
    return result.ranges | clipped


def _clipped_tensors(graph: GraphProto, nodes: Sequence[NodeProto]) -> dict[str, str]:
    """Tensors that only a Relu or a Clip reads take the range of its output, so need no watching."""
    readers = Counter(name for node in graph.node for name in node.input)
    readers.update(output.name for output in graph.output)
    outputs: dict[str, str] = {}
    for node in reversed(nodes):
        if node.op_type in ACTIVATIONS and readers[node.input[0]] == 1:
            outputs[node.input[0]] = outputs.get(node.output[0], node.output[0])
    return outputs


def _measure(model: FloatModel, tensors: list[str], derivation: Derivation) -> Calibration:
    keys = derivation.keys
    assert keys.calibration is not None
    samples = open_dataset(keys.calibration)
    wanted = keys.warmup_batch_size
    indices = _subset(len(samples), wanted)
    notes = [one_class_note(samples, indices, "the calibration subset")]
    if (wanted or 0) > len(samples):
        notes.append(f"warmup_batch_size is {wanted}, but the calibration data has {len(samples)} samples")

    derivation.stage(f"calibrating {derivation.model_name} on {len(indices)} samples")
    session = _watching_session(model, tensors, derivation)
    inputs = model_inputs(session.raw)
    floats = {it.name for it in session.outputs if it.type == "tensor(float)"}
    watched = [name for name in tensors if name in floats]
    if not watched:
        raise Failure(f"{derivation.model_name} has no float32 activations to quantize")

    def activations() -> Iterator[tuple[int, str, Array]]:
        # One sample at a time also keeps the padding of text out of the ranges.
        for batch in batches(samples, indices, inputs, 1):
            for name, values in session.run(batch.feed, watched).items():
                if values.size:
                    yield batch.indices[0], name, values

    ranges: Ranges = dict.fromkeys(watched, (0.0, 0.0))  # zero must be representable in any case
    for index, name, values in activations():
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            raise Failure(
                f"calibrating {derivation.model_name}: the tensor {name!r} is NaN or infinite for "
                f"{samples.describe(index)}; mend the data, or put its node in nodes_to_skip"
            )
        ranges[name] = min(ranges[name][0], low), max(ranges[name][1], high)

    if keys.algorithm in ("entropy", "percentile"):
        histograms = {name: Histogram(low, high) for name, (low, high) in ranges.items() if low < high}
        for _, name, values in activations():
            if name in histograms:
                histograms[name].add(values)
        for name, histogram in histograms.items():
            if keys.algorithm == "entropy":
                ranges[name] = histogram.entropy_range()
            else:
                ranges[name] = histogram.percentile_range(keys.percentile or _DEFAULT_PERCENTILE)
    return Calibration(ranges, [note for note in notes if note])


def _subset(count: int, first: int | None) -> Sequence[int]:
    """By default, one sample from each hundredth of the data, as datasets are often sorted by class."""
    if first is not None:
        return range(min(first or count, count))
    parts = min(count, _DEFAULT_SAMPLES)
    edges = [part * count // parts for part in range(parts + 1)]
    # At a fixed step, data whose classes take turns could yield one class. random() never changes.
    draw = random.Random(0).random
    return [start + int(draw() * (end - start)) for start, end in itertools.pairwise(edges)]


def _watching_session(model: FloatModel, tensors: list[str], derivation: Derivation) -> Session:
    # Concatenated protobuf messages merge, so the weights need no further copy.
    addition = ModelProto()
    outputs = {output.name for output in model.proto.graph.output}
    for name in tensors:
        if name not in outputs:
            addition.graph.output.add(name=name)
    proto = model.proto
    inner = {name for node, _, _ in inner_layers(proto.graph) for name in (node.input[0], node.output[0])}
    if inner := inner.intersection(tensors):
        proto = copy.deepcopy(proto)
        carry_out(proto.graph, inner)
    contents = proto.SerializeToString() + addition.SerializeToString()
    return open_session(
        contents, threads=derivation.threads, name=derivation.model_name, weights_folder=model.file.parent
    )


class Histogram:
    """Of the magnitudes of a tensor whose extremes are known."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self._peak = max(-low, high)
        self._counts = np.zeros(_BINS, np.int64)
        self._zeros = 0

    def add(self, values: Array) -> None:
        scaled = np.abs(values.reshape(-1))
        self._zeros += scaled.size - int(np.count_nonzero(scaled))
        scaled /= np.float32(self._peak)
        scaled *= _BINS
        counts = np.bincount(scaled.astype(np.intp), minlength=_BINS)
        self._counts += counts[:_BINS]
        self._counts[-1] += counts[_BINS:].sum()

    def percentile_range(self, percentile: float) -> tuple[float, float]:
        below = np.cumsum(self._counts)
        return self._range(int(np.searchsorted(below, below[-1] * (percentile / 100))) + 1)

    def entropy_range(self) -> tuple[float, float]:
        """The range whose quantized distribution has the least Kullback-Leibler divergence."""
        counts = self._counts.astype(np.float64)
        counts[0] -= self._zeros  # exact in any range, and after a Relu they would outweigh the rest
        levels = _LEVELS // 2 if self._low < 0 < self._high else _LEVELS
        widest_first = range(_BINS, levels - 1, -_BINS_BETWEEN_CANDIDATES)
        return self._range(min(widest_first, key=lambda bins: _divergence(counts, bins, levels)))

    def _range(self, bins: int) -> tuple[float, float]:
        limit = self._peak * bins / _BINS
        return max(self._low, -limit), min(self._high, limit)


def _divergence(counts: Array, bins: int, levels: int) -> float:
    """Between the values, clipped to the first `bins`, and those within them, merged into `levels`."""
    kept = counts[:bins]
    clipped = kept.copy()
    clipped[-1] += counts[bins:].sum()
    used = clipped > 0
    level = np.arange(bins) * levels // bins
    merged = np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1)
    # Both are shares of all values. Scaling the second up to 1 would hide what clipping costs.
    actual, quantized = clipped[used] / counts.sum(), merged[level][used] / counts.sum()
    if not quantized.all():
        return np.inf
    return float(np.sum(actual * np.log(actual / quantized)))
