"""Which nodes get quantized."""

from collections.abc import Iterable

from harness.errors import Failure, suggest
from harness.inference.op_names import select_op_types
from harness.inference.proto import GraphProto, NodeProto, all_nodes
from harness.inference.quantize.job import Job
from harness.inference.quantize.prepare import PRODUCTS

_ACTIVATIONS = frozenset({"Clip", "Relu"})
_JOINS = frozenset({"Add", "Concat", "Mul"})
# What can stay in 8 bits from one convolution to the next.
_BETWEEN_CONVS = (
    _ACTIVATIONS
    | _JOINS
    | {
        "AveragePool",
        "GlobalAveragePool",
        "LeakyRelu",
        "MaxPool",
        "Pad",
        "Resize",
        "Sigmoid",
        "Slice",
        "Split",
    }
    | {"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
)
_SUPPORTED = {
    "static": PRODUCTS | _BETWEEN_CONVS | {"ConvTranspose", "Gather", "Softmax", "Where"},
    "dynamic": PRODUCTS | {"Attention", "EmbedLayerNormalization", "Gather", "LSTM", "Transpose"},
    "weights": frozenset({"Gemm", "MatMul"}),
}


def allowed_op_types(graph: GraphProto, job: Job) -> frozenset[str]:
    """The op types that may be quantized. Checks that the keys match the model as the user knows it."""
    keys, nodes = job.keys, list(all_nodes(graph))
    names = {node.name for node in nodes}
    for name in keys.nodes_to_skip:
        if name not in names:
            raise Failure(
                f"nodes_to_skip: {name!r} matches no node of {job.model_name}{suggest(name, names)}"
            )
    supported = _SUPPORTED[keys.method]
    if not keys.ops_to_quantize:
        return supported
    asked = select_op_types(keys.ops_to_quantize, {node.op_type for node in nodes})
    if unsupported := ", ".join(sorted(asked - supported)):
        problem = f"ops_to_quantize: the method {keys.method!r} cannot quantize {unsupported}"
        if not asked & supported:
            raise Failure(f"{problem}; it can quantize {', '.join(sorted(supported))}")
        job.notes.append(f"{problem}, so those nodes stay in float")
    return supported & asked


def choose_nodes(graph: GraphProto, op_types: frozenset[str], job: Job) -> list[NodeProto]:
    keys = job.keys
    # Calibration cannot see the tensors inside an If or a Loop.
    nodes = graph.node if keys.method == "static" else all_nodes(graph)
    chosen = [node for node in nodes if node.op_type in op_types and node.name not in keys.nodes_to_skip]
    if keys.method == "static" and not keys.ops_to_quantize:
        return _products_and_what_follows(chosen, {it.name for it in graph.initializer})
    return chosen


def _products_and_what_follows(nodes: Iterable[NodeProto], constants: set[str]) -> list[NodeProto]:
    """All products, and the nodes that only carry on from convolutions.

    Between the products of a transformer lie masks and residuals whose ranges 8 bits cannot hold.
    """
    chosen = []
    after_conv: set[str] = set()
    for node in nodes:
        data = set(node.input if node.op_type in _JOINS else node.input[:1]) - constants
        carries_on = node.op_type in _BETWEEN_CONVS and bool(data) and data <= after_conv
        if carries_on or node.op_type == "Conv":
            after_conv.update(node.output)
        if carries_on or node.op_type in PRODUCTS:
            chosen.append(node)
    return chosen
