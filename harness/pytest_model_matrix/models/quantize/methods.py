"""The three methods, each a call of one of onnxruntime's quantizers on a model in memory."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from pytest_model_matrix.internals import of_onnxruntime
from pytest_model_matrix.models.constants import barrier
from pytest_model_matrix.models.kernels import INT8_ACCURACY_LEVEL
from pytest_model_matrix.models.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    all_nodes,
    attribute,
)
from pytest_model_matrix.models.quantize import DEFAULT_BLOCK_SIZE, Quantize
from pytest_model_matrix.models.quantize.calibration import Ranges
from pytest_model_matrix.models.quantize.float_model import QUANTIZABLE_PRODUCTS

_TYPES = {"int8": quantization.QuantType.QInt8, "uint8": quantization.QuantType.QUInt8}
_MAX_SHAPE_VALUES = 64  # larger initializers are weights, whose values no shape depends on
_ACTIVATION_STEPS = 255
_MAX_BIAS = 2**30  # half of the int32 accumulator, which must also hold the products


def static(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize, ranges: Ranges) -> ModelProto:
    _infer_types(model)
    typed = {it.name for it in (*model.graph.input, *model.graph.value_info, *model.graph.output)}
    for name in sorted(ranges.keys() - typed):  # ONNX cannot infer past onnxruntime's own ops
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    if keys.per_channel and keys.weight_type == "int8":
        quantize_channels(model.graph, nodes, ranges, limit=64 if keys.reduces_range else 127)
    chosen = {node.name for node in nodes}
    extremes = {name: (np.float32(low), np.float32(high)) for name, (low, high) in ranges.items()}
    result = of_onnxruntime.quantize_to_qdq(
        model,
        extremes,
        activation_qType=_TYPES[keys.activation_type or "uint8"],
        # QGemm can give floats, and logits rounded to 8 bits tie. A MatMul with a float output,
        # though, is fused with its bias into a float Gemm.
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        **_shared_arguments(nodes, keys),
    )
    _keep_the_rest_in_float(result.graph, chosen)
    return of_onnxruntime.sort_nodes(result)


def dynamic(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize) -> ModelProto:
    arguments = _shared_arguments(nodes, keys)
    arguments["nodes_to_quantize"] = _names_as_matmuls(nodes)
    arguments["op_types_to_quantize"].append("MatMul")
    _infer_types(model)
    result = of_onnxruntime.quantize_dynamically(
        model,
        activation_qType=_TYPES["uint8"],
        extra_options={
            "MatMulConstBOnly": True,
            "EnableSubgraph": True,
            "DefaultTensorType": TensorProto.FLOAT,
        },
        **arguments,
    )
    return of_onnxruntime.sort_nodes(result)


def weights_only(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize) -> ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    chosen = set(_names_as_matmuls(nodes))
    of_onnxruntime.split_gemms(model)
    quantizer = MatMulNBitsQuantizer(
        model,
        bits=4 if keys.weight_type == "int4" else 8,
        block_size=keys.block_size or DEFAULT_BLOCK_SIZE,
        is_symmetric=keys.weight_type != "uint8",
        accuracy_level=INT8_ACCURACY_LEVEL,
        nodes_to_exclude=[node.name for node in all_nodes(model.graph) if node.name not in chosen],
    )
    quantizer.process()
    return of_onnxruntime.sort_nodes(quantizer.model.model)


def _shared_arguments(nodes: Sequence[NodeProto], keys: Quantize) -> dict[str, Any]:
    return {
        "per_channel": bool(keys.per_channel),
        "reduce_range": keys.reduces_range,
        "weight_qType": _TYPES[keys.weight_type],
        "nodes_to_quantize": [node.name for node in nodes],
        "nodes_to_exclude": [],
        "op_types_to_quantize": sorted({node.op_type for node in nodes}),
    }


def _keep_the_rest_in_float(graph: GraphProto, chosen: set[str]) -> None:
    """On loading, onnxruntime would itself quantize a layer that lies between a DQ and a Q."""
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in list(graph.node):
        is_layer = node.op_type in ("Conv", "ConvTranspose", "Gemm")
        if is_layer and node.name not in chosen and node.input[0] in dequantized:
            copy = f"{node.output[0]}_float_input"
            graph.node.append(barrier(node.input[0], copy))
            node.input[0] = copy


def _names_as_matmuls(nodes: Sequence[NodeProto]) -> list[str]:
    """The nodes' names once the quantizer has split each Gemm into a MatMul and an Add."""
    return [f"{node.name}_MatMul" if node.op_type == "Gemm" else node.name for node in nodes]


def _infer_types(model: ModelProto) -> None:
    """Shape inference on a copy without the weights, which would be copied four times on the way."""
    graph = model.graph
    small = [it for it in graph.initializer if np.prod(it.dims) <= _MAX_SHAPE_VALUES]
    large = [it for it in graph.initializer if np.prod(it.dims) > _MAX_SHAPE_VALUES]
    inputs = [
        *graph.input,
        *(onnx.helper.make_tensor_value_info(it.name, it.data_type, it.dims) for it in large),
    ]
    outline = onnx.helper.make_model(
        onnx.helper.make_graph(graph.node, graph.name, inputs, graph.output, small, None, graph.value_info),
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=model.ir_version,
    )
    inferred = onnx.shape_inference.infer_shapes(outline).graph
    del graph.value_info[:]
    graph.value_info.extend(inferred.value_info)


def quantize_channels(graph: GraphProto, nodes: Sequence[NodeProto], ranges: Ranges, limit: int) -> None:
    """Quantize the products' weights to within `limit` of zero. Shared and unusual ones are left.

    onnxruntime's quantizer gives the same values, but loops over the channels in Python, which is most of
    its time. It takes weights that come from a DequantizeLinear as they are.
    """
    stored = {it.name: it for it in graph.initializer if it.data_type == TensorProto.FLOAT}
    readers = Counter(name for node in all_nodes(graph) for name in node.input)
    for node in nodes:
        if node.op_type not in QUANTIZABLE_PRODUCTS or node.input[0] not in ranges:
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
