"""A pass that removes needless conversions between int8 and float.

A "requantize" is a DequantizeLinear that feeds a QuantizeLinear. Each rule looks at one node and says
whether it changed the graph. Scales are per tensor: a node with any other kind is left alone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass, RemoveUnusedNodesPass

Q, DQ = "QuantizeLinear", "DequantizeLinear"

# Where each int8 op takes its output scale. The zero point follows it, and the input's are at 1 and 2.
OUTPUT_SCALE = {"QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7}


class Grid(NamedTuple):
    """The real numbers that a quantized tensor can hold."""

    scale: float
    zero_point: int
    dtype: np.dtype


def squash(proto: onnx.ModelProto) -> onnx.ModelProto:
    model = ir.from_proto(proto)
    for rule in RULES:
        while any(rule(node) for node in model.graph):
            RemoveUnusedNodesPass()(model)
    NameFixPass()(model)
    if any(node.domain == "com.microsoft" for node in model.graph):
        model.opset_imports.setdefault("com.microsoft", 1)
    return ir.to_proto(model)


def dequantize_then_multiply(mul: ir.Node) -> bool:
    """1. DQ, Mul by k: a DQ with the scale s * k. A Mul with a bias after it stays one affine step."""
    value, k = factors(mul)
    dq = only_for(value, DQ)
    if not dq or not grid(dq, 1) or has_bias(mul):
        return False
    set_constant(dq, 1, scalar(dq.inputs[1]) * k)
    replace(mul, dq.outputs[0])
    return True


def multiply_then_quantize(q: ir.Node) -> bool:
    """2. Mul by k, Q: a Q with the scale s / k."""
    mul = only_for(q.inputs[0], "Mul") if q.op_type == Q and grid(q, 1) else None
    value, k = factors(mul)
    if value is None:
        return False
    set_constant(q, 1, scalar(q.inputs[1]) / k)
    q.replace_input_with(0, value)
    return True


def dequantize_then_quantize(q: ir.Node) -> bool:
    """3. DQ, Q of the same scale: both go, though the DQ stays while it has other readers."""
    dq = q.inputs[0].producer() if q.op_type == Q else None
    if not dq or dq.op_type != DQ or not same_grid(dq, 1, q, 1) or q.outputs[0].is_graph_output():
        return False
    replace(q, dq.inputs[0])
    return True


def op_then_requantize(q: ir.Node) -> bool:
    """4. An int8 op, a requantize: the op takes the last scale."""
    dq = only_for(q.inputs[0], DQ) if q.op_type == Q else None
    op = int8_op_before(dq)
    if not op or not same_type(dq, q):
        return False
    op.replace_input_with(OUTPUT_SCALE[op.op_type], q.inputs[1])
    op.replace_input_with(OUTPUT_SCALE[op.op_type] + 1, q.inputs[2])
    replace(q, op.outputs[0])
    return True


def requantize_then_op(op: ir.Node) -> bool:
    """5. A requantize, an int8 op: the op takes the first scale."""
    q = only_for(op.inputs[0], Q) if op.op_type in OUTPUT_SCALE else None
    dq = only_for(q.inputs[0], DQ) if q else None
    if not dq or not same_grid(q, 1, op, 1) or not same_type(dq, q):
        return False
    for index in range(3):
        op.replace_input_with(index, dq.inputs[index])
    return True


def op_then_dequantize(dq: ir.Node) -> bool:
    """6. An int8 op, DQ: an integer op with a float output."""
    op = int8_op_before(dq)
    if not op or not grid(op, 1) or not grid(op, 4) or scalar(op.inputs[1]).dtype != np.float32:
        return False
    x, x_scale, x_zero, w, w_scale, w_zero = op.inputs[:6]
    if op.op_type == "QGemm":  # without an output scale, it gives floats
        nodes = [like(op, "QGemm", op.inputs[:7], "com.microsoft")]
    elif op.op_type == "QLinearMatMul":
        nodes = [like(op, "MatMulIntegerToFloat", [x, w, x_scale, w_scale, x_zero, w_zero], "com.microsoft")]
    elif any(op.inputs[8:]):
        return False  # ConvInteger takes no bias
    else:
        conv = like(op, "ConvInteger", [x, w, x_zero, w_zero])
        cast = ir.node("Cast", conv.outputs, {"to": ir.DataType.FLOAT})
        scale = constant(scalar(x_scale) * scalar(w_scale))
        nodes = [conv, cast, scale, ir.node("Mul", [*cast.outputs, *scale.outputs])]
    dq.graph.insert_before(dq, nodes)
    replace(dq, nodes[-1].outputs[0])
    return True


def equal_quantizers(q: ir.Node) -> bool:
    """7. Equal Qs of one tensor: the first serves all their readers."""
    if q.op_type != Q or q.outputs[0].is_graph_output():
        return False
    first = next((it for it in q.graph if it.op_type == Q and same_input(it, q)), q)
    if first is q:
        return False
    replace(q, first.outputs[0])
    return True


def cast_before_bfloat16_conv(conv: ir.Node) -> bool:
    """8. A Q of scale 1 is a Cast, and a bfloat16 Conv needs none for what is bfloat16 already."""
    cast = only_for(conv.inputs[0], "Cast") if conv.op_type == "Conv" else None
    if not cast or not cast.inputs[0].dtype == cast.attributes["to"].value == ir.DataType.BFLOAT16:
        return False
    conv.replace_input_with(0, cast.inputs[0])
    return True


RULES = [
    dequantize_then_multiply,
    multiply_then_quantize,
    dequantize_then_quantize,
    op_then_requantize,
    requantize_then_op,
    op_then_dequantize,
    equal_quantizers,
    cast_before_bfloat16_conv,
]


def only_for(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The node that makes `value`, if it has one of these types and nothing else reads its result."""
    node = value.producer() if value is not None else None
    if node and node.op_type in op_types and len(value.uses()) == 1 and not value.is_graph_output():
        return node
    return None


