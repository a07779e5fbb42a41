"""Export microsoft/resnet-50 or timm/resnet18.a1_in1k from safetensors to fp32 ONNX.

The input `image` is float32 [batch, 3, 224, 224], normalized with ImageNet's mean and standard
deviation. The output is `logits`.
"""

from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
import onnx
from onnx_export import Builder, main

BATCH_NORM_EPSILON = 1e-5


class Layout(NamedTuple):
    """A library's names for the modules. A pair is a convolution and its batch norm."""

    stem: tuple[str, str]
    block: str
    convs: list[tuple[str, str]]
    shortcut: tuple[str, str]
    first_stage: int
    classifier: str


TIMM = Layout(
    stem=("conv1", "bn1"),
    block="layer{stage}.{block}",
    convs=[(f"conv{n}", f"bn{n}") for n in (1, 2, 3)],
    shortcut=("downsample.0", "downsample.1"),
    first_stage=1,
    classifier="fc",
)
TRANSFORMERS = Layout(
    stem=("resnet.embedder.embedder.convolution", "resnet.embedder.embedder.normalization"),
    block="resnet.encoder.stages.{stage}.layers.{block}",
    convs=[(f"layer.{n}.convolution", f"layer.{n}.normalization") for n in (0, 1, 2)],
    shortcut=("shortcut.convolution", "shortcut.normalization"),
    first_stage=0,
    classifier="classifier.1",
)


def resnet(builder: Builder) -> None:
    layout = TRANSFORMERS if builder.has("resnet") else TIMM
    x = builder.input("image", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    x = builder.add("Relu", "stem/relu", folded_conv(builder, "stem/conv", x, *layout.stem, stride=2))
    x = builder.add("MaxPool", "stem/pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(4):
        modules = (layout.block.format(stage=layout.first_stage + stage, block=n) for n in count())
        for block, module in enumerate(takewhile(builder.has, modules)):
            stride = 2 if stage > 0 and block == 0 else 1
            x = residual_block(builder, f"stage{stage + 1}/block{block + 1}", x, layout, module, stride)
    x = builder.add("GlobalAveragePool", "head/pool", x)
    builder.logits(builder.add("Flatten", "head/flatten", x), layout.classifier)


def residual_block(builder: Builder, name: str, x: str, layout: Layout, module: str, stride: int) -> str:
    bottleneck = builder.has(f"{module}.{layout.convs[2][0]}")
    convs = layout.convs if bottleneck else layout.convs[:2]
    strides = [1, stride, 1] if bottleneck else [stride, 1]  # the first 3x3 convolution strides
    y = x
    for n, (conv, norm) in enumerate(convs):
        if n > 0:
            y = builder.add("Relu", f"{name}/relu{n}", y)
        y = folded_conv(builder, f"{name}/conv{n + 1}", y, f"{module}.{conv}", f"{module}.{norm}", strides[n])
    conv, norm = (f"{module}.{part}" for part in layout.shortcut)
    if builder.has(conv):
        x = folded_conv(builder, f"{name}/shortcut", x, conv, norm, stride)
    return builder.add("Relu", f"{name}/relu", builder.add("Add", f"{name}/add", y, x))


def folded_conv(builder: Builder, name: str, x: str, conv: str, norm: str, stride: int) -> str:
    """One Conv that computes the convolution `conv` and then the batch norm `norm`."""
    weight = builder.weight(f"{conv}.weight")
    gamma, beta = builder.parameters(norm)
    gain = gamma / np.sqrt(builder.weight(f"{norm}.running_var") + BATCH_NORM_EPSILON)
    bias = beta - gain * builder.weight(f"{norm}.running_mean")
    kernel = weight.shape[-1]
    window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
    return builder.add("Conv", name, x, weight * gain.reshape(-1, 1, 1, 1), bias, **window)


if __name__ == "__main__":
    main(resnet, __doc__)
