"""Which nodes of a graph compute in integers, and which were meant to but compute in float."""

from collections import ChainMap, Counter
from collections.abc import Iterator, MutableMapping

from msgspec import Struct

from pytest_model_matrix.models.proto import (
    GraphProto,
    NodeProto,
    TensorProto,
    attribute,
    node_label,
    subgraphs,
)

QDQ_OPS = frozenset({"QuantizeLinear", "DequantizeLinear"})

# The kernels that do a model's multiplying. The other integer kernels are all named QLinear-something.
INTEGER_PRODUCTS = frozenset(
    {
        "ConvInteger",
        "DynamicQuantizeLSTM",
        "DynamicQuantizeMatMul",
        "MatMulInteger",
        "MatMulInteger16",
        "MatMulIntegerToFloat",
        "QAttention",
        "QGemm",
        "QLinearConv",
        "QLinearConvTranspose",
        "QLinearMatMul",
        "QOrderedAttention",
        "QOrderedMatMul",
    }
)
# Conv, Gemm and MatMul, and what the optimizer turns them into.
FLOAT_PRODUCTS = frozenset(
    {
        "Attention",
        "Conv",
        "FusedConv",
        "FusedGemm",
        "FusedMatMul",
        "FusedMatMulActivation",
        "Gemm",
        "GemmFastGelu",
        "MatMul",
        "NhwcConv",
        "NhwcFusedConv",
        "TransposeMatMul",
    }
)
# These hold quantized weights, which they may turn back into floats before multiplying.
PACKED_PRODUCTS = frozenset({"MatMulNBits", "MatMulBnb4", "MatMulFpQ4"})
PRODUCTS = INTEGER_PRODUCTS | FLOAT_PRODUCTS | PACKED_PRODUCTS

_INT8_ACCURACY_LEVEL = 4
_INT8_BLOCK_SIZES = range(16, 257)  # with any other, MatMulNBits unpacks its weights
_NARROW_TYPES = frozenset(
    number
    for name, number in TensorProto.DataType.items()
    if name.removeprefix("U") in ("INT2", "INT4", "INT8", "INT16")
)


class Kernels(Struct):
    """A census of one graph, its subgraphs included."""

    integer: dict[str, int] = {}  # by op type
    fallbacks: list[str] = []  # products that have quantized weights, yet compute in float
    unquantized: list[str] = []  # products that have float weights


def is_integer_kernel(node: NodeProto) -> bool:
    """Whether the node computes in integers. Converting to and from them does not count."""
    if node.op_type == "MatMulNBits":
        level, block = attribute(node, "accuracy_level"), attribute(node, "block_size")
        in_int8 = level is not None and level.i == _INT8_ACCURACY_LEVEL
        is_reordered = any(node.input[4:5])
        return in_int8 and not is_reordered and block is not None and block.i in _INT8_BLOCK_SIZES
    return node.op_type in INTEGER_PRODUCTS or node.op_type.startswith("QLinear")


def holds_integers(node: NodeProto) -> bool:
    """Whether the node is stored in its quantized form, as in dynamic, QOperator and weights-only models."""
    return is_integer_kernel(node) or node.op_type in PACKED_PRODUCTS


def count_kernels(graph: GraphProto) -> Kernels:
    kernels = Kernels()
    integer: Counter[str] = Counter()
    for node, weights in nodes_with_weights(graph):
        if is_integer_kernel(node):
            integer[node.op_type] += 1
        elif node.op_type in PACKED_PRODUCTS:
            kernels.fallbacks.append(node_label(node))
        elif node.op_type in FLOAT_PRODUCTS and weights is not None:
            (kernels.fallbacks if weights else kernels.unquantized).append(node_label(node))
    kernels.integer = dict(sorted(integer.items()))
    return kernels


def nodes_with_weights(
    graph: GraphProto, outer: MutableMapping[str, bool] | None = None
) -> Iterator[tuple[NodeProto, bool | None]]:
    """Each node, and whether a constant among its two factors is quantized; None if neither is constant."""
    # Every tensor that is computed from constants alone, and whether it comes from quantized ones.
    constants = ChainMap({it.name: it.data_type in _NARROW_TYPES for it in graph.initializer}, outer or {})
    for node in graph.node:
        factors = [constants[name] for name in node.input[:2] if name in constants]
        yield node, any(factors) if factors else None
        bodies = list(subgraphs(node))
        for body in bodies:
            yield from nodes_with_weights(body, constants)
        inputs = [name for name in node.input if name]
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t.data_type in _NARROW_TYPES
        elif inputs and not bodies and all(name in constants for name in inputs):
            quantized = node.op_type in QDQ_OPS or any(constants[name] for name in inputs)
            constants.update(dict.fromkeys(node.output, quantized))
