"""The table of Paddle's ops, each as ONNX nodes.

A translation asks the op for every attribute and input that it honours. Any other is then an error,
unless attributes.py knows that it changes nothing. It returns the value that is the op's result.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pytest_model_matrix.display import some_of
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.paddle.program import DTYPES, Op, Program
from pytest_model_matrix.models.paddle.rounding import FAKE_ROUNDING, ROUNDING, in_float, in_integers
from pytest_model_matrix.models.paddle.writer import Operand, Writer, element_type, int64
from pytest_model_matrix.models.proto import ModelProto, TensorProto

Translation = Callable[[Writer, Op], str | None]

OPS: dict[str, Translation] = {FAKE_ROUNDING: in_float, ROUNDING: in_integers}


def translate(program: Program, *, unsigned_weights: bool = False) -> ModelProto:
    layers = {op.type: op.layer for op in reversed(program.ops) if op.type not in OPS}
    if layers:
        unknown = some_of([f"{type} (layer {layer})" for type, layer in reversed(layers.items())], 10)
        raise SetupError(f"it has ops that are not translated: {unknown}")
    writer = Writer(program, unsigned_weights=unsigned_weights)
    for op in program.ops:
        with op.blamed():
            writer.begin(op)
            if result := OPS[op.type](writer, op):
                writer.end(result)
        op.require_all_read()
    return writer.finish()


def _translates(*types: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        OPS.update(dict.fromkeys(types, translation))
        return translation

    return register


def _unary(op_type: str, **attributes: tuple[str, Any]) -> Translation:
    """`attributes` has, for each of ONNX's, Paddle's name and default."""
    return lambda w, op: w.main(op_type, op.input(), **{k: op.attr(*v) for k, v in attributes.items()})


def _elementwise(op_type: str) -> Translation:
    def translation(w: Writer, op: Op) -> str:
        # `axis` is where the operand of lower rank starts within the other. numpy would align their ends.
        operands, axis = [op.input("X"), op.input("Y")], op.attr("axis", -1)
        ranks = [w.program.rank(it) for it in operands]
        lower, spare = ranks.index(min(ranks)), max(ranks) - min(ranks)
        if 0 <= axis < spare:
            operands[lower] = w.add("Unsqueeze", operands[lower], int64(*range(axis - spare, 0)))
        elif axis > spare > 0 or axis < -1:
            raise op.untranslated("axis")
        return w.main(op_type, *operands)

    return translation


def _reduction(op_type: str) -> Translation:
    def translation(w: Writer, op: Op) -> str:
        axes, keeps = op.ints("dim", 0), op.attr("keep_dim", False)
        op.choice("in_dtype", -1)
        op.choice("out_dtype", -1)
        axes = [] if op.attr("reduce_all", False) else axes
        return _in_declared_rank(w, op, w.main(op_type, op.input(), int64(*axes), keepdims=keeps))

    return translation


OPS |= {
    "abs": _unary("Abs"),
    "assign": _unary("Identity"),
    "erf": _unary("Erf"),
    "exp": _unary("Exp"),
    "hard_sigmoid": _unary("HardSigmoid", alpha=("slope", 0.2), beta=("offset", 0.5)),
    "leaky_relu": _unary("LeakyRelu", alpha=("alpha", 0.02)),
    "relu": _unary("Relu"),
    "sigmoid": _unary("Sigmoid"),
    "softmax": _unary("Softmax", axis=("axis", -1)),
    "sqrt": _unary("Sqrt"),
    "tanh": _unary("Tanh"),
    "elementwise_add": _elementwise("Add"),
    "elementwise_div": _elementwise("Div"),
    "elementwise_max": _elementwise("Max"),
    "elementwise_min": _elementwise("Min"),
    "elementwise_mul": _elementwise("Mul"),
    "elementwise_pow": _elementwise("Pow"),
    "elementwise_sub": _elementwise("Sub"),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_mean": _reduction("ReduceMean"),
    "reduce_sum": _reduction("ReduceSum"),
    "sum": lambda w, op: w.main("Sum", *op.all("X")),
    "concat": lambda w, op: w.main("Concat", *op.all("X"), axis=op.attr("axis", 0)),
    "shape": lambda w, op: w.add("Cast", w.main("Shape", op.input("Input")), to=TensorProto.INT32),
}


def _in_declared_rank(w: Writer, op: Op, value: str) -> str:
    """Before version 2.5, Paddle gave a single number the shape [1]."""
    is_single = w.program.variables[op.result].shape == (1,)
    return w.add("Reshape", value, int64(1)) if is_single else value


def _sizes(w: Writer, op: Op, attribute: str, whole: str, parts: str) -> Operand:
    """Whole numbers that an op takes from a tensor, else from one tensor each, else from an attribute."""
    constant, tensors = op.ints(attribute), op.all(parts)
    tensors = op.all(whole) or tensors
    if not tensors:
        return int64(*constant)
    flat = [w.add("Cast", w.add("Reshape", it, int64(-1)), to=TensorProto.INT64) for it in tensors]
    return w.add("Concat", *flat, axis=0)


def _window(op: Op) -> dict[str, Any]:
    """The strides and padding of a convolution or a pool."""
    window: dict[str, Any] = {"strides": op.ints("strides", 1, 1)}
    pads = op.ints("paddings", 0, 0)  # of two: height and width; of four: top, bottom, left and right
    match op.choice("padding_algorithm", "EXPLICIT", "SAME", "VALID"):
        case "EXPLICIT":
            window["pads"] = pads * 2 if len(pads) == 2 else pads[::2] + pads[1::2]
        case "SAME":
            window["auto_pad"] = "SAME_UPPER"
    return window


@_translates("conv2d", "depthwise_conv2d")
def _convolution(w: Writer, op: Op) -> str:
    window = _window(op)
    if "auto_pad" in window and op.ints("dilations", 1, 1) != [1, 1]:
        raise op.untranslated("dilations")
    operands = op.input("Input"), op.input("Filter"), *op.all("folded bias")
    return w.main(
        "Conv", *operands, group=op.attr("groups", 1), dilations=op.ints("dilations", 1, 1), **window
    )


@_translates("conv2d_transpose", "depthwise_conv2d_transpose")
def _transposed_convolution(w: Writer, op: Op) -> str:
    op.choice("padding_algorithm", "EXPLICIT", "VALID")
    op.choice("output_size", list[int]())
    return w.main(
        "ConvTranspose",
        op.input("Input"),
        op.input("Filter"),
        group=op.attr("groups", 1),
        dilations=op.ints("dilations", 1, 1),
        output_padding=op.ints("output_padding") or [0, 0],
        **_window(op),
    )


@_translates("pool2d")
def _pool(w: Writer, op: Op) -> str:
    is_max = op.choice("pooling_type", "max", "avg") == "max"
    size, window, adaptive = op.ints("ksize"), _window(op), op.attr("adaptive", False)
    exclusive, rounds_up = op.attr("exclusive", True), op.attr("ceil_mode", False)
    if op.attr("global_pooling", False) or (adaptive and size == [1, 1]):
        return w.main("GlobalMaxPool" if is_max else "GlobalAveragePool", op.input())
    if adaptive:
        raise op.untranslated("adaptive")
    if rounds_up:
        ends = zip(window.get("pads", [0] * 4)[2:], window["strides"], size, strict=True)
        # ONNX drops a last window that starts beyond the picture, and counts one that overhangs otherwise.
        if any(pad + stride > length for pad, stride, length in ends) or not (is_max or exclusive):
            raise op.untranslated("ceil_mode")
    if not is_max:
        pads = window.get("pads", [])
        if not exclusive and (
            "auto_pad" in window or pads[:2] != pads[2:]
        ):  # Paddle counts uneven pads oddly
            raise op.untranslated("exclusive")
        window["count_include_pad"] = not exclusive
    return w.main(
        "MaxPool" if is_max else "AveragePool", op.input(), kernel_shape=size, ceil_mode=rounds_up, **window
    )


@_translates("batch_norm", "sync_batch_norm")
def _batch_norm(w: Writer, op: Op) -> str:
    return w.main("BatchNormalization", op.input(), *statistics(op), epsilon=op.attr("epsilon", 1e-5))


def statistics(batch_norm: Op) -> list[str]:
    """Its scale, bias, mean and variance."""
    if not batch_norm.attr("use_global_stats", False):  # then it may take them from each batch
        batch_norm.choice("is_test", True)
        batch_norm.choice("trainable_statistics", False)
    batch_norm.ignore("trainable_statistics")
    return [batch_norm.input(port) for port in ("Scale", "Bias", "Mean", "Variance")]


@_translates("layer_norm")
def _layer_norm(w: Writer, op: Op) -> str:
    axis = op.attr("begin_norm_axis", 1)
    shape = w.program.variables[op.input()].shape[axis:]
    scale = w.program.weight(op, "Scale") if op.all("Scale") else np.ones(shape, np.float32)
    bias = [w.program.weight(op, "Bias")] if op.all("Bias") else []
    weights = (it.reshape(shape) for it in (scale, *bias))
    return w.main("LayerNormalization", op.input(), *weights, axis=axis, epsilon=op.attr("epsilon", 1e-5))


@_translates("lrn")
def _local_response_norm(w: Writer, op: Op) -> str:
    size = op.attr("n", 5)
    alpha = op.attr("alpha", 1e-4) * size  # ONNX divides it by the size
    return w.main(
        "LRN", op.input(), size=size, alpha=alpha, beta=op.attr("beta", 0.75), bias=op.attr("k", 2.0)
    )


@_translates("mul")
def _fully_connected(w: Writer, op: Op) -> str:
    x, y, kept = op.input("X"), op.input("Y"), op.attr("x_num_col_dims", 1)
    if op.choice("y_num_col_dims", 1) != w.program.rank(y) - 1:
        raise op.error("has a Y that is no matrix, which is not translated")
    if w.program.rank(x) != kept + 1:
        x = w.add("Reshape", x, int64(*[0] * kept, -1))
    return w.main("MatMul", x, y)


@_translates("matmul", "matmul_v2")
def _matrix_product(w: Writer, op: Op) -> str:
    def operand(port: str) -> str:
        name = op.input(port)
        axes = list(range(w.program.rank(name)))
        is_transposed = op.attr(transposition(op, port), False) and len(axes) > 1
        return w.add("Transpose", name, perm=[*axes[:-2], axes[-1], axes[-2]]) if is_transposed else name

    product, alpha = w.main("MatMul", operand("X"), operand("Y")), op.attr("alpha", 1.0)
    return product if alpha == 1 else w.add("Mul", product, w.number(alpha, op.result))


def transposition(product: Op, port: str) -> str:
    return f"trans_{port.lower()}" if product.type == "matmul_v2" else f"transpose_{port}"


@_translates("scale")
def _scale(w: Writer, op: Op) -> str:
    value = x = op.input()
    steps = [("Mul", op.attr("scale", 1.0), 1), ("Add", op.attr("bias", 0.0), 0)]
    for op_type, amount, neutral in steps if op.attr("bias_after_scale", True) else reversed(steps):
        if amount != w.number(amount, x) and "int" in w.program.variables[x].dtype:
            raise op.error(f"applies {amount} to whole numbers, which is not translated")
        if amount != neutral:
            value = w.main(op_type, value, w.number(amount, x))
    return value


@_translates("dropout")
def _dropout(w: Writer, op: Op) -> str:
    op.choice("is_test", True)
    x, kept = op.input(), 1 - op.attr("dropout_prob", 0.5)
    scales_now = op.choice("dropout_implementation", "downgrade_in_infer", "upscale_in_train")
    return w.main("Mul", x, w.number(kept, x)) if scales_now == "downgrade_in_infer" else x


@_translates("relu6")
def _relu6(w: Writer, op: Op) -> str:
    x = op.input()
    return w.main("Clip", x, w.number(0, x), w.number(op.attr("threshold", 6.0), x))


@_translates("clip")
def _clip(w: Writer, op: Op) -> str:
    x = op.input()
    return w.main("Clip", x, w.number(op.attr("min", -math.inf), x), w.number(op.attr("max", math.inf), x))


@_translates("hard_swish")
def _hard_swish(w: Writer, op: Op) -> str:
    for name, usual in (("threshold", 6.0), ("scale", 6.0), ("offset", 3.0)):
        op.choice(name, usual)
    return w.main("Mul", op.input(), w.add("HardSigmoid", op.input(), alpha=1 / 6, beta=0.5))


@_translates("swish", "silu")
def _swish(w: Writer, op: Op) -> str:
    op.choice("beta", 1.0)
    return w.main("Mul", op.input(), w.add("Sigmoid", op.input()))


@_translates("gelu")
def _gelu(w: Writer, op: Op) -> str:
    x = op.input()
    if op.attr("approximate", False):
        cubic = w.add("Add", x, w.add("Mul", w.add("Pow", x, w.number(3, x)), w.number(0.044715, x)))
        curve = w.add("Tanh", w.add("Mul", cubic, w.number(math.sqrt(2 / math.pi), x)))
    else:
        curve = w.add("Erf", w.add("Div", x, w.number(math.sqrt(2), x)))
    return w.main("Mul", w.add("Mul", x, w.add("Add", curve, w.number(1, x))), w.number(0.5, x))


@_translates("lookup_table", "lookup_table_v2")
def _embedding(w: Writer, op: Op) -> str:
    ids, table, padding = op.input("Ids"), w.program.weight(op, "W"), op.attr("padding_idx", -1)
    if op.type == "lookup_table":
        ids = w.add("Squeeze", ids, int64(-1))
    if padding == -1:
        return w.main("Gather", op.input("W"), ids)
    table = table.copy()
    table[padding] = 0
    return w.main("Gather", table, ids)


@_translates("reshape", "reshape2")
def _reshape(w: Writer, op: Op) -> str:
    whole = "" if op.all("ShapeTensor") else "Shape"
    op.ignore("Shape")
    return w.main("Reshape", op.input(), _sizes(w, op, "shape", whole, "ShapeTensor"))


@_translates("flatten", "flatten2")
def _flatten(w: Writer, op: Op) -> str:
    return w.main("Flatten", op.input(), axis=op.attr("axis", 1))


@_translates("flatten_contiguous_range")
def _flatten_range(w: Writer, op: Op) -> str:
    x = op.input()
    rank = w.program.rank(x)
    first, last = op.attr("start_axis", 1) % rank, op.attr("stop_axis", 1) % rank
    shape: Operand = int64(*[0] * first, -1)
    if last < rank - 1:
        shape = w.add("Concat", shape, w.add("Shape", x, start=last + 1), axis=0)
    return w.main("Reshape", x, shape)


@_translates("transpose", "transpose2")
def _transpose(w: Writer, op: Op) -> str:
    axes = op.ints("axis")
    return w.main("Transpose", op.input(), perm=[axis % len(axes) for axis in axes])


@_translates("squeeze2")
def _squeeze(w: Writer, op: Op) -> str:
    shape = w.program.variables[op.input()].shape
    axes = [axis for axis in op.ints("axes") or range(len(shape)) if shape[axis] in (1, -1)]
    if len(shape) - len(axes) != w.program.rank(op.result):  # it leaves an axis that is longer than 1
        axes = [axis for axis in axes if shape[axis] == 1]
    return _in_declared_rank(w, op, w.main("Squeeze", op.input(), int64(*axes)) if axes else op.input())


@_translates("unsqueeze2")
def _unsqueeze(w: Writer, op: Op) -> str:
    value = op.input()
    for axis in op.ints("axes"):  # each counts the axes that were added before it
        value = w.main("Unsqueeze", value, int64(axis))
    return value


@_translates("stack")
def _stack(w: Writer, op: Op) -> str:
    axis = op.attr("axis", 0)
    return w.main("Concat", *(w.add("Unsqueeze", it, int64(axis)) for it in op.all("X")), axis=axis)


@_translates("split")
def _split(w: Writer, op: Op) -> None:
    axis, sections = op.attr("axis", 0), op.ints("sections")
    if op.attr("num", 0):
        w.several("Split", op.input(), axis=axis, num_outputs=len(op.results))
    elif -1 in sections:
        raise op.untranslated("sections")
    else:
        w.several("Split", op.input(), int64(*sections), axis=axis)


@_translates("slice")
def _slice(w: Writer, op: Op) -> str:
    op.ignore("infer_flags")
    starts = _sizes(w, op, "starts", "StartsTensor", "StartsTensorList")
    ends = _sizes(w, op, "ends", "EndsTensor", "EndsTensorList")
    part = w.main("Slice", op.input("Input"), starts, ends, int64(*op.ints("axes")))
    dropped = op.ints("decrease_axis")
    return _in_declared_rank(w, op, w.add("Squeeze", part, int64(*dropped))) if dropped else part


@_translates("cast")
def _cast(w: Writer, op: Op) -> str:
    op.ignore("in_dtype")
    return w.main("Cast", op.input(), to=element_type(DTYPES[op.attr("out_dtype", -1)]))


@_translates("fill_constant")
def _fill(w: Writer, op: Op) -> str:
    number, exact = op.attr("value", 0.0), op.attr("str_value", "")
    value = np.array(float(exact or number)).astype(DTYPES[op.attr("dtype", 5)])
    return w.main("Expand", value, _sizes(w, op, "shape", "ShapeTensor", "ShapeTensorList"))


@_translates("nearest_interp", "nearest_interp_v2", "bilinear_interp", "bilinear_interp_v2")
def _resize(w: Writer, op: Op) -> str:
    is_nearest = op.type.startswith("nearest")
    op.choice("interp_method", "nearest" if is_nearest else "bilinear")  # Paddle goes by this, not the type
    op.ignore("out_d")
    corners, is_centred = op.attr("align_corners", True), op.attr("align_mode", 1) == 0 and not is_nearest
    how = {
        "mode": "nearest" if is_nearest else "linear",
        "nearest_mode": "round_prefer_ceil" if corners else "floor",
        "coordinate_transformation_mode": (
            "align_corners" if corners else "pytorch_half_pixel" if is_centred else "asymmetric"
        ),
    }
    scales = op.attr("scale", list[float]()) if op.type.endswith("v2") else [op.attr("scale", 0.0)] * 2
    size: Operand = int64(op.attr("out_h", 0), op.attr("out_w", 0))
    if op.all("SizeTensor") or op.all("OutSize"):
        size = _sizes(w, op, "", "" if op.all("SizeTensor") else "OutSize", "SizeTensor")
    elif scales and min(scales) > 0:
        if not all(float(it).is_integer() for it in scales):  # Paddle's versions round these differently
            raise op.untranslated("scale")
        return w.main("Resize", op.input(), "", np.array([1, 1, scales[0], scales[-1]], np.float32), **how)
    sizes = w.add("Concat", w.add("Shape", op.input(), end=2), size, axis=0)
    return w.main("Resize", op.input(), "", "", sizes, **how)
