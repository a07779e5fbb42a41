"""The nodes that ran in float, and why, where the reason is a known one."""

import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.display import some_of
from pytest_model_matrix.models.constants import Constants
from pytest_model_matrix.models.kernels import PACKED_PRODUCTS, Kernels, is_integer_kernel
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proof import open_and_prove
from pytest_model_matrix.models.proto import ModelProto, NodeProto, TensorProto, node_label
from pytest_model_matrix.models.restriction import MOVERS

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
        self._producers = {name: it for it in model.graph.node for name in it.output}

    def cause(self, node: NodeProto) -> str | None:
        """A setting is blamed or advised only once it has been tried."""
        if node_label(node) not in self._in_float_by_default:
            return "it runs in integers on the CPU by default, so look to level, provider and session_options"
        if node.op_type == "MatMulNBits" and not is_integer_kernel(node):
            return "MatMulNBits computes in int8 only at accuracy_level 4, and with no g_idx"
        if node.op_type in PACKED_PRODUCTS:
            return "this CPU has no integer kernel for their bits, block size or type of zero points"
        if node_label(node) not in self._in_float_with_int8_allowed:
            return (
                "onnxruntime does not fuse these int8 activations by default; quantize with "
                "activation_type: uint8, or run with session_options: {session.qdqisint8allowed: 1}"
            )
        if node.op_type not in ("Conv", "Gemm", "MatMul"):
            return f"onnxruntime's CPU provider makes no integer kernel of {node.op_type}"
        return self._flaw(node)

    def _flaw(self, node: NodeProto) -> str | None:
        sources = [self._dequantizer(name) for name in node.input if name]
        for name, source in zip(node.input[:2], sources, strict=False):
            if source is None and name not in self._constants:
                return "the input is not quantized, only the weights"
        if node.op_type == "Conv" and not self._is_quantized(node.output[0]):
            return "the output is not quantized, and an integer Conv has no float output"
        zero_points = [name for source in sources[:2] if source is not None for name in source.input[2:]]
        types = [self._type_name(name) for name in zero_points]
        if others := [name for name in types if name not in ("int8", "uint8", None)]:
            return f"a factor is {others[0]}, and the integer kernels take 8 bits"
        if types == ["int8", "uint8"]:
            return "the left factor is int8 and the right one uint8, for which there is no kernel"
        scales = self._values([source.input[1] for source in sources if source is not None])
        if len(scales) == 3 and not np.allclose(scales[0] * scales[1], scales[2], _SCALE_TOLERANCE, atol=0):
            return "the bias's scale is not the input's times the weights'"
        return None

    @cached_property
    def _in_float_by_default(self) -> list[str]:
        return self._in_float({})

    @cached_property
    def _in_float_with_int8_allowed(self) -> list[str]:
        return self._in_float({"session.qdqisint8allowed": "1"})

    def _in_float(self, options: dict[str, str]) -> list[str]:
        with tempfile.TemporaryDirectory(prefix="harness-") as scratch:
            _, proof = open_and_prove(self._file, RuntimeKeys(session_options=options), 1, Path(scratch))
        return proof.fallbacks

    def _dequantizer(self, tensor: str) -> NodeProto | None:
        node = self._producers.get(tensor)
        if node is not None and node.op_type in MOVERS:
            return self._dequantizer(node.input[0])
        return node if node is not None and node.op_type == "DequantizeLinear" else None

    def _type_name(self, initializer: str) -> str | None:
        stored = (it.data_type for it in self._model.graph.initializer if it.name == initializer)
        return next((TensorProto.DataType.Name(number).lower() for number in stored), None)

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
