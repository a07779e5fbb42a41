"""ONNX's protobuf classes without the second that `import onnx` takes, and ways to walk a graph."""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pytest_model_matrix.internals.of_onnx import protobuf_classes

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "TensorProto",
    "all_graphs",
    "all_nodes",
    "attribute",
    "node_label",
    "replace_nodes",
    "subgraphs",
    "tensor_names",
    "unused_name",
]


if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
else:
    _classes = protobuf_classes()
    AttributeProto = _classes["AttributeProto"]
    FunctionProto = _classes["FunctionProto"]
    GraphProto = _classes["GraphProto"]
    ModelProto = _classes["ModelProto"]
    NodeProto = _classes["NodeProto"]
    TensorProto = _classes["TensorProto"]


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The bodies of an If, a Loop or a Scan."""
    for item in node.attribute:
        if item.HasField("g"):
            yield item.g
        yield from item.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """The graph and every graph inside it, outer ones first."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from all_graphs(body)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for scope in all_graphs(graph):
        yield from scope.node


def replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    """`nodes` may include the graph's own."""
    replaced = len(graph.node)
    graph.node.extend(list(nodes))
    del graph.node[:replaced]


def attribute(node: NodeProto, name: str) -> AttributeProto | None:
    return next((item for item in node.attribute if item.name == name), None)


def tensor_names(graph: GraphProto) -> set[str]:
    """All that the graph and its subgraphs mention."""
    names = {name for node in all_nodes(graph) for name in (*node.input, *node.output) if name}
    for scope in all_graphs(graph):
        names.update(it.name for it in (*scope.input, *scope.output, *scope.value_info))
        names.update(it.name for it in scope.initializer)
        names.update(it.values.name for it in scope.sparse_initializer)
    return names


def unused_name(wanted: str, taken: set[str]) -> str:
    """`wanted`, with a number if it needs one. The result is added to `taken`."""
    candidates = (f"{wanted}_{number}" if number else wanted for number in itertools.count())
    name = next(candidate for candidate in candidates if candidate not in taken)
    taken.add(name)
    return name


def node_label(node: NodeProto) -> str:
    """The node's name or, as names are optional, that of its first output."""
    return node.name or next(iter(node.output), node.op_type)