def int8_op_before(dq: ir.Node | None) -> ir.Node | None:
    """The int8 op that this DQ undoes. With another scale, the DQ would be a multiplication as well."""
    op = only_for(dq.inputs[0], *OUTPUT_SCALE) if dq and dq.op_type == DQ else None
    return op if op and same_grid(op, OUTPUT_SCALE[op.op_type], dq, 1) else None


def scalar(value: ir.Value | None) -> np.ndarray | None:
    is_constant = value is not None and not value.is_graph_input()
    tensor = ir.convenience.get_const_tensor(value) if is_constant else None
    return tensor.numpy() if tensor is not None and tensor.shape.rank() == 0 else None


def grid(node: ir.Node, index: int) -> Grid | None:
    """From the scale at `index` and the zero point after it, if these are constants."""
    scale, zero = map(scalar, [*node.inputs, None, None][index : index + 2])
    return None if scale is None or zero is None else Grid(float(scale), int(zero), zero.dtype)


def same_grid(node: ir.Node, index: int, other: ir.Node, other_index: int) -> bool:
    return grid(node, index) is not None and grid(node, index) == grid(other, other_index)


def same_type(dq: ir.Node, q: ir.Node) -> bool:
    before, after = grid(dq, 1), grid(q, 1)
    return before is not None and after is not None and before.dtype == after.dtype


def same_input(q: ir.Node, other: ir.Node) -> bool:
    return q.inputs[0] is other.inputs[0] and same_grid(q, 1, other, 1)


def factors(mul: ir.Node | None) -> tuple[ir.Value, np.ndarray] | tuple[None, None]:
    """The two inputs of a Mul by a positive constant: the tensor, and that number."""
    if mul and mul.op_type == "Mul":
        for value, factor in (mul.inputs, reversed(mul.inputs)):
            if (k := scalar(factor)) is not None and k > 0:
                return value, k
    return None, None


def has_bias(mul: ir.Node) -> bool:
    adds = [node for node in mul.successors() if node.op_type == "Add"]
    return any(scalar(value) is not None for add in adds for value in add.inputs)


def like(op: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], domain: str = "") -> ir.Node:
    return ir.Node(domain, op_type, inputs, list(op.attributes.values()), name=op.name)


def constant(number: np.ndarray) -> ir.Node:
    return ir.node("Constant", [], {"value": ir.tensor(np.asarray(number))})


def set_constant(node: ir.Node, index: int, number: np.ndarray) -> None:
    """A new initializer, because the old one may be shared."""
    name = f"{node.outputs[0].name}_{node.inputs[index].name}"
    value = ir.Value(name=name, const_value=ir.tensor(np.asarray(number), name=name))
    node.graph.register_initializer(value)
    node.replace_input_with(index, value)


def replace(node: ir.Node, value: ir.Value) -> None:
    """Give the readers of `node` another value. An output of the graph keeps its name and its type."""
    (old,) = node.outputs
    if old.is_graph_output():
        value.name, value.type, value.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(value, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)
