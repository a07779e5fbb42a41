"""The layers that add the most quantization noise.

Noise that a layer only passes on is not its own. So each float layer is given the very inputs that its
int8 twin had, and the two results are compared. A tap is a tensor that both models hold.
"""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pytest_model_matrix import machine
from pytest_model_matrix.datasets.inputs import Array, model_inputs
from pytest_model_matrix.datasets.samples import batches
from pytest_model_matrix.kinds.comparison.outputs import Workload
from pytest_model_matrix.models.constants import AS_STORED, Constants, add_input
from pytest_model_matrix.models.kernels import FLOAT_PRODUCTS
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proof import form_of
from pytest_model_matrix.models.proto import GraphProto, ModelProto, NodeProto, node_label
from pytest_model_matrix.models.sessions import Session, open_session

# These finish a layer that an earlier node began.
_FINISHERS = frozenset({"BatchNormalization", "Clip", "Identity", "LeakyRelu", "Relu", "Softmax"})
_CLIPS = ("Clip", "Relu")
_SUFFIX = "_quantized"  # of a tensor's name in a QOperator model
# Where QOperator kernels take the scale of their output; its zero point follows.
_OUTPUT_SCALE = {
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearSoftmax": 3,
}
MOST_BYTES = 1 << 30  # for the two model files, and again for the tensors of one sample
_COPIES = 8  # parsing, editing and loading a model take about five times its size
_BYTES_A_VALUE = 8  # a float in each of two models
_LAYERS_SHOWN = 3
_CLOSE_DB = 3.0
_BROKEN_DB = 10.0


@dataclass(frozen=True)
class Tap:
    tensor: str  # the reference's name for it
    reader: NodeProto  # to add to the quantized model: gives that model's value in float, as `fed`

    @property
    def fed(self) -> str:
        return self.reader.output[0]


@dataclass(frozen=True)
class NoisyLayer:
    name: str
    sqnr: float  # in dB
    nodes: list[str]  # those to leave in float so that this rounding goes


def find_taps(quantized: GraphProto, reference: GraphProto) -> list[Tap]:
    """In the reference's order."""
    constants = Constants(reference)
    computed = (name for node in reference.node for name in node.output)
    order = [name for name in (*(it.name for it in reference.input), *computed) if name not in constants]
    known = set(order)
    computed_in_int8 = {name.removesuffix(_SUFFIX) for node in quantized.node for name in node.output}
    # A quantizer drops a Relu whose work the rounding does, and may keep the name of the tensor before it.
    clipped = (node for node in reference.node if node.op_type in _CLIPS)
    dropped = {node.input[0]: node.output[0] for node in clipped if node.output[0] not in computed_in_int8}
    readers: dict[str, NodeProto] = {}
    for names, reader in _quantized_tensors(quantized):
        if name := next((name for name in names if name in known), None):
            readers.setdefault(dropped.get(name, name), reader)
    # Other products give their result in float, under its old name. Tapping one before its Q would unfuse it.
    in_float = {name for node in quantized.node for name in node.output}
    if readers:
        in_float -= {node.input[0] for node in quantized.node if node.op_type in {"QuantizeLinear", *_CLIPS}}
    for node in reference.node:
        if node.op_type in FLOAT_PRODUCTS and node.output[0] in in_float:
            readers.setdefault(node.output[0], NodeProto(op_type="Identity", input=node.output[:1]))
    for name in _masked_scores(reference, constants, set(readers)):
        readers.pop(name, None)
    for name, reader in readers.items():
        reader.output.append(f"{name}/from_int8")
    return [Tap(name, readers[name]) for name in order if name in readers]


def show_taps(graph: GraphProto, taps: list[Tap]) -> None:
    """Make the quantized model give each tapped tensor."""
    for tap in taps:
        graph.node.append(tap.reader)
        graph.output.add(name=tap.fed)


def show_sizes(graph: GraphProto, taps: list[Tap]) -> list[str]:
    """Make the quantized model give only the size of each."""
    for tap in taps:
        graph.node.add(op_type="Size", input=tap.reader.input[:1], output=[f"{tap.fed}/size"])
        graph.output.add(name=f"{tap.fed}/size")
    return [f"{tap.fed}/size" for tap in taps]


