"""The op types that `ops_to_quantize` names, in ONNX's spelling or Paddle's."""

from collections.abc import Collection, Iterable

from harness.errors import Failure, suggest

PADDLE_OPS = {
    "concat": ("Concat",),
    "conv2d": ("Conv",),
    "conv2d_transpose": ("ConvTranspose",),
    "depthwise_conv2d": ("Conv",),
    "elementwise_add": ("Add",),
    "elementwise_mul": ("Mul",),
    "fc": ("Gemm", "MatMul"),
    "fusion_gru": ("GRU",),
    "fusion_lstm": ("LSTM",),
    "matmul": ("MatMul",),
    "matmul_v2": ("MatMul",),
    "mul": ("Gemm", "MatMul"),  # Paddle's `mul` is a matrix product
    "multi_gru": ("GRU",),
    "pool2d": ("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"),
    "relu": ("Relu",),
    "reshape2": ("Reshape", "Flatten"),
    "transpose2": ("Transpose",),
}


def split_names(items: str | Iterable[str]) -> list[str]:
    """The names in a list, in comma-separated text, or in a list of such texts."""
    text = items if isinstance(items, str) else ",".join(items)
    return [name.strip() for name in text.split(",") if name.strip()]


def select_op_types(items: str | Iterable[str], present: Collection[str]) -> set[str]:
    """The ONNX op types, among those `present` in a model, that `ops_to_quantize` asks for.

    One list often serves several models, so a real op type that this model lacks is let through.
    A name that is no op type at all fails, and so does a list that selects nothing.
    """
    names = split_names(items)
    for name in names:
        if name not in PADDLE_OPS and name not in present and not _is_onnx_op(name):
            hint = suggest(name, [*PADDLE_OPS, *present])
            raise Failure(f"ops_to_quantize: {name!r} is no op type, so it matches no node{hint}")
    selected = {op for name in names for op in PADDLE_OPS.get(name, (name,)) if op in present}
    if not selected:
        raise Failure(
            f"ops_to_quantize ({', '.join(names)}) matches no node; "
            f"the model has {', '.join(sorted(set(present)))}"
        )
    return selected


def _is_onnx_op(name: str) -> bool:
    from onnx import defs

    return bool(defs.has(name))
