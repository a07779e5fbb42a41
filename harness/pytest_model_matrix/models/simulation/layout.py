"""Keeping tensors in the layout of onnxruntime's float convolutions, from one convolution to the next.

Those kernels hold channels in blocks. The optimizer does not know that a rounding suits any layout, so it
reorders every tensor before each rounding and again after it. Leaving that out changes no bit.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytest_model_matrix.models.constants import prune
from pytest_model_matrix.models.proto import (
    GraphProto,
    NodeProto,
    all_graphs,
    attribute,
    replace_nodes,
    tensor_names,
    unused_name,
)

BLOCKED_DOMAIN = "com.microsoft.nchwc"
TO_BLOCKS, FROM_BLOCKS = "ReorderInput", "ReorderOutput"
_QUANTIZE, _DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
_PICTURE_RANK = 4
_VALUE_BY_VALUE = (_QUANTIZE, _DEQUANTIZE, "Clip", "Relu")


class _Twin(NamedTuple):
    """A tensor of the graph, in blocks."""

    name: str
    unblocking: NodeProto  # one that makes such a tensor plain, and so knows its number of channels
    is_quantized: bool = False


class _Extent(NamedTuple):
    """The height and width of the tensor `source`, each divided by its stride and rounded up."""

    source: str
    strides: tuple[int, ...] = (1, 1)


def keep_blocked(graph: GraphProto) -> bool:
    """Move each reordering of an optimized graph to where it is needed. Say whether any has gone."""
    scalars = {"", *(it.name for it in graph.initializer if it.dims in ([], [1]))}
    alike = _sums_of_one_extent(graph)
    taken = tensor_names(graph)
    twins: dict[str, _Twin] = {}
    nodes, has_gained = [], False
    for node in graph.node:
        result, twin = node.output[0], twins.get(next(iter(node.input), ""))
        if _is_reordering(node, FROM_BLOCKS):
            twins[result] = _Twin(node.input[0], node)
        elif twin and _is_reordering(node, TO_BLOCKS):
            node, has_gained = NodeProto(op_type="Identity", input=[twin.name], output=[result]), True
        elif twin and _suits_any_layout(node, twins, scalars, alike):
            blocked = unused_name(f"{result}/blocked", taken)
            inputs = [twins[it].name if it in twins else it for it in node.input]
            nodes.append(_rewired(node, inputs, blocked))
            twins[result] = twin._replace(name=blocked, is_quantized=node.op_type == _QUANTIZE)
            if node.op_type != _QUANTIZE:  # only floats can be reordered
                node = _rewired(twin.unblocking, [blocked], result)
        nodes.append(node)
    replace_nodes(graph, nodes)
    prune(graph, {_QUANTIZE, FROM_BLOCKS})
    _forget_shapes(graph)
    return has_gained


def _forget_shapes(graph: GraphProto) -> None:
    """They may be stale, and onnxruntime would go by them to give one tensor the memory of another."""
    for scope in all_graphs(graph):
        del scope.value_info[:]
        for output in scope.output:
            if len(output.type.tensor_type.shape.dim) == _PICTURE_RANK:
                output.type.tensor_type.ClearField("shape")


def _is_reordering(node: NodeProto, *op_types: str) -> bool:
    """To or from the plain layout, which has the channels first."""
    last = attribute(node, "channels_last")
    return node.domain == BLOCKED_DOMAIN and node.op_type in op_types and not (last and last.i)


def _suits_any_layout(node: NodeProto, twins: dict[str, _Twin], scalars: set[str], alike: set[str]) -> bool:
    first, others = twins[node.input[0]], node.input[1:]
    if node.domain or first.is_quantized != (node.op_type == _DEQUANTIZE):
        return False
    if node.op_type == "Add":  # broadcasting would pair the wrong values
        second = twins.get(others[0])
        has_same_channels = second is not None and second.unblocking.attribute == first.unblocking.attribute
        return has_same_channels and node.output[0] in alike
    return node.op_type in _VALUE_BY_VALUE and scalars.issuperset(others)


def _sums_of_one_extent(graph: GraphProto) -> set[str]:
    """The results of the Adds whose inputs are equally high and wide, whatever shapes the file claims."""
    kernels = {it.name: [size.dim_value for size in it.type.tensor_type.shape.dim[2:]] for it in graph.input}
    kernels |= {it.name: list(it.dims[2:]) for it in graph.initializer}
    extents: dict[str, _Extent] = {}
    sums = set()
    for node in graph.node:
        first, *others = (extents.get(name, _Extent(name)) for name in node.input or [""])
        kind, result = (node.domain, node.op_type), node.output[0]
        is_value_by_value = not node.domain and node.op_type in _VALUE_BY_VALUE
        if kind == ("", "Add") and others == [first]:
            extents[result] = first
            sums.add(result)
        elif is_value_by_value or _is_reordering(node, TO_BLOCKS, FROM_BLOCKS):
            extents[result] = first
        elif kind == (BLOCKED_DOMAIN, "Conv") and (strides := _strides(node, kernels)):
            extents[result] = first._replace(strides=tuple(map(operator.mul, first.strides, strides)))
    return sums


def _strides(convolution: NodeProto, kernels: Mapping[str, Sequence[int]]) -> Sequence[int] | None:
    """None unless it is padded so that they alone decide the size of its result."""
    kernel = kernels.get(convolution.input[1], ())
    given = {it.name: it.ints or it.s for it in convolution.attribute}
    pads, dilations = given.get("pads") or [0] * 4, given.get("dilations") or [1, 1]
    if len(kernel) != 2 or given.get("auto_pad", b"NOTSET") != b"NOTSET":
        return None
    is_padded = all(pads[axis] + pads[axis + 2] == dilations[axis] * (kernel[axis] - 1) for axis in (0, 1))
    return (given.get("strides") or [1, 1]) if is_padded else None


def _rewired(node: NodeProto, inputs: list[str], output: str) -> NodeProto:
    return NodeProto(
        op_type=node.op_type, domain=node.domain, attribute=node.attribute, input=inputs, output=[output]
    )