def cut_at_taps(graph: GraphProto, taps: list[Tap]) -> None:
    """Make each layer of the reference read the quantized model's tensors, and give its own result."""
    fed = {tap.tensor: tap.fed for tap in taps}
    for node in graph.node:
        node.input[:] = [fed.get(name, name) for name in node.input]
    del graph.output[:]
    for tap in taps:
        add_input(graph, tap.fed)
        graph.output.add(name=tap.tensor)


def layer_names(reference: GraphProto, taps: list[Tap]) -> list[str]:
    """The node that does the work behind each tap: the Conv, and not the Relu after it."""
    producers = {name: node for node in reference.node for name in node.output}
    tapped = {tap.tensor for tap in taps}
    constants = Constants(reference)

    def name_of(tensor: str) -> str:
        node = producers.get(tensor)
        if node is None:
            return f"the input {tensor}"
        sources = [name for name in node.input if name and name not in constants]
        finishes = node.op_type in _FINISHERS or (node.op_type == "Add" and len(sources) == 1)
        if finishes and sources and sources[0] in producers and sources[0] not in tapped:
            return name_of(sources[0])
        return node_label(node)

    return [name_of(tap.tensor) for tap in taps]


def _masked_scores(reference: GraphProto, constants: Constants, tapped: set[str]) -> set[str]:
    """Attention scores that are judged after their Softmax. Before it, the mask's huge values pass for
    signal, and hide that rounding has wiped out the scores."""
    joined = {
        node.output[0]
        for node in reference.node
        if node.op_type in ("Add", "Where") and sum(name not in constants for name in node.input) > 1
    }
    softmaxes = (node for node in reference.node if node.op_type == "Softmax" and node.output[0] in tapped)
    return joined.intersection(node.input[0] for node in softmaxes)


def _quantized_tensors(graph: GraphProto) -> Iterator[tuple[list[str], NodeProto]]:
    """For each statically quantized tensor: the names that it may have in float, and its DQ."""
    dequantized = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        result = node.output[0]
        after = [dequantized[result]] if result in dequantized else []
        if node.op_type == "QuantizeLinear":
            reader = NodeProto(
                op_type="DequantizeLinear", domain=node.domain, input=[result, *node.input[1:]]
            )
            reader.attribute.extend(item for item in node.attribute if item.name == "axis")
            yield [node.input[0], *after], reader
        elif (first := _OUTPUT_SCALE.get(node.op_type)) and any(node.input[first : first + 1]):
            reader = NodeProto(op_type="DequantizeLinear", input=[result, *node.input[first : first + 2]])
            yield [*after, result.removesuffix(_SUFFIX)], reader


def rounding_nodes(
    quantized: GraphProto, reference: GraphProto, taps: list[Tap], layers: list[str]
) -> list[list[str]]:
    """The quantized nodes around each tap: a tensor is rounded for its maker, and for each reader."""
    dequantized = {node.output[0] for node in quantized.node if node.op_type == "DequantizeLinear"}
    # An integer kernel has another name than the node that it stands for.
    in_float = {
        node.name
        for node in quantized.node
        if not dequantized.issuperset(node.input[: 2 if node.op_type in FLOAT_PRODUCTS else 1])
    }
    readers: dict[str, list[str]] = {}
    for node in reference.node:
        for name in node.input:
            readers.setdefault(name, []).append(node.name)
    return [
        [
            name
            for name in (layer, *(readers.get(tap.tensor, ()) if tap.reader.op_type != "Identity" else ()))
            if name and name not in in_float
        ]
        for tap, layer in zip(taps, layers, strict=True)
    ]


