"""Keeping tensors in the layout of onnxruntime's float convolutions, from one convolution to the next.

Those kernels hold channels in blocks. The optimizer does not know that a rounding suits any layout, so it
reorders every tensor before each rounding and again after it. Leaving that out changes no bit.
"""

from typing import NamedTuple

from pytest_model_matrix.models.constants import prune
from pytest_model_matrix.models.proto import GraphProto, NodeProto, attribute, tensor_names, unused_name

_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


class _Twin(NamedTuple):
    """A tensor of the graph, in blocks."""

    name: str
    unblocking: NodeProto  # one that reorders such a tensor
    shape: tuple[int, ...]  # without the batch; 0 is an unknown size
    is_quantized: bool = False


def keep_blocked(graph: GraphProto) -> bool:
    """Move each reordering of an optimized graph to where it is needed. Say whether any has gone."""
    scalars = {"", *(it.name for it in graph.initializer if it.dims in ([], [1]))}
    sizes = {it.name: it.type.tensor_type.shape.dim[1:] for it in graph.value_info}
    taken = tensor_names(graph)
    twins: dict[str, _Twin] = {}
    nodes, has_gained = [], False
    for node in graph.node:
        result, twin = node.output[0], twins.get(next(iter(node.input), ""))
        if _is_reordering(node, "ReorderOutput"):
            twins[result] = _Twin(node.input[0], node, tuple(it.dim_value for it in sizes.get(result, ())))
        elif twin and _is_reordering(node, "ReorderInput"):
            node, has_gained = NodeProto(op_type="Identity", input=[twin.name], output=[result]), True
        elif twin and _suits_any_layout(node, twins, scalars):
            blocked = unused_name(f"{result}/blocked", taken)
            nodes.append(
                _rewired(node, [twins[it].name if it in twins else it for it in node.input], blocked)
            )
            twins[result] = twin._replace(name=blocked, is_quantized=node.op_type == _QUANTIZE)
            if node.op_type != _QUANTIZE:  # only floats can be reordered
                node = _rewired(twin.unblocking, [blocked], result)
        nodes.append(node)
    replaced = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:replaced]
    prune(graph, {_QUANTIZE, "ReorderOutput"})
    return has_gained


def _is_reordering(node: NodeProto, op_type: str) -> bool:
    """To or from the plain layout, which has the channels first."""
    last = attribute(node, "channels_last")
    return (node.domain, node.op_type) == (_BLOCKED_DOMAIN, op_type) and not (last and last.i)


def _suits_any_layout(node: NodeProto, twins: dict[str, _Twin], scalars: set[str]) -> bool:
    first, others = twins[node.input[0]], node.input[1:]
    if node.domain or first.is_quantized != (node.op_type == _DEQUANTIZE):
        return False
    if node.op_type == "Add":  # broadcasting would pair the wrong values
        is_known = len(first.shape) == 3 and all(first.shape)
        return is_known and others[0] in twins and twins[others[0]].shape == first.shape
    return node.op_type in (_QUANTIZE, _DEQUANTIZE, "Clip", "Relu") and scalars.issuperset(others)


def _rewired(node: NodeProto, inputs: list[str], output: str) -> NodeProto:
    return NodeProto(
        op_type=node.op_type, domain=node.domain, attribute=node.attribute, input=inputs, output=[output]
    )
