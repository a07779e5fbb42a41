"""Per-channel int8 weights, a whole tensor at a time.

onnxruntime's quantizer gives the same values, but loops over the channels in Python, which is most of
its time. It takes weights that come from a DequantizeLinear as they are.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from onnx import helper, numpy_helper

from harness.inference.proto import GraphProto, NodeProto, TensorProto, all_nodes, attribute
from harness.inference.quantize.calibration import Ranges
from harness.inference.quantize.prepare import PRODUCTS

_ACTIVATION_STEPS = 255
_MAX_BIAS = 2**30  # half of the int32 accumulator, which must also hold the products


def quantize_channels(graph: GraphProto, nodes: Sequence[NodeProto], ranges: Ranges, limit: int) -> None:
    """Quantize the products' weights to within `limit` of zero. Shared and unusual ones are left."""
    stored = {it.name: it for it in graph.initializer if it.data_type == TensorProto.FLOAT}
    readers = Counter(name for node in all_nodes(graph) for name in node.input)
    for node in nodes:
        if node.op_type not in PRODUCTS or node.input[0] not in ranges:
            continue
        tensor = stored.get(node.input[1])
        if tensor is None or readers[tensor.name] > 1 or (node.op_type != "Conv" and len(tensor.dims) != 2):
            continue
        weights, axis = numpy_helper.to_array(tensor), _channel_axis(node)
        others = tuple(it for it in range(weights.ndim) if it != axis)
        scales = np.abs(weights).max(axis=others).astype(np.float64) / limit

        # The bias is stored in steps of input scale times weight scale, which a dead channel makes tiny.
        low, high = ranges[node.input[0]]
        if node.input[2:] and node.input[2] in stored and low < high:
            bias = np.abs(numpy_helper.to_array(stored[node.input[2]]))
            bias = bias.reshape(-1) if bias.size == scales.size else bias.max()
            scales = np.maximum(scales, bias / ((high - low) / _ACTIVATION_STEPS) / _MAX_BIAS)
        scales = np.where(scales < np.finfo(np.float32).tiny, 1, scales).astype(np.float32)

        parts = {
            "quantized": np.rint(weights / np.expand_dims(scales, others)).astype(np.int8),
            "scale": scales,
            "zero_point": np.zeros(len(scales), np.int8),
        }
        inputs = [f"{tensor.name}_{part}" for part in parts]
        graph.initializer.extend(map(numpy_helper.from_array, parts.values(), inputs))
        name = f"{tensor.name}_DequantizeLinear"
        node.input[1] = f"{name}_Output"
        graph.node.append(helper.make_node("DequantizeLinear", inputs, [node.input[1]], name, axis=axis))


def _channel_axis(node: NodeProto) -> int:
    transposed = attribute(node, "transB")
    return 0 if node.op_type == "Conv" or (transposed is not None and transposed.i) else 1