def spare_bytes() -> int:
    return min(MOST_BYTES, machine.memory()[1] // _COPIES)


def noisy_layers(
    file: Path,
    float_file: Path | None,
    runtime: RuntimeKeys,
    work: Workload,
    indices: list[int],
    ranking: list[NoisyLayer],
    stop: threading.Event,
) -> Iterator[str]:
    """Adds every layer to `ranking`, the noisiest first."""
    most_bytes = spare_bytes()
    if sum(it.stat().st_size for it in (file, float_file) if it) > most_bytes:
        yield "the layers were not compared: the models are too large to hold twice"
        return
    quantized = load_model(file, weights=False)
    reference_file, reference, taps = _best_reference(quantized, file, float_file)
    if not taps:
        return
    if _tapped_values(file, taps, work, indices[0]) * _BYTES_A_VALUE > most_bytes:
        yield "the layers were not compared: the tensors of one sample are too large to hold at once"
        return

    names = layer_names(reference.graph, taps)
    nodes = rounding_nodes(quantized.graph, reference.graph, taps, names)
    show_taps(quantized.graph, taps)
    cut_at_taps(reference.graph, taps)
    # Another provider would compile a different graph, so the layers are those of the CPU.
    on_cpu = RuntimeKeys(level=runtime.level, session_options=runtime.session_options)
    int8 = _open(quantized, file, on_cpu, work)
    in_float = _open(reference, reference_file, AS_STORED, work)
    del quantized, reference
    ratios = _signal_to_noise(int8, in_float, taps, work, indices, stop, clips=reference_file == file)
    ranking += [NoisyLayer(names[at], ratios[at], nodes[at]) for at in _ranked(ratios)]
    if ranking:
        listed = ", then ".join(f"{it.name} (SQNR {it.sqnr:.1f} dB)" for it in ranking[:_LAYERS_SHOWN])
        yield f"most noise is added by: {listed}"


def _best_reference(
    quantized: ModelProto, file: Path, float_file: Path | None
) -> tuple[Path, ModelProto, list[Tap]]:
    """The float model if it names its tensors alike. Else a QDQ model's own layers, run in float, serve."""
    own_taps = [] if form_of(quantized).integer else find_taps(quantized.graph, quantized.graph)
    if float_file is not None:
        model = load_model(float_file, weights=False)
        taps = find_taps(quantized.graph, model.graph)
        if 2 * len(taps) >= len(own_taps):
            return float_file, model, taps
    return file, load_model(file, weights=False), own_taps


def _open(model: ModelProto, file: Path, runtime: RuntimeKeys, work: Workload) -> Session:
    contents = model.SerializeToString()
    return open_session(contents, runtime, threads=work.threads, name=file.name, weights_folder=file.parent)


def _tapped_values(file: Path, taps: list[Tap], work: Workload, index: int) -> int:
    model = load_model(file, weights=False)
    sizes = show_sizes(model.graph, taps)
    session = _open(model, file, AS_STORED, work)
    batch = next(session.batches(work.samples, 1, [index]))
    return int(sum(session.run(batch.feed, sizes).values()))


def _signal_to_noise(
    int8: Session,
    in_float: Session,
    taps: list[Tap],
    work: Workload,
    indices: list[int],
    stop: threading.Event,
    *,
    clips: bool,
) -> list[float]:
    """In dB, for each tap. With `clips`, the reference lacks the Relus whose work a Q does."""
    signal, noise = np.zeros(len(taps)), np.zeros(len(taps))
    fed = [tap.fed for tap in taps]
    own_inputs = [it for it in model_inputs(in_float) if it.name not in fed]
    ours = int8.batches(work.samples, 1, indices)
    for batch, their_batch in zip(ours, batches(work.samples, indices, own_inputs, 1), strict=True):
        found = int8.run(batch.feed, fed)
        expected = in_float.run({**their_batch.feed, **found})
        for position, tap in enumerate(taps):
            exact, rounded = expected.pop(tap.tensor), found.pop(tap.fed)
            if clips and rounded.min(initial=0) >= 0:
                exact = np.maximum(exact, 0)
            if exact.shape == rounded.shape:
                signal[position] += _energy(exact)
                noise[position] += _energy(rounded - exact)
        if stop.is_set():
            break
    return [
        10 * math.log10(s / n) if s > 0 and 0 < n < math.inf else math.inf
        for s, n in zip(signal, noise, strict=True)
    ]


def _energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _ranked(ratios: list[float]) -> list[int]:
    """The noisiest first. A broken layer gives later ones inputs they were not calibrated for, and so
    breaks them too: among those about as bad as the worst, the earliest leads."""
    order = sorted((it for it, ratio in enumerate(ratios) if math.isfinite(ratio)), key=ratios.__getitem__)
    if not order or ratios[order[0]] > _BROKEN_DB:
        return order
    earliest = min(it for it in order if ratios[it] <= max(ratios[order[0]], 0) + _CLOSE_DB)
    return [earliest, *(it for it in order if it != earliest)]
