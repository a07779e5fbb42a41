"""The nodes that ran in float, and why, where the reason is a known one."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.display import some_of
from pytest_model_matrix.models.constants import Constants
from pytest_model_matrix.models.kernels import Kernels
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proto import ModelProto, NodeProto, node_label

_NODES_EXAMINED = 20
_SCALE_TOLERANCE = 0.01


def fallback_causes(file: Path, fallbacks: list[str]) -> Iterator[str]:
    if not fallbacks:
        return
    model = load_model(file, weights=False)
    examiner = _Examiner(model, file)
    by_cause: dict[str, list[str]] = {}
    for node in model.graph.node:
        if node_label(node) in fallbacks[:_NODES_EXAMINED] and (cause := examiner.cause(node)):
            by_cause.setdefault(cause, []).append(node_label(node))
    for cause, names in by_cause.items():
        yield f"likely cause for {some_of(names)}: {cause}"


class _Examiner:
    def __init__(self, model: ModelProto, file: Path) -> None:
        self._model = model
        self._file = file
        self._constants = Constants(model.graph)
        self._dequantizers = {it.output[0]: it for it in model.graph.node if it.op_type == "DequantizeLinear"}

    def cause(self, node: NodeProto) -> str | None:
        if node.op_type not in ("Conv", "Gemm", "MatMul"):
            return None
        sources = [self._dequantizers.get(name) for name in node.input]
        if sources[0] is None:
            return "the input is not quantized, only the weights"
        if node.op_type == "Conv" and not self._is_quantized(node.output[0]):
            return "the output is not quantized, and an integer Conv has no float output"
        scales = self._values([source.input[1] for source in sources if source is not None])
        if len(scales) == 3 and not np.allclose(scales[0] * scales[1], scales[2], _SCALE_TOLERANCE, atol=0):
            return "the bias's scale is not the input's times the weights'"
        if any(zero_point.dtype == np.int8 for zero_point in self._values(sources[0].input[2:])):
            return (
                "x86 does not fuse int8 activations that several nodes read; quantize with "
                "activation_type: uint8, or run with session_options: {session.qdqisint8allowed: 1}"
            )
        return None

    def _is_quantized(self, tensor: str) -> bool:
        readers = [node for node in self._model.graph.node if tensor in node.input]
        return bool(readers) and all(
            node.op_type == "QuantizeLinear"
            or (node.op_type in ("Relu", "Clip") and self._is_quantized(node.output[0]))
            for node in readers
        )

    def _values(self, names: list[str]) -> list[Array]:
        """Those that are constants."""
        values = self._constants.evaluate(
            {it for it in names if it in self._constants}, self._model, self._file
        )
        return [values[name] for name in names if name in values]


def float_nodes(kernels: Kernels | None) -> Iterator[str]:
    if kernels and kernels.unquantized:
        yield f"left in float: {some_of(kernels.unquantized)}"
    if kernels and kernels.fallbacks:
        yield f"quantized, yet run in float: {some_of(kernels.fallbacks)}"
