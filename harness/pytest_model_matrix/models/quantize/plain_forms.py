"""Rewriting layers, with no change to what they compute, into the forms that the quantizers get right."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from onnx import numpy_helper
from onnx.helper import make_node, tensor_dtype_to_np_dtype

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.models.constants import prune
from pytest_model_matrix.models.proto import (
    GraphProto,
    NodeProto,
    TensorProto,
    all_graphs,
    attribute,
    subgraphs,
    tensor_names,
    unused_name,
)

Stored = ChainMap[str, TensorProto]


def nodes_in_scope(
    graph: GraphProto, outer: Stored | None = None
) -> Iterator[tuple[NodeProto, GraphProto, Stored]]:
    """Each node, the graph that holds it, and the initializers that it can see."""
    stored = ChainMap({it.name: it for it in graph.initializer}, outer or {})
    for node in list(graph.node):
        yield node, graph, stored
        for body in subgraphs(node):
            yield from nodes_in_scope(body, stored)


def normalize_gemms(graph: GraphProto, *, as_matmuls: bool) -> None:
    """The quantizers take `alpha` and `beta` for 1, and a bias for a vector.

    Those that make MatMuls of Gemms also transpose the weights in place, whoever else reads them.
    """
    taken = tensor_names(graph)
    for node, scope, stored in nodes_in_scope(graph):
        if node.op_type != "Gemm" or node.input[1] not in stored:
            continue
        alpha, beta, transposed = (attribute(node, name) for name in ("alpha", "beta", "transB"))
        weights = stored[node.input[1]]
        is_transposed = transposed is not None and bool(transposed.i)
        columns = weights.dims[0 if is_transposed else 1]
        factor = 1 if alpha is None else alpha.f
        if factor != 1 or (is_transposed and as_matmuls):
            values = numpy_helper.to_array(weights)
            if transposed is not None and is_transposed and as_matmuls:
                values, transposed.i = values.T, 0
            _replace_input(node, 1, (values * factor).astype(values.dtype), scope, taken)
            if alpha is not None:
                alpha.f = 1
        if not any(node.input[2:]):
            del node.input[2:]  # an empty name
            continue
        factor = 1 if beta is None else beta.f
        bias = numpy_helper.to_array(stored[node.input[2]]) if node.input[2] in stored else None
        if bias is None or (bias.ndim == 2 and len(bias) > 1):
            _split_off_bias(node, np.array(factor, tensor_dtype_to_np_dtype(weights.data_type)), scope, taken)
        elif factor != 1 or bias.shape != (columns,):
            row = np.broadcast_to(bias.reshape(-1), columns)
            _replace_input(node, 2, (row * factor).astype(bias.dtype), scope, taken)
        if beta is not None:
            beta.f = 1
    prune_all(graph)


def _split_off_bias(gemm: NodeProto, factor: Array, scope: GraphProto, taken: set[str]) -> None:
    """Add it in a node of its own, as no integer kernel takes one that is computed or has several rows."""
    result = gemm.output[0]
    product, beta, bias = (unused_name(f"{result}_{it}", taken) for it in ("product", "beta", "bias"))
    scope.initializer.append(numpy_helper.from_array(factor, beta))
    after = list(scope.node).index(gemm) + 1
    scope.node.insert(after, make_node("Add", [product, bias], [result], product))
    scope.node.insert(after, make_node("Mul", [gemm.input.pop(), beta], [bias], bias))
    gemm.output[0] = product


def localize_conv_weights(graph: GraphProto) -> None:
    """The dynamic quantizer looks for a Conv's weights only in the graph that holds the node."""
    taken = tensor_names(graph)
    for node, scope, stored in nodes_in_scope(graph):
        if node.op_type == "Conv" and node.input[1] in stored and node.input[1] not in stored.maps[0]:
            _replace_input(node, 1, numpy_helper.to_array(stored[node.input[1]]), scope, taken)
    prune_all(graph)


def _replace_input(node: NodeProto, position: int, values: Array, scope: GraphProto, taken: set[str]) -> None:
    node.input[position] = unused_name(f"{node.input[position]}_of_{node.output[0]}", taken)
    scope.initializer.append(numpy_helper.from_array(values, node.input[position]))


def prune_all(graph: GraphProto) -> None:
    for scope in reversed(list(all_graphs(graph))):
        prune(scope)


def channel_axis(product: NodeProto) -> int:
    """Of its weights."""
    transposed = attribute(product, "transB")
    return 0 if product.op_type == "Conv" or (transposed is not None and transposed.i) else 1


def weights_without_channels(graph: GraphProto, nodes: Iterable[NodeProto]) -> set[str]:
    """Kernels take a scale for each channel only for a matrix on the right, and along one axis."""
    ranks = {it.name: len(it.dims) for it in graph.initializer if it.data_type == TensorProto.FLOAT}
    axes: dict[str, set[int | None]] = defaultdict(set)
    for node in nodes:
        if node.op_type in ("Gather", "Gemm", "MatMul"):  # a Gather may read tied embeddings
            axes[node.input[0]].add(None)
        if node.op_type in ("Gemm", "MatMul"):
            axes[node.input[1]].add(channel_axis(node) if ranks.get(node.input[1]) == 2 else None)
    return {name for name, found in axes.items() if name in ranks and (None in found or len(found) > 1)}
