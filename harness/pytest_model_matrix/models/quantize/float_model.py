"""Bringing a float model into the form in which the quantizer finds all of its weights."""

import tempfile
from pathlib import Path

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.kernels import QDQ_OPS, holds_integers
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import external_locations, load_model
from pytest_model_matrix.models.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    all_nodes,
    attribute,
    node_label,
)
from pytest_model_matrix.models.quantize import Derivation
from pytest_model_matrix.models.sessions import open_session

QUANTIZABLE_PRODUCTS = frozenset({"Conv", "Gemm", "MatMul"})

_MIN_OPSET = 13  # for per-channel scales
_MIN_IR_VERSION = 7  # the first that has opset 13
_MAX_MODEL_BYTES = 2**31  # protobuf's limit

# These would change op types, which `ops_to_quantize` names, or merge nodes that stay in float.
_UNWANTED_OPTIMIZERS = ("MatMulAddFusion", "MatMul_BatchNormalization_Fusion", "GemmSumFusion")


def load_float_model(derivation: Derivation) -> ModelProto:
    """Every node of the result has a name."""
    path = Path(derivation.keys.model)
    model = load_model(path, weights=False)
    if locations := external_locations(model):
        if sum((path.parent / location).stat().st_size for location in locations) >= _MAX_MODEL_BYTES:
            raise Failure(f"{path.name} has over 2 GiB of weights, which is more than 'quantize' takes")
        model = load_model(path)
    for node in all_nodes(model.graph):
        node.name = node_label(node)
        if is_quantized(node):
            raise Failure(f"{path.name} is already quantized: its node {node.name!r} is a {node.op_type}")
    return model


def is_quantized(node: NodeProto) -> bool:
    return node.op_type in QDQ_OPS or holds_integers(node)


def prepare(model: ModelProto, derivation: Derivation) -> ModelProto:
    """Upgrade and fold, where the model needs it. Each costs a copy of the weights."""
    opset = next((it.version for it in model.opset_import if it.domain in ("", "ai.onnx")), _MIN_OPSET)
    if opset < _MIN_OPSET:
        model = _upgrade(model, opset, derivation)
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)

    # A weight that is also listed as an input counts as variable, and is neither folded nor packed.
    weights = {it.name for it in model.graph.initializer}
    for listed in [it for it in model.graph.input if it.name in weights]:
        model.graph.input.remove(listed)
    if _needs_folding(model.graph):
        model = _fold(model, derivation)
    _absorb_gemm_factors(model.graph)
    return model


def _upgrade(model: ModelProto, opset: int, derivation: Derivation) -> ModelProto:
    from onnx import version_converter

    derivation.stage(f"upgrading {derivation.model_name} to opset {_MIN_OPSET}")
    try:
        return version_converter.convert_version(model, _MIN_OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise Failure(
            f"{derivation.model_name} cannot be upgraded from opset {opset} to {_MIN_OPSET}, "
            f"which quantizing needs; export it again with a newer opset: {error}"
        ) from None


def _needs_folding(graph: GraphProto) -> bool:
    """Whether a product's weights are computed, or a Conv's bias and scale lie in the next node."""
    stored = {it.name for it in graph.initializer}
    computed: set[str] = set()
    from_conv: set[str] = set()
    for node in graph.node:
        constant = [name in stored or name in computed for name in node.input if name]
        if node.op_type in (*QUANTIZABLE_PRODUCTS, "LSTM") and computed.intersection(node.input):
            return True
        affine = node.op_type in ("BatchNormalization", "Add", "Mul") and any(constant)
        if affine and from_conv.intersection(node.input):
            return True
        if node.op_type == "Conv":
            from_conv.update(node.output)
        if all(constant):
            computed.update(node.output)
    return False


def _fold(model: ModelProto, derivation: Derivation) -> ModelProto:
    derivation.stage(f"folding the constants of {derivation.model_name}")
    with tempfile.TemporaryDirectory(prefix="harness-") as folder:
        folded = Path(folder, "folded.onnx")
        open_session(
            model.SerializeToString(),
            RuntimeKeys(level="basic"),
            name=derivation.model_name,
            optimized=folded,
            config={
                "optimization.disable_specified_optimizers": ";".join(_UNWANTED_OPTIMIZERS),
                "session.disable_prepacking": "1",
            },
        )
        result = load_model(folded)
    # onnxruntime declares every domain that it knows, and other tools refuse the ones that they do not.
    del result.opset_import[:]
    result.opset_import.extend(model.opset_import)
    return result


def _absorb_gemm_factors(graph: GraphProto) -> None:
    """Multiply `alpha` into the weights and `beta` into the bias: the quantizer handles only 1."""
    stored = {it.name: it for it in graph.initializer}
    for node in (node for node in graph.node if node.op_type == "Gemm"):
        for position, (name, key) in enumerate(zip(node.input[1:], ("alpha", "beta"), strict=False), start=1):
            factor = attribute(node, key)
            if factor is None or factor.f == 1 or name not in stored:
                continue
            from onnx import numpy_helper

            node.input[position] = f"{node.output[0]}_{name}_times_{key}"
            values = numpy_helper.to_array(stored[name])
            scaled = (values * factor.f).astype(values.dtype)
            graph.initializer.append(numpy_helper.from_array(scaled, node.input[position]))
            factor.f = 1


def require_float32_weights(graph: GraphProto, nodes: list[NodeProto], derivation: Derivation) -> None:
    """The dynamic quantizer takes float16 too, and makes of it a model that does not load."""
    halves = {it.name for it in graph.initializer if it.data_type == TensorProto.FLOAT16}
    for node in nodes:
        if node.op_type in (*QUANTIZABLE_PRODUCTS, "LSTM") and halves.intersection(node.input):
            raise Failure(
                f"{derivation.model_name} has float16 weights, at {node.name!r}: quantize the float32 model"
            )
