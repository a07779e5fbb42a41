"""Which nodes of a graph compute in integers, and which were meant to but compute in float."""

import math
from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import NamedTuple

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
    {"ConvInteger", "QLinearConv", "QLinearConvTranspose"}
    | {"DynamicQuantizeMatMul", "MatMulInteger", "MatMulInteger16", "MatMulIntegerToFloat"}
    | {"QGemm", "QLinearMatMul", "QOrderedMatMul"}
    | {"DynamicQuantizeLSTM", "QAttention", "QOrderedAttention", "QOrderedLongformerAttention"}
)
# ONNX's, and what onnxruntime's optimizers turn them into.
FLOAT_PRODUCTS = frozenset(
    {"Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "CausalConvWithState", "VarlenCausalConvWithState"}
    | {"ConvTranspose", "ConvTransposeWithDynamicPads", "DeformConv", "WordConvEmbedding"}
    | {"Gemm", "FusedGemm", "GemmFastGelu", "GemmFloat8", "Einsum", "MoE"}
    | {"MatMul", "FusedMatMul", "FusedMatMulActivation", "SparseToDenseMatMul", "TransposeMatMul"}
    | {"Attention", "DecoderAttention", "DecoderMaskedSelfAttention", "LongformerAttention"}
    | {"PackedAttention", "AttnLSTM", "GRU", "LSTM", "RNN"}
)
# These hold quantized weights, which they may turn back into floats before multiplying.
PACKED_PRODUCTS = frozenset(
    {"MatMulNBits", "MatMulNBitsMlp", "MatMulNBitsQkv", "MatMulNBitsQLoRA", "MatMulPacked"}
    | {"MatMulBnb4", "MatMulFpQ4", "MatMulBlockQuantizedFp4Weight", "MatMulBlockQuantizedFp8Weight"}
    | {"MoEPacked", "QMoE"}
)
PRODUCTS = INTEGER_PRODUCTS | FLOAT_PRODUCTS | PACKED_PRODUCTS

# Where the factors are among a product's inputs, if they are not the first two.
_FACTORS = {
    **dict.fromkeys(("QGemm", "QLinearConv", "QLinearConvTranspose", "QLinearMatMul"), slice(0, 4, 3)),
    **dict.fromkeys(("AttnLSTM", "DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"), slice(1, 3)),
    "DecoderAttention": slice(2, 4),
    "Einsum": slice(None),
    "MoE": slice(2, 7, 2),
    "QOrderedAttention": slice(5, 8),
    "QOrderedLongformerAttention": slice(2, 3),
    "QOrderedMatMul": slice(0, 3, 2),
}
INT8_ACCURACY_LEVEL = 4  # at any other, MatMulNBits unpacks its weights to floats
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
    integer_weights: int = 0  # the number of weights in the products that compute in integers
    float_weights: int = 0  # and in the other products
    has_products: bool = False

    @property
    def proving(self) -> set[str]:
        """The op types that show int8 at work. An integer activation between float products does not."""
        return self.integer.keys() & PRODUCTS if self.has_products else set(self.integer)


class Weight(NamedTuple):
    """A tensor that is computed from constants alone."""

    size: int
    is_quantized: bool
    stored_type: int | None = None  # unless it is computed


def is_integer_kernel(node: NodeProto) -> bool:
    """Whether the node asks to compute in integers. Converting to and from them does not count."""
    if node.op_type == "MatMulNBits":
        level = attribute(node, "accuracy_level")
        return level is not None and level.i == INT8_ACCURACY_LEVEL and not any(node.input[4:5])
    return node.op_type in INTEGER_PRODUCTS or node.op_type.startswith("QLinear")


def holds_integers(node: NodeProto) -> bool:
    """Whether the node is stored in its quantized form, as in dynamic, QOperator and weights-only models."""
    return is_integer_kernel(node) or node.op_type in PACKED_PRODUCTS


def count_kernels(
    graph: GraphProto, confirm_packed: Callable[[NodeProto, Mapping[str, Weight]], bool] = lambda *_: True
) -> Kernels:
    """`confirm_packed` says whether a packed product that asks for integers gets them."""
    kernels = Kernels()
    integer: Counter[str] = Counter()
    for node, constants in _nodes_with_constants(graph, {}):
        is_packed = node.op_type in PACKED_PRODUCTS
        is_integer = is_integer_kernel(node) and (not is_packed or confirm_packed(node, constants))
        if is_integer:
            integer[node.op_type] += 1
        if node.op_type not in PRODUCTS:
            continue
        kernels.has_products = True
        factors = node.input[1:] if is_packed else node.input[_FACTORS.get(node.op_type, slice(2))]
        weights = [constants[name] for name in factors if name in constants]
        size = _declared_size(node) or sum(it.size for it in weights)
        if is_integer:
            kernels.integer_weights += size
            continue
        kernels.float_weights += size
        if is_packed or any(it.is_quantized for it in weights):
            kernels.fallbacks.append(node_label(node))
        elif weights:
            kernels.unquantized.append(node_label(node))
    kernels.integer = dict(sorted(integer.items()))
    return kernels


def _declared_size(node: NodeProto) -> int:
    """Packed weights share their bytes, so the node says how many there are."""
    rows, columns = attribute(node, "K"), attribute(node, "N")
    return rows.i * columns.i if rows is not None and columns is not None else 0


def _nodes_with_constants(
    graph: GraphProto, outer: MutableMapping[str, Weight]
) -> Iterator[tuple[NodeProto, Mapping[str, Weight]]]:
    constants = ChainMap({it.name: _stored(it) for it in graph.initializer}, outer)
    for sparse in graph.sparse_initializer:
        constants[sparse.values.name] = _stored(sparse.values)._replace(size=math.prod(sparse.dims))
    for node in graph.node:
        yield node, constants
        bodies = list(subgraphs(node))
        for body in bodies:
            yield from _nodes_with_constants(body, constants)
        inputs = [name for name in node.input if name]
        if node.op_type == "Constant":
            constants[node.output[0]] = _stored(node.attribute[0].t)
        elif inputs and not bodies and all(name in constants for name in inputs):
            sizes = [constants[name].size for name in inputs]
            size = sum(sizes) if node.op_type == "Concat" else max(sizes) // len(node.output)
            quantized = node.op_type in QDQ_OPS or any(constants[name].is_quantized for name in inputs)
            constants.update(dict.fromkeys(node.output, Weight(size, quantized)))


def _stored(tensor: TensorProto) -> Weight:
    return Weight(math.prod(tensor.dims), tensor.data_type in _NARROW_TYPES, tensor.data_type)
