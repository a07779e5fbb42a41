"""The three methods, each a call of one of onnxruntime's quantizers on a model in memory.

Its `quantize_static` and `quantize_dynamic` write beside their input, and save and load the model
several times over, so the classes behind them are used instead.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
from onnxruntime.quantization.quant_utils import add_infer_metadata

from harness.inference.constants import barrier
from harness.inference.proto import GraphProto, ModelProto, NodeProto, TensorProto, all_nodes
from harness.inference.quantize.calibration import Ranges
from harness.inference.quantize.channels import quantize_channels
from harness.matrix.keys.models import Quantize

_TYPES = {"int8": quantization.QuantType.QInt8, "uint8": quantization.QuantType.QUInt8}
_DEFAULT_BLOCK_SIZE = 32
_COMPUTE_IN_INT8 = 4  # at any other accuracy level, MatMulNBits unpacks its weights to floats
_MAX_SHAPE_VALUES = 64  # larger initializers are weights, whose values no shape depends on


def static(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize, ranges: Ranges) -> ModelProto:
    _infer_types(model)
    typed = {it.name for it in (*model.graph.input, *model.graph.value_info, *model.graph.output)}
    for name in sorted(ranges.keys() - typed):  # ONNX cannot infer past onnxruntime's own ops
        model.graph.value_info.append(onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    if keys.per_channel and keys.weight_type == "int8":
        quantize_channels(model.graph, nodes, ranges, limit=64 if keys.reduces_range else 127)
    extremes = {name: (np.float32(low), np.float32(high)) for name, (low, high) in ranges.items()}
    quantizer = quantization.QDQQuantizer(
        model,
        activation_qType=_TYPES[keys.activation_type or "uint8"],
        tensors_range=quantization.TensorsData(quantization.CalibrationMethod.MinMax, extremes),
        # QGemm can give floats, and logits rounded to 8 bits tie. A MatMul with a float output,
        # though, is fused with its bias into a float Gemm.
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},
        **_shared_arguments(nodes, keys),
    )
    chosen = {node.name for node in nodes}
    result: ModelProto = quantizer.quantize_model()
    _keep_the_rest_in_float(result.graph, chosen)
    return _sorted(result)


def dynamic(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize) -> ModelProto:
    arguments = _shared_arguments(nodes, keys)
    arguments["nodes_to_quantize"] = _names_as_matmuls(nodes)
    arguments["op_types_to_quantize"].append("MatMul")
    _infer_types(model)
    quantizer = ONNXQuantizer(
        model,
        mode=quantization.QuantizationMode.IntegerOps,
        static=False,
        activation_qType=_TYPES["uint8"],
        tensors_range=None,
        extra_options={
            "MatMulConstBOnly": True,
            "EnableSubgraph": True,
            "DefaultTensorType": TensorProto.FLOAT,
        },
        **arguments,
    )
    result: ModelProto = quantizer.quantize_model()
    return _sorted(result)


def weights_only(model: ModelProto, nodes: Sequence[NodeProto], keys: Quantize) -> ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    chosen = set(_names_as_matmuls(nodes))
    wrapped = ONNXModel(model)
    wrapped.replace_gemm_with_matmul()
    quantizer = MatMulNBitsQuantizer(
        wrapped.model,
        bits=4 if keys.weight_type == "int4" else 8,
        block_size=keys.block_size or _DEFAULT_BLOCK_SIZE,
        is_symmetric=keys.weight_type != "uint8",
        accuracy_level=_COMPUTE_IN_INT8,
        nodes_to_exclude=[node.name for node in all_nodes(wrapped.model.graph) if node.name not in chosen],
    )
    quantizer.process()
    return _sorted(quantizer.model.model)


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
    add_infer_metadata(model)


def _sorted(model: ModelProto) -> ModelProto:
    ONNXModel(model).topological_sort()
    return model
