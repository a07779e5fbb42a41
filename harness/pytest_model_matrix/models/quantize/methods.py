"""The three methods, each a call of one of onnxruntime's quantizers on a model in memory."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from pytest_model_matrix.display import some_of
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.internals import of_onnxruntime
from pytest_model_matrix.models.constants import barrier
from pytest_model_matrix.models.kernels import INT8_ACCURACY_LEVEL
from pytest_model_matrix.models.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    all_graphs,
    all_nodes,
    tensor_names,
)
from pytest_model_matrix.models.quantize import DEFAULT_BLOCK_SIZE, Derivation, Quantize
from pytest_model_matrix.models.quantize.bodies import inner_layers, replace_inner_layers
from pytest_model_matrix.models.quantize.calibration import Ranges
from pytest_model_matrix.models.quantize.float_model import QUANTIZABLE_PRODUCTS
from pytest_model_matrix.models.quantize.marks import MARK, mark_names, unmark_names
from pytest_model_matrix.models.quantize.plain_forms import (
    channel_axis,
    localize_conv_weights,
    nodes_in_scope,
    normalize_gemms,
    prune_all,
    weights_without_channels,
)
from pytest_model_matrix.models.quantize.selection import ACTIVATIONS

_TYPES = {"int8": quantization.QuantType.QInt8, "uint8": quantization.QuantType.QUInt8}
_MAX_SHAPE_VALUES = 64  # larger initializers are weights, whose values no shape depends on
_ACTIVATION_STEPS = 255
_MAX_BIAS = 2**30  # half of the int32 accumulator, which must also hold the products


def apply_method(
    model: ModelProto, nodes: Sequence[NodeProto], ranges: Ranges, derivation: Derivation
) -> ModelProto:
    """`nodes` are the model's own, and the model is used up."""
    keys = derivation.keys
    normalize_gemms(model.graph, as_matmuls=keys.method != "static")
    if keys.method == "dynamic":
        localize_conv_weights(model.graph)
    mark_names(model.graph)
    logging.getLogger().addFilter(_is_worth_logging)
    try:
        match keys.method:
            case "static":
                model = _static(model, nodes, derivation, {name + MARK: it for name, it in ranges.items()})
            case "dynamic":
                model = _dynamic(model, nodes, keys)
            case "weights":
                model = _weights_only(model, nodes, keys)
    except (ValueError, RuntimeError, TypeError, AssertionError) as error:
        cause = str(error).replace(MARK, "")
        raise Failure(f"onnxruntime cannot quantize {derivation.model_name}: {cause}") from None
    unmark_names(model.graph)
    return model


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # The quantizer warns of every weight that it finds already quantized.
    return "_DequantizeLinear_Output. Skip to quantize" not in record.getMessage()


def _static(
    model: ModelProto, nodes: Sequence[NodeProto], derivation: Derivation, ranges: Ranges
) -> ModelProto:
    keys = derivation.keys
    in_bodies = {node.output[0] for node, _, _ in inner_layers(model.graph)}
    inner = [node for node in nodes if node.output[0] in in_bodies]
    nodes = [node for node in nodes if node.output[0] not in in_bodies]
    reached = {node.output[0] for node in inner if any(ranges[node.input[0]])}
    if missed := [node.name.replace(MARK, "") for node in inner if node.output[0] not in reached]:
        derivation.notes.append(f"left in float, as no calibration sample reached them: {some_of(missed)}")

    def quantize_layer(alone: ModelProto) -> ModelProto:
        own = ranges.keys() & tensor_names(alone.graph)
        return _to_qdq(alone, list(alone.graph.node), keys, {name: ranges[name] for name in own})

    if reached:
        replace_inner_layers(model, reached, quantize_layer)
        prune_all(model.graph)
    outer = {name for node in model.graph.node for name in (*node.input, *node.output)} & ranges.keys()
    return _to_qdq(model, nodes, keys, {name: ranges[name] for name in outer}) if nodes else model


