"""The ranges of a model's activations on a dataset.

onnxruntime's own calibrator copies the model several times, runs it unoptimized and keeps every
activation of every sample for its histograms. This one holds one sample at a time.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from harness.errors import Failure
from harness.inference.datasets import batches, model_inputs, one_class_note, open_dataset
from harness.inference.datasets.inputs import Array
from harness.inference.memo import remember
from harness.inference.proto import GraphProto, ModelProto, NodeProto
from harness.inference.quantize.histograms import Histogram
from harness.inference.quantize.job import Job
from harness.inference.sessions import Session, open_session

_DEFAULT_SAMPLES = 100
_DEFAULT_PERCENTILE = 99.999

Ranges = dict[str, tuple[float, float]]


class Calibration(Struct):
    ranges: Ranges  # of the float32 tensors
    notes: list[str]


def calibrate(model: ModelProto, nodes: Sequence[NodeProto], job: Job) -> Ranges:
    """A range for each float32 activation around `nodes`. Variants of one model share the work."""
    keys = job.keys
    stand_ins = _clipped_tensors(model.graph, nodes)
    weights = {it.name for it in model.graph.initializer}
    touched = {name for node in nodes for name in (*node.input, *node.output) if name}
    tensors = sorted(touched - weights - stand_ins.keys())
    algorithm = keys.algorithm if keys.algorithm in ("entropy", "percentile") else None
    key = [job.sources, tensors, keys.warmup_batch_size, algorithm, keys.percentile]
    result = remember(job.cache, "calibrations", key, lambda: _measure(model, tensors, job), Calibration)
    job.notes.extend(result.notes)
    clipped = {name: result.ranges[it] for name, it in stand_ins.items() if it in result.ranges}
    return result.ranges | clipped


def _clipped_tensors(graph: GraphProto, nodes: Sequence[NodeProto]) -> dict[str, str]:
    """Tensors that only a Relu or a Clip reads take the range of its output, so need no watching."""
    readers = Counter(name for node in graph.node for name in node.input)
    readers.update(output.name for output in graph.output)
    outputs: dict[str, str] = {}
    for node in reversed(nodes):
        if node.op_type in ("Relu", "Clip") and readers[node.input[0]] == 1:
            outputs[node.input[0]] = outputs.get(node.output[0], node.output[0])
    return outputs


def _measure(model: ModelProto, tensors: list[str], job: Job) -> Calibration:
    keys = job.keys
    assert keys.calibration is not None
    samples = open_dataset(keys.calibration)
    wanted = _DEFAULT_SAMPLES if keys.warmup_batch_size is None else keys.warmup_batch_size
    indices = range(min(wanted or len(samples), len(samples)))
    notes = [one_class_note(samples, indices, "the calibration subset")]
    if (keys.warmup_batch_size or 0) > len(samples):
        notes.append(f"warmup_batch_size is {wanted}, but the calibration data has {len(samples)} samples")

    job.stage(f"calibrating {job.model_name} on {len(indices)} samples")
    session = _watching_session(model, tensors, job)
    inputs = model_inputs(session.raw)
    floats = {it.name for it in session.outputs if it.type == "tensor(float)"}
    watched = [name for name in tensors if name in floats]
    if not watched:
        raise Failure(f"{job.model_name} has no float32 activations to quantize")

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
                f"calibrating {job.model_name}: the tensor {name!r} is NaN or infinite for "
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


def _watching_session(model: ModelProto, tensors: list[str], job: Job) -> Session:
    # Concatenated protobuf messages merge, so the weights need no further copy.
    addition = ModelProto()
    outputs = {output.name for output in model.graph.output}
    for name in tensors:
        if name not in outputs:
            addition.graph.output.add(name=name)
    contents = model.SerializeToString() + addition.SerializeToString()
    return open_session(contents, threads=job.threads, name=job.model_name)
