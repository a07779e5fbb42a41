"""Static quantizing of the layers inside an If or a Loop.

A session gives only the main graph's tensors, and onnxruntime's static quantizer reads only the main graph.
So calibration has the activations carried out, and each layer is quantized as a model of its own.
"""

from collections.abc import Callable, Collection, Iterator

from pytest_model_matrix.models.constants import add_input, barrier
from pytest_model_matrix.models.proto import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    subgraphs,
    tensor_names,
    unused_name,
)
from pytest_model_matrix.models.quantize.float_model import QUANTIZABLE_PRODUCTS


def inner_layers(
    graph: GraphProto, outer: dict[str, TensorProto] | None = None
) -> Iterator[tuple[NodeProto, GraphProto, dict[str, TensorProto]]]:
    """Each product with float32 weights in a body, that body, and the weights that it can see."""
    stored = (outer or {}) | {it.name: it for it in graph.initializer if it.data_type == TensorProto.FLOAT}
    for node in list(graph.node):
        if node.op_type in ("If", "Loop"):
            for body in subgraphs(node):
                yield from inner_layers(body, stored)
        elif outer is not None and node.op_type in QUANTIZABLE_PRODUCTS:
            source, *weights = filter(None, node.input)
            if source not in stored and all(name in stored for name in weights):
                yield node, graph, stored


def isolate_inner_layers(graph: GraphProto) -> None:
    """Give each an input and an output of its own, as bodies may use the same names.

    The copies also keep the optimizer from fusing a layer with its float neighbours.
    """
    taken = tensor_names(graph)
    for node, body, _ in inner_layers(graph):
        source, result = (unused_name(f"{node.output[0]}_{it}", taken) for it in ("input", "output"))
        position = list(body.node).index(node)
        body.node.insert(position + 1, barrier(result, node.output[0]))
        body.node[position + 1].name = f"{result}_copy"  # the layer may go by the name of that output
        body.node.insert(position, barrier(node.input[0], source))
        node.input[0], node.output[0] = source, result


def carry_out(graph: GraphProto, tensors: Collection[str]) -> None:
    """Give the main graph each of these inner tensors, as a vector of all the values that it had in a run."""
    for name, vector in _Carrier(set(tensors), tensor_names(graph)).vectors_in(graph).items():
        graph.node.append(_node("Identity", [vector], name))


def replace_inner_layers(
    model: ModelProto, outputs: Collection[str], quantize: Callable[[ModelProto], ModelProto]
) -> None:
    """Put what `quantize` makes of it in the place of each layer that gives one of these tensors."""
    for node, body, stored in inner_layers(model.graph):
        if node.output[0] not in outputs:
            continue
        alone = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        for position, name in enumerate(node.input):
            if name in stored:
                node.input[position] = f"{name}_of_{node.output[0]}"
                alone.graph.initializer.append(stored[name])
                alone.graph.initializer[-1].name = node.input[position]
        alone.graph.node.append(node)
        add_input(alone.graph, node.input[0])
        alone.graph.output.add(name=node.output[0]).type.tensor_type.elem_type = TensorProto.FLOAT
        quantized = quantize(alone).graph
        position = list(body.node).index(node)
        del body.node[position]
        for part in reversed(quantized.node):
            body.node.insert(position, part)
        body.initializer.extend(quantized.initializer)


class _Carrier:
    def __init__(self, tensors: set[str], taken: set[str]) -> None:
        self._tensors = tensors
        self._taken = taken

    def vectors_in(self, graph: GraphProto) -> dict[str, str]:
        vectors: dict[str, str] = {}
        for node in list(graph.node):
            if node.op_type == "If":
                vectors |= self._out_of_branches(node)
            elif node.op_type == "Loop":
                vectors |= self._out_of_loop(node, graph)
            for name in self._tensors.intersection(node.output):
                vectors[name] = self._flatten(name, graph)
        return vectors

    def _flatten(self, name: str, body: GraphProto) -> str:
        renamed, shape = self._new_name(), self._new_name()  # its own name passes to the main graph
        for names in (names for node in body.node for names in (node.input, node.output)):
            names[:] = [renamed if it == name else it for it in names]
        body.initializer.add(name=shape, data_type=TensorProto.INT64, dims=[1], int64_data=[-1])
        return self._append(body, "Reshape", renamed, shape)

    def _out_of_branches(self, node: NodeProto) -> dict[str, str]:
        branches = [(it, self.vectors_in(it)) for it in subgraphs(node)]
        results = {name: self._new_name() for _, vectors in branches for name in vectors}
        for branch, vectors in branches:
            for name in results:
                vector = vectors.get(name) or self._append(branch, "Identity", self._empty(branch))
                branch.output.add(name=vector).type.tensor_type.elem_type = TensorProto.FLOAT
        node.output.extend(results.values())
        return results

    def _out_of_loop(self, node: NodeProto, graph: GraphProto) -> dict[str, str]:
        """As one more carried value, which unlike a scanned one may change its shape."""
        (body,) = subgraphs(node)
        results = {}
        for name, vector in self.vectors_in(body).items():
            carried = len(body.input) - 2  # after the count and the condition
            add_input(body, self._new_name())
            body.input[-1].type.tensor_type.shape.dim.add()
            longer = self._append(body, "Concat", body.input[-1].name, vector)
            body.node[-1].attribute.add(name="axis", type=AttributeProto.INT, i=0)
            body.output.insert(1 + carried, body.input[-1])
            body.output[1 + carried].name = longer
            node.input.append(self._empty(graph))
            results[name] = self._new_name()
            node.output.insert(carried, results[name])
        return results

    def _empty(self, graph: GraphProto) -> str:
        return graph.initializer.add(name=self._new_name(), data_type=TensorProto.FLOAT, dims=[0]).name

    def _append(self, graph: GraphProto, op_type: str, *inputs: str) -> str:
        graph.node.append(_node(op_type, list(inputs), self._new_name()))
        return graph.node[-1].output[0]

    def _new_name(self) -> str:
        return unused_name(f"watched_{len(self._taken)}", self._taken)


def _node(op_type: str, inputs: list[str], output: str) -> NodeProto:
    return NodeProto(op_type=op_type, input=inputs, output=[output])
