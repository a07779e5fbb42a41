"""The tensors that a graph computes from its weights alone."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from pytest_model_matrix.models.kernels import QDQ_OPS
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    all_graphs,
    subgraphs,
)
from pytest_model_matrix.models.sessions import open_session, taking_turns

AS_STORED = taking_turns(RuntimeKeys(level="off"))
ELEMENT_TYPES = {"float32": TensorProto.FLOAT, "float16": TensorProto.FLOAT16}

# What exporters put between a stored weight and its reader.
_WEIGHT_OPS = QDQ_OPS | {"Cast", "Constant", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
_IR_WITH_PLAIN_INITIALIZERS = 4  # before it, every initializer had to be an input too


class Constants:
    """The constants that one graph can see: its own, and those of the graphs around it."""

    def __init__(self, graph: GraphProto, outer: "Constants | None" = None) -> None:
        self._initializers: dict[str, TensorProto] = dict(outer._initializers) if outer else {}
        self._initializers.update((it.name, it) for it in graph.initializer)
        self._nodes: dict[str, NodeProto] = dict(outer._nodes) if outer else {}
        self.dequantized: set[str] = set(outer.dequantized) if outer else set()
        for node in graph.node:
            if node.op_type in _WEIGHT_OPS and all(name in self for name in node.input if name):
                self._nodes[node.output[0]] = node
                passes_on = node.op_type not in ("QuantizeLinear", "Cast") and any(node.input[:1])
                if node.op_type == "DequantizeLinear" or (passes_on and node.input[0] in self.dequantized):
                    self.dequantized.add(node.output[0])

    def __contains__(self, name: str) -> bool:
        return name in self._initializers or name in self._nodes

    def evaluate(self, names: Collection[str], model: ModelProto, file: Path) -> dict[str, Any]:
        """The values of computed constants, from onnxruntime's own kernels. `model` came from `file`."""
        if not names:
            return {}
        needed = set(names)
        for name, node in reversed(self._nodes.items()):
            if name in needed:
                needed.update(node.input)
        part = ModelProto(ir_version=max(model.ir_version, _IR_WITH_PLAIN_INITIALIZERS))
        part.opset_import.extend(model.opset_import)
        part.graph.node.extend(node for name, node in self._nodes.items() if name in needed)
        part.graph.initializer.extend(it for name, it in self._initializers.items() if name in needed)
        for name in names:
            part.graph.output.add(name=name)
        return open_session(
            part.SerializeToString(), AS_STORED, name=file.name, weights_folder=file.parent
        ).run({})


def add_input(graph: GraphProto, name: str, dtype: str = "float32", shape: Iterable[int] = ()) -> None:
    """Without a `shape`, it takes any."""
    tensor = graph.input.add(name=name).type.tensor_type
    tensor.elem_type = ELEMENT_TYPES[dtype]
    for size in shape:
        tensor.shape.dim.add(dim_value=size)


def barrier(source: str, result: str) -> NodeProto:
    """A copy that hides a DQ from the optimizer, which would remove an Identity."""
    return NodeProto(op_type="Sum", name=result, input=[source], output=[result])


def prune(graph: GraphProto, op_types: Collection[str] = _WEIGHT_OPS) -> None:
    """Remove the weights, and the nodes of these types, that no output depends on."""
    used = {output.name for output in graph.output}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if used.isdisjoint(node.output) and node.op_type in op_types:
            del graph.node[position]
            continue
        used.update(node.input)
        for scope in (scope for body in subgraphs(node) for scope in all_graphs(body)):
            used.update(name for inner in scope.node for name in inner.input)
            used.update(output.name for output in scope.output)
    remove_declarations(graph, {it.name for it in graph.initializer} - used)


def remove_declarations(graph: GraphProto, names: Collection[str]) -> None:
    """Remove the initializers and inputs of these names."""
    for entries in (graph.initializer, graph.input):
        for position in reversed(range(len(entries))):
            if entries[position].name in names:
                del entries[position]
