"""ConvInteger, for a quantized convolution whose output has no known range, and so stays in float."""

from collections import defaultdict

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.models.constants import prune
from pytest_model_matrix.models.paddle.writer import UNSIGNED_ZERO, new_attribute, tensor, unsigned
from pytest_model_matrix.models.proto import GraphProto, NodeProto, TensorProto, replace_nodes


def unranged_convolutions(graph: GraphProto) -> list[NodeProto]:
    """Those that onnxruntime would run in float, as its integer Conv must round its output."""
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    outputs = {it.name for it in graph.output}

    def is_rounded(name: str) -> bool:
        if len(readers[name]) != 1 or name in outputs:
            return False
        reader = readers[name][0]
        return reader.op_type == "QuantizeLinear" or (
            reader.op_type == "Relu" and is_rounded(reader.output[0])
        )

    convolutions = (node for node in graph.node if node.op_type == "Conv" and len(node.input) == 3)
    return [it for it in convolutions if dequantized.issuperset(it.input) and not is_rounded(it.output[0])]


def use_conv_integer(graph: GraphProto) -> None:
    unranged = {node.name for node in unranged_convolutions(graph)}
    producers = {node.output[0]: node for node in graph.node}
    stored = {it.name: it for it in graph.initializer}

    def values(name: str, dtype: str) -> Array:
        return np.frombuffer(stored[name].raw_data, dtype).reshape(stored[name].dims)

    def replacement(conv: NodeProto) -> list[NodeProto]:
        x, weights, bias = (producers[name].input for name in conv.input)
        is_signed = stored[weights[0]].data_type == TensorProto.INT8
        step = values(bias[1], "float32").reshape(-1, 1, 1)
        constants = {
            # Unsigned weights cannot saturate on any CPU.
            "weights": unsigned(values(weights[0], "int8")) if is_signed else values(weights[0], "uint8"),
            "zero": np.array(UNSIGNED_ZERO, np.uint8),
            "step": step,
            "bias": values(bias[0], "int32").reshape(-1, 1, 1).astype(np.float32) * step,
        }
        own = {part: f"{conv.name}/integer/{part}" for part in (*constants, "sums", "floats", "scaled")}
        graph.initializer.extend(tensor(own[part], array) for part, array in constants.items())
        nodes = [
            NodeProto(op_type="ConvInteger", name=conv.name, attribute=conv.attribute),
            NodeProto(op_type="Cast", input=[own["sums"]], output=[own["floats"]]),
            NodeProto(op_type="Mul", input=[own["floats"], own["step"]], output=[own["scaled"]]),
            NodeProto(op_type="Add", input=[own["scaled"], own["bias"]], output=conv.output),
        ]
        nodes[0].input.extend([x[0], own["weights"], x[2], own["zero"]])
        nodes[0].output.append(own["sums"])
        nodes[1].attribute.append(new_attribute("to", TensorProto.FLOAT))
        return nodes

    nodes = (new for old in graph.node for new in (replacement(old) if old.name in unranged else [old]))
    replace_nodes(graph, nodes)
    prune(graph)
