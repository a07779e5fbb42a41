"""The places at which a quantized model and its reference hold the same tensor, and graphs that show them."""

from collections.abc import Iterator
from dataclasses import dataclass

from harness.inference.constants import Constants, add_input
from harness.inference.kernels import FLOAT_PRODUCTS
from harness.inference.proto import GraphProto, NodeProto, node_label

# These finish a layer that an earlier node began.
_FINISHERS = frozenset({"BatchNormalization", "Clip", "Identity", "LeakyRelu", "Relu", "Softmax"})
_CLIPS = ("Clip", "Relu")
_SUFFIX = "_quantized"  # of a tensor's name in a QOperator model
# Where QOperator kernels take the scale of their output; its zero point follows.
_OUTPUT_SCALE = {
    "QGemm": 7,
    "QLinearAdd": 6,
    "QLinearConv": 6,
    "QLinearMatMul": 6,
    "QLinearMul": 6,
    "QLinearSoftmax": 3,
}


@dataclass(frozen=True)
class Tap:
    tensor: str  # the reference's name for it
    reader: NodeProto  # to add to the quantized model: gives that model's value in float, as `fed`

    @property
    def fed(self) -> str:
        return self.reader.output[0]


def find_taps(quantized: GraphProto, reference: GraphProto) -> list[Tap]:
    """In the reference's order."""
    constants = Constants(reference)
    computed = (name for node in reference.node for name in node.output)
    order = [name for name in (*(it.name for it in reference.input), *computed) if name not in constants]
    known = set(order)
    computed_in_int8 = {name.removesuffix(_SUFFIX) for node in quantized.node for name in node.output}
    # A quantizer drops a Relu whose work the rounding does, and may keep the name of the tensor before it.
    clipped = (node for node in reference.node if node.op_type in _CLIPS)
    dropped = {node.input[0]: node.output[0] for node in clipped if node.output[0] not in computed_in_int8}
    readers: dict[str, NodeProto] = {}
    for names, reader in _quantized_tensors(quantized):
        if name := next((name for name in names if name in known), None):
            readers.setdefault(dropped.get(name, name), reader)
    # Other products give their result in float, under its old name. Tapping one before its Q would unfuse it.
    in_float = {name for node in quantized.node for name in node.output}
    if readers:
        in_float -= {node.input[0] for node in quantized.node if node.op_type in {"QuantizeLinear", *_CLIPS}}
    for node in reference.node:
        if node.op_type in FLOAT_PRODUCTS and node.output[0] in in_float:
            readers.setdefault(node.output[0], NodeProto(op_type="Identity", input=node.output[:1]))
    for name in _masked_scores(reference, constants, set(readers)):
        readers.pop(name, None)
    for name, reader in readers.items():
        reader.output.append(f"{name}/from_int8")
    return [Tap(name, readers[name]) for name in order if name in readers]


def show_taps(graph: GraphProto, taps: list[Tap]) -> None:
    """Make the quantized model give each tapped tensor."""
    for tap in taps:
        graph.node.append(tap.reader)
        graph.output.add(name=tap.fed)


def show_sizes(graph: GraphProto, taps: list[Tap]) -> list[str]:
    """Make the quantized model give only the size of each."""
    for tap in taps:
        graph.node.add(op_type="Size", input=tap.reader.input[:1], output=[f"{tap.fed}/size"])
        graph.output.add(name=f"{tap.fed}/size")
    return [f"{tap.fed}/size" for tap in taps]


def cut_at_taps(graph: GraphProto, taps: list[Tap]) -> None:
    """Make each layer of the reference read the quantized model's tensors, and give its own result."""
    fed = {tap.tensor: tap.fed for tap in taps}
    for node in graph.node:
        node.input[:] = [fed.get(name, name) for name in node.input]
    del graph.output[:]
    for tap in taps:
        add_input(graph, tap.fed)
        graph.output.add(name=tap.tensor)


def layer_names(reference: GraphProto, taps: list[Tap]) -> list[str]:
    """The node that does the work behind each tap: the Conv, and not the Relu after it."""
    producers = {name: node for node in reference.node for name in node.output}
    tapped = {tap.tensor for tap in taps}
    constants = Constants(reference)

    def name_of(tensor: str) -> str:
        node = producers.get(tensor)
        if node is None:
            return f"the input {tensor}"
        sources = [name for name in node.input if name and name not in constants]
        finishes = node.op_type in _FINISHERS or (node.op_type == "Add" and len(sources) == 1)
        if finishes and sources and sources[0] in producers and sources[0] not in tapped:
            return name_of(sources[0])
        return node_label(node)

    return [name_of(tap.tensor) for tap in taps]


def _masked_scores(reference: GraphProto, constants: Constants, tapped: set[str]) -> set[str]:
    """Attention scores that are judged after their Softmax. Before it, the mask's huge values pass for
    signal, and hide that rounding has wiped out the scores."""
    joined = {
        node.output[0]
        for node in reference.node
        if node.op_type in ("Add", "Where") and sum(name not in constants for name in node.input) > 1
    }
    softmaxes = (node for node in reference.node if node.op_type == "Softmax" and node.output[0] in tapped)
    return joined.intersection(node.input[0] for node in softmaxes)


def _quantized_tensors(graph: GraphProto) -> Iterator[tuple[list[str], NodeProto]]:
    """For each statically quantized tensor: the names that it may have in float, and its DQ."""
    dequantized = {node.input[0]: node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for node in graph.node:
        result = node.output[0]
        after = [dequantized[result]] if result in dequantized else []
        if node.op_type == "QuantizeLinear":
            reader = NodeProto(
                op_type="DequantizeLinear", domain=node.domain, input=[result, *node.input[1:]]
            )
            reader.attribute.extend(item for item in node.attribute if item.name == "axis")
            yield [node.input[0], *after], reader
        elif (first := _OUTPUT_SCALE.get(node.op_type)) and any(node.input[first : first + 1]):
            reader = NodeProto(op_type="DequantizeLinear", input=[result, *node.input[first : first + 2]])
            yield [*after, result.removesuffix(_SUFFIX)], reader
