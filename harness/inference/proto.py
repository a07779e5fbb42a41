"""ONNX's protobuf classes, without `import onnx`.

That import spends most of a second registering number types with numpy. The classes here are the very
ones that `onnx` gives, so messages pass freely between code that uses either.
"""

import importlib.util
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    "subgraphs",
]


def _generated_classes() -> dict[str, Any]:
    package = importlib.util.find_spec("onnx")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))


if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto
else:
    _classes = _generated_classes()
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


def attribute(node: NodeProto, name: str) -> AttributeProto | None:
    return next((item for item in node.attribute if item.name == name), None)


def node_label(node: NodeProto) -> str:
    """The node's name or, as names are optional, that of its first output."""
    return node.name or next(iter(node.output), node.op_type)
