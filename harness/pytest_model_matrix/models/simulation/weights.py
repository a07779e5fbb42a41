"""Packing convolutions' weights for onnxruntime's blocked kernels, in the memory where they were dequantized.

The optimizer packs them the same way, but through several copies and a file.
"""

from pathlib import Path

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.models.constants import Constants, add_input, prune
from pytest_model_matrix.models.onnx_files import load_model, pointing_at_weights
from pytest_model_matrix.models.proto import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    attribute,
    replace_nodes,
    tensor_names,
    unused_name,
)
from pytest_model_matrix.models.sessions import open_session
from pytest_model_matrix.models.simulation.layout import BLOCKED_DOMAIN, FROM_BLOCKS, TO_BLOCKS

_BLOCK_SIZES = (16, 8)  # channels; with AVX-512, and without
_PROBE_SHAPE = (32, 48, 2, 3)


def pack_convolutions(file: Path, scratch: Path) -> tuple[bytes | None, dict[str, Array]]:
    """The model with blocked convolutions in the place of those that need nothing else of the optimizer.

    Their weights have become inputs, whose values come second. No model is returned if there are none.
    """
    pointing = pointing_at_weights(file)
    model = ModelProto.FromString(pointing) if pointing else load_model(file, weights=False)
    graph = model.graph
    constants = Constants(graph)
    chosen = {
        node.output[0]: node.input[1]
        for node in _only_rounded(graph)
        if node.input[1] in constants.dequantized
    }
    if not chosen or not (block := _block_size(scratch)):
        return None, {}
    taken = tensor_names(graph)
    inputs, packed = {}, {}
    for name, values in constants.evaluate(sorted(set(chosen.values())), model, file).items():
        if values.dtype == np.float32 and values.ndim == 4 and not any(it % block for it in values.shape[:2]):
            inputs[name] = unused_name(f"{name}/packed", taken)
            packed[inputs[name]] = _pack(values, block)
            add_input(graph, inputs[name], shape=values.shape)
    nodes = []
    for node in graph.node:
        weights = inputs.get(chosen.get(node.output[0], ""))
        nodes += _blocked(node, weights, len(packed[weights]), taken) if weights else [node]
    replace_nodes(graph, nodes)
    prune(graph)
    return model.SerializeToString() if packed else None, packed


def _only_rounded(graph: GraphProto) -> list[NodeProto]:
    """The convolutions without groups whose result no node reads that could be folded into them."""
    read = {name for node in graph.node if node.op_type != "QuantizeLinear" for name in node.input}
    convolutions = (node for node in graph.node if (node.domain, node.op_type) == ("", "Conv"))
    return [
        node
        for node in convolutions
        if node.output[0] not in read and (not (groups := attribute(node, "group")) or groups.i == 1)
    ]


def _blocked(convolution: NodeProto, weights: str, channels: int, taken: set[str]) -> list[NodeProto]:
    (source, _, *bias), [result] = convolution.input, convolution.output
    before, after = (unused_name(f"{result}/{side}", taken) for side in ("before", "after"))
    count = AttributeProto(name="channels", type=AttributeProto.INT, i=channels)
    steps = [
        (TO_BLOCKS, [source], before, []),
        ("Conv", [before, weights, *bias], after, convolution.attribute),
        (FROM_BLOCKS, [after], result, [count]),
    ]
    return [
        NodeProto(domain=BLOCKED_DOMAIN, op_type=op_type, input=inputs, output=[output], attribute=settings)
        for op_type, inputs, output, settings in steps
    ]


def _pack(weights: Array, block: int) -> Array:
    """In place. The order becomes: output block, input block, row, column, input, output."""
    outputs, inputs, *_ = weights.shape
    for filters in weights.reshape(outputs // block, block, inputs // block, block, -1):
        filters.reshape(-1)[:] = filters.transpose(1, 3, 2, 0).ravel()
    return weights


def _block_size(scratch: Path) -> int | None:
    """That with which `_pack` gives what this onnxruntime's optimizer does on this CPU, if there is one."""
    weights = np.arange(np.prod(_PROBE_SHAPE), dtype=np.float32).reshape(_PROBE_SHAPE)
    model = ModelProto(ir_version=8)
    model.opset_import.add(version=17)
    model.graph.node.add(op_type="Conv", input=["x", "w"], output=["y"])
    model.graph.initializer.add(
        name="w", data_type=TensorProto.FLOAT, dims=weights.shape, raw_data=weights.tobytes()
    )
    add_input(model.graph, "x", shape=(1, *weights.shape[1:]))
    model.graph.output.add(name="y")
    saved = scratch / "probe.onnx"
    open_session(model.SerializeToString(), optimized=saved)
    theirs = [it.raw_data for it in load_model(saved).graph.initializer]
    saved.unlink()
    return next((it for it in _BLOCK_SIZES if [_pack(weights.copy(), it).tobytes()] == theirs), None)
