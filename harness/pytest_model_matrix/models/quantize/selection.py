"""Which nodes get quantized."""

from collections.abc import Collection, Iterable

from pytest_model_matrix.errors import Failure, suggest
from pytest_model_matrix.keys import wildcard
from pytest_model_matrix.models.proto import GraphProto, NodeProto, TensorProto, all_nodes
from pytest_model_matrix.models.quantize import Derivation
from pytest_model_matrix.models.quantize.bodies import inner_layers
from pytest_model_matrix.models.quantize.float_model import QUANTIZABLE_PRODUCTS
from pytest_model_matrix.models.restriction import select_op_types

ACTIVATIONS = frozenset({"Clip", "Relu"})
_JOINS = frozenset({"Add", "Concat", "Mul"})
# What can stay in 8 bits from one convolution to the next.
_BETWEEN_CONVS = (
    ACTIVATIONS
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
    "static": QUANTIZABLE_PRODUCTS | _BETWEEN_CONVS | {"ConvTranspose", "Gather", "Softmax", "Where"},
    "dynamic": QUANTIZABLE_PRODUCTS | {"Attention", "EmbedLayerNormalization", "Gather", "LSTM", "Transpose"},
    "weights": frozenset({"Gemm", "MatMul"}),
}


def allowed_op_types(graph: GraphProto, derivation: Derivation) -> frozenset[str]:
    """The op types that may be quantized. Checks that the keys match the model as the user knows it."""
    keys, nodes = derivation.keys, list(all_nodes(graph))
    names = {node.name for node in nodes}
    for name in keys.nodes_to_skip:
        if not matching_nodes(name, names):
            raise Failure(
                f"nodes_to_skip: {name!r} matches no node of {derivation.model_name}{suggest(name, names)}"
            )
    supported = _SUPPORTED[keys.method]
    if not keys.ops_to_quantize:
        return supported
    asked = select_op_types(keys.ops_to_quantize, {node.op_type for node in nodes})
    if unsupported := ", ".join(sorted(asked - supported)):
        problem = f"ops_to_quantize: the method {keys.method!r} cannot quantize {unsupported}"
        if not asked & supported:
            raise Failure(f"{problem}; it can quantize {', '.join(sorted(supported))}")
        derivation.notes.append(f"{problem}, so those nodes stay in float")
    return supported & asked


def choose_nodes(graph: GraphProto, op_types: frozenset[str], derivation: Derivation) -> list[NodeProto]:
    keys = derivation.keys
    nodes = list(all_nodes(graph))
    if keys.method == "static":
        nodes = [*graph.node, *(node for node, _, _ in inner_layers(graph))]
    names = {node.name for node in all_nodes(graph)}
    skipped = {name for pattern in keys.nodes_to_skip for name in matching_nodes(pattern, names)}
    chosen = [node for node in nodes if node.op_type in op_types and node.name not in skipped]
    if keys.method != "static":
        return chosen
    stored = {it.name: it for it in graph.initializer}
    if not keys.ops_to_quantize:
        chosen = _products_and_what_follows(chosen, set(stored))
    return [node for node in chosen if _only_gains_rounding(node, stored)]


def matching_nodes(pattern: str, names: Collection[str]) -> list[str]:
    if pattern in names:
        return [pattern]
    return list(filter(wildcard(pattern).match, names))


def _only_gains_rounding(node: NodeProto, stored: dict[str, TensorProto]) -> bool:
    if node.op_type == "Resize":  # is given the range of its input, which these can leave
        return not any(it.s in (b"cubic", b"tf_crop_and_resize") for it in node.attribute)
    if node.op_type != "Clip":
        return True
    # It is deleted, as rounding clamps too: but to limits that are fixed and have zero between them.
    from onnx.numpy_helper import to_array

    limits = zip(node.input[1:], (-1, 1), strict=False)
    return all(name in stored and to_array(stored[name]).item() * side >= 0 for name, side in limits if name)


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
        if carries_on or node.op_type in QUANTIZABLE_PRODUCTS:
            chosen.append(node)
    return chosen
