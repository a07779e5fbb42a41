"""Tiny ONNX models, and ways to quantize and to spoil them."""

import logging

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper, parser

CLASSES = 10


def save_text_model(path, text, **weights):
    """A model from ONNX's text syntax, with the given arrays as its initializers."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]> {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(it), name) for name, it in weights.items()
    )
    onnx.save(model, path)
    return path


def save_dataset(path, labels=None, **arrays):
    np.savez(path, **arrays, **({} if labels is None else {"labels": np.asarray(labels)}))
    return path


def linear_model(
    path, weights, *, quantized=False, then="y = Identity(scores)", gives="float[n, c] y", **more
):
    """`scores = x @ weights`, for inputs and weights from 0 to 1, and `then` whatever follows."""
    header = f"linear (float[n, {len(weights)}] x) => ({gives})"
    if not quantized:
        text = f"{header} {{ [product] scores = MatMul(x, w)\n{then} }}"
        return save_text_model(path, text, w=np.float32(weights), **more)
    body = f"""
        xq = QuantizeLinear(x, step, zero)
        xd = DequantizeLinear(xq, step, zero)
        w = DequantizeLinear(wq, step, signed_zero)
        [product] scores = MatMul(xd, w)
        {then}
    """
    constants = {"step": np.float32(1 / 32), "zero": np.uint8(0), "signed_zero": np.int8(0)}
    return save_text_model(
        path, f"{header} {{ {body} }}", wq=np.int8(np.asarray(weights) * 32), **constants, **more
    )


def answering_model(path, answers, **options):
    """Predicts `answers[i]` for the sample that is one at position i and zero elsewhere."""
    return linear_model(path, np.eye(CLASSES)[answers], **options)


def deep_model(path, images, labels, *, depth=8, batch="n"):
    """A residual network of conv0, conv1 and so on, with a last layer `fc` fitted to the labels."""
    generator = np.random.default_rng(0)
    lines, weights, previous, channels = [], {}, "x", images.shape[1]
    for layer in range(depth):
        weights[f"w{layer}"] = np.float32(
            generator.standard_normal((16, channels, 3, 3)) / (2.5 * channels**0.5)
        )
        weights[f"b{layer}"] = np.float32(generator.standard_normal(16) / 10)
        lines.append(f"[conv{layer}] c{layer} = Conv<pads = [1, 1, 1, 1]>({previous}, w{layer}, b{layer})")
        lines.append(f"[relu{layer}] r{layer} = Relu(c{layer})")
        previous, channels = f"r{layer}", 16
        if layer == 2:
            lines.append("[skip] joined = Add(r2, r0)")
            previous = "joined"
    lines += [f"[pool] pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>({previous})"]
    body = "\n".join([*lines, "[flatten] features = Flatten(pooled)"])
    shape = ", ".join(map(str, images.shape[1:]))

    save_text_model(path, f"trunk (float[n, {shape}] x) => (float[n, f] features) {{ {body} }}", **weights)
    features = plain_outputs(path, {"x": images})
    centres = np.stack([features[labels == label].mean(axis=0) for label in range(CLASSES)])
    directions = np.linalg.pinv(centres - centres.mean(axis=0), rcond=1e-4)
    weights |= {"fw": np.float32(directions), "fb": np.float32(-centres.mean(axis=0) @ directions)}
    header = f"deep (float[{batch}, {shape}] x) => (float[{batch}, {CLASSES}] logits)"
    return save_text_model(path, f"{header} {{ {body}\n[fc] logits = Gemm(features, fw, fb) }}", **weights)


def noisy_images(count, noise=0.6):
    """Pictures that scatter around one pattern for each class, and their labels."""
    generator = np.random.default_rng(1)
    labels = np.arange(count) % CLASSES
    patterns = generator.standard_normal((CLASSES, 3, 8, 8))
    return np.float32(patterns[labels] + noise * generator.standard_normal((count, 3, 8, 8))), labels


def quantize_static(source, path, feed, *, operators=False, activations="QUInt8", **options):
    """By default with 7-bit weights, which give the same results with and without VNNI."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([feed])

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)  # its advice to pre-process
    try:
        quantization.quantize_static(
            source,
            path,
            Reader(),
            quant_format=quantization.QuantFormat.QOperator if operators else quantization.QuantFormat.QDQ,
            activation_type=quantization.QuantType[activations],
            **{"reduce_range": True, "per_channel": True, **options},
        )
    finally:
        logging.disable(logging.NOTSET)
    return path


def quantize_dynamic(source, path):
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    return path


def packed_model(path, weights, accuracy_level):
    """`x @ weights` as MatMulNBits, for 32 inputs and weights that are whole numbers from -8 to 7."""
    nibbles = np.uint8(np.asarray(weights).T + 8)
    columns = len(nibbles)
    attributes = f"K = 32, N = {columns}, bits = 4, block_size = 32, accuracy_level = {accuracy_level}"
    text = f"""packed (float[n, 32] x) => (float[n, {columns}] y) {{
        [product] y = com.microsoft.MatMulNBits<{attributes}>(x, packed, scales)
    }}"""
    packed = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).reshape(columns, 1, 16)
    return save_text_model(path, text, packed=packed, scales=np.ones(columns, np.float32))


def edited(source, path, edit):
    model = onnx.load(source)
    edit(model)
    onnx.save(model, path)
    return path


def scaled(source, path, initializer, factor):
    """A copy in which one initializer, such as a layer's scale, is multiplied."""

    def multiply(model):
        (tensor,) = (it for it in model.graph.initializer if it.name == initializer)
        tensor.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(tensor) * np.float32(factor), initializer)
        )

    return edited(source, path, multiply)


def inside_if(source, path):
    """A copy whose nodes all lie in the branches of an If, and whose weights stay outside."""

    def wrap(model):
        graph = model.graph
        result = graph.output[0].name
        for node in graph.node:
            node.output[:] = ["inner" if name == result else name for name in node.output]
        branch = helper.make_graph(
            graph.node, "branch", [], [helper.make_tensor_value_info("inner", 1, None)]
        )
        del graph.node[:], graph.value_info[:]
        graph.initializer.append(numpy_helper.from_array(np.int64(0), "nothing"))
        graph.node.add(op_type="Size", input=["x"], output=["size"])
        graph.node.add(op_type="Greater", input=["size", "nothing"], output=["has_values"])
        graph.node.append(
            helper.make_node("If", ["has_values"], [result], then_branch=branch, else_branch=branch)
        )

    return edited(source, path, wrap)


def with_external_weights(source, path):
    onnx.save(
        onnx.load(source),
        path,
        save_as_external_data=True,
        location=f"{path.stem}.weights",
        size_threshold=200,
    )
    return path


def plain_outputs(path, feed, *, optimized=True):
    """The first output, from onnxruntime with none of the harness in between."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"]).run(None, feed)[0]


def cpu_saturates(folder):
    """Whether uint8 by int8 products overflow here, as on x86 without VNNI."""
    text = "probe (uint8[1, 64] x) => (int32[1, 16] y) { y = MatMulInteger(x, w) }"
    probe = save_text_model(folder / "probe.onnx", text, w=np.full((64, 16), 127, np.int8))
    return plain_outputs(probe, {"x": np.full((1, 64), 255, np.uint8)})[0, 0] != 64 * 255 * 127
