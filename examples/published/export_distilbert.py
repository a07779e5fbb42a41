"""Export distilbert/distilbert-base-uncased-finetuned-sst-2-english from safetensors to fp32 ONNX.

The inputs `input_ids` and `attention_mask` are int64 [batch, length]. The output is `logits`:
negative, then positive.
"""

import numpy as np
import onnx
from onnx_export import Builder, main

# From the model's config.json.
LAYERS = 6
HEADS = 12
HEAD_WIDTH = 64
LAYER_NORM_EPSILON = 1e-12


def distilbert(builder: Builder) -> None:
    input_ids = builder.input("input_ids", onnx.TensorProto.INT64, ["batch", "length"])
    mask = builder.input("attention_mask", onnx.TensorProto.INT64, ["batch", "length"])
    x = embeddings(builder, input_ids, "distilbert.embeddings")
    bias = padding_bias(builder, mask)
    for n in range(LAYERS):
        module = f"distilbert.transformer.layer.{n}"
        x = attention(builder, f"layer{n + 1}/attention", x, bias, module)
        x = feed_forward(builder, f"layer{n + 1}/feed_forward", x, module)
    x = builder.add("Gather", "head/first_token", x, np.int64(0), axis=1)
    x = builder.add("Gemm", "head/pre_classifier", x, *builder.parameters("pre_classifier"), transB=1)
    builder.logits(builder.add("Relu", "head/relu", x), "classifier")


def embeddings(builder: Builder, input_ids: str, module: str) -> str:
    words = builder.weight(f"{module}.word_embeddings.weight")
    positions = builder.weight(f"{module}.position_embeddings.weight")
    length = builder.add("Shape", "embed/length", input_ids, start=1)
    x = builder.add("Gather", "embed/words", words, input_ids)
    y = builder.add("Slice", "embed/positions", positions, np.int64([0]), length)
    return add_and_norm(builder, "embed", x, y, f"{module}.LayerNorm")


def padding_bias(builder: Builder, mask: str) -> str:
    """What to add to the attention scores: 0 at a token, and so little at padding that softmax gives 0."""
    x = builder.add("Unsqueeze", "mask/unsqueeze", mask, np.int64([1, 2]))
    x = builder.add("Cast", "mask/cast", x, to=onnx.TensorProto.FLOAT)
    x = builder.add("Sub", "mask/invert", np.float32(1), x)
    return builder.add("Mul", "mask/bias", x, np.float32(-10_000))


def attention(builder: Builder, name: str, x: str, bias: str, module: str) -> str:
    def by_head(role: str, projection: str, order: list[int]) -> str:
        y = linear(builder, f"{name}/{role}", x, f"{module}.attention.{projection}")
        y = builder.add("Reshape", f"{name}/{role}_split", y, np.int64([0, 0, HEADS, HEAD_WIDTH]))
        return builder.add("Transpose", f"{name}/{role}_transpose", y, perm=order)

    query = by_head("query", "q_lin", [0, 2, 1, 3])
    key = by_head("key", "k_lin", [0, 2, 3, 1])
    value = by_head("value", "v_lin", [0, 2, 1, 3])
    y = builder.add("MatMul", f"{name}/scores", query, key)
    y = builder.add("Div", f"{name}/scale", y, np.float32(HEAD_WIDTH**0.5))
    y = builder.add("Softmax", f"{name}/softmax", builder.add("Add", f"{name}/mask", y, bias))
    y = builder.add("MatMul", f"{name}/context", y, value)
    y = builder.add("Transpose", f"{name}/context_transpose", y, perm=[0, 2, 1, 3])
    y = builder.add("Reshape", f"{name}/context_merge", y, np.int64([0, 0, HEADS * HEAD_WIDTH]))
    y = linear(builder, f"{name}/project", y, f"{module}.attention.out_lin")
    return add_and_norm(builder, name, x, y, f"{module}.sa_layer_norm")


def feed_forward(builder: Builder, name: str, x: str, module: str) -> str:
    y = linear(builder, f"{name}/expand", x, f"{module}.ffn.lin1")
    y = linear(builder, f"{name}/contract", gelu(builder, f"{name}/gelu", y), f"{module}.ffn.lin2")
    return add_and_norm(builder, name, x, y, f"{module}.output_layer_norm")


def gelu(builder: Builder, name: str, x: str) -> str:
    """Opset 17 has no Gelu. onnxruntime fuses these five nodes into its own."""
    y = builder.add("Erf", f"{name}_erf", builder.add("Div", f"{name}_div", x, np.float32(2**0.5)))
    y = builder.add("Mul", f"{name}_mul", x, builder.add("Add", f"{name}_add", y, np.float32(1)))
    return builder.add("Mul", name, y, np.float32(0.5))


def linear(builder: Builder, name: str, x: str, module: str) -> str:
    weight, bias = builder.parameters(module)
    return builder.add("Add", f"{name}_bias", builder.add("MatMul", name, x, weight.T), bias)


def add_and_norm(builder: Builder, name: str, x: str, y: str, module: str) -> str:
    total = builder.add("Add", f"{name}/add", x, y)
    gamma, beta = builder.parameters(module)
    return builder.add("LayerNormalization", f"{name}/norm", total, gamma, beta, epsilon=LAYER_NORM_EPSILON)


if __name__ == "__main__":
    main(distilbert, __doc__)