def _to_qdq(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize, ranges: Ranges) -> ModelProto:
    # A tensor that was always zero gets an arbitrary range, which would not clamp as its activation does.
    nodes = [it for it in nodes if it.op_type not in ACTIVATIONS or any(ranges.get(it.output[0], ()))]
    _infer_types(model)
    typed = {it.name for it in (*model.graph.input, *model.graph.value_info, *model.graph.output)}
    for name in sorted(ranges.keys() - typed):  # ONNX cannot infer past onnxruntime's own ops
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    if keys.per_channel and keys.weight_type == "int8":
        quantize_channels(model.graph, nodes, ranges, limit=64 if keys.reduces_range else 127)
    chosen = {node.name for node in nodes}
    extremes = {name: (np.float32(low), np.float32(high)) for name, (low, high) in ranges.items()}
    activation_type = _TYPES[keys.activation_type or "uint8"]
    # An override makes a weight per-tensor. Kernels take a left factor only in the type of an activation.
    on_the_left = {node.input[0] for node in nodes if node.op_type in ("Gemm", "MatMul")}
    overrides = {
        name: [{"quant_type": activation_type if name in on_the_left else _TYPES[keys.weight_type]}]
        for name in weights_without_channels(model.graph, nodes)
    }
    result = of_onnxruntime.quantize_to_qdq(
        model,
        extremes,
        activation_qType=activation_type,
        # QGemm can give floats, and logits rounded to 8 bits tie. A MatMul with a float output,
        # though, is fused with its bias into a float Gemm.
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"], "TensorQuantOverrides": overrides},
        **_shared_arguments(nodes, keys),
    )
    _keep_the_rest_in_float(result.graph, chosen)
    _part_gemms_from_float_activations(result.graph, chosen)
    return of_onnxruntime.sort_nodes(result)


def _dynamic(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize) -> ModelProto:
    if keys.per_channel:  # the quantizer would take a vector's values for channels
        vectors = {
            it.name for scope in all_graphs(model.graph) for it in scope.initializer if len(it.dims) == 1
        }
        nodes = [node for node in nodes if node.op_type != "MatMul" or node.input[1] not in vectors]
    if not nodes:  # to the quantizer, none means all
        return model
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
    _repeat_channels_for_each_matrix(result.graph)
    return of_onnxruntime.sort_nodes(result)


def _repeat_channels_for_each_matrix(graph: GraphProto) -> None:
    """For weights [..., K, N], the kernels take scales and zero points as [..., 1, N] and not as [N]."""
    for node, _, stored in nodes_in_scope(graph):
        weights = stored.get(node.input[1]) if node.op_type == "MatMulInteger" else None
        if weights is None or len(weights.dims) <= 2:
            continue
        for name in (node.input[3], f"{weights.name.removesuffix('_quantized')}_scale"):
            if len(stored[name].dims) == 1:
                shape = (*weights.dims[:-2], 1, weights.dims[-1])
                values = np.broadcast_to(numpy_helper.to_array(stored[name]), shape)
                stored[name].CopyFrom(numpy_helper.from_array(values, name))


def _weights_only(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize) -> ModelProto:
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


def _part_gemms_from_float_activations(graph: GraphProto, chosen: set[str]) -> None:
    """Unless a Q follows a Gemm's Relu or Clip, onnxruntime fuses the two into a kernel that is float."""
    read_in_float = {name for it in graph.node if it.op_type != "QuantizeLinear" for name in it.input}
    read_in_float.update(it.name for it in graph.output)
    gemms = {it.output[0] for it in graph.node if it.op_type == "Gemm" and it.name in chosen}
    for node in list(graph.node):
        if node.op_type in ACTIVATIONS and node.input[0] in gemms and node.output[0] in read_in_float:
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
        weights, axis = numpy_helper.to_array(tensor), channel_axis(node)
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
