"""Bringing a float model into the form in which the quantizer finds all of its weights."""

from dataclasses import dataclass
from pathlib import Path

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.kernels import QDQ_OPS, holds_integers
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import (
    external_locations,
    inline_functions,
    load_model,
    read_weights,
)
from pytest_model_matrix.models.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    all_graphs,
    all_nodes,
    node_label,
    subgraphs,
    tensor_names,
    unused_name,
)
from pytest_model_matrix.models.quantize import Derivation
from pytest_model_matrix.models.sessions import WEIGHTS_FILE_ENTRY, open_session

QUANTIZABLE_PRODUCTS = frozenset({"Conv", "Gemm", "MatMul"})

_MIN_OPSET = 13  # for per-channel scales
_MIN_IR_VERSION = 7  # the first that has opset 13

# These would change op types, which `ops_to_quantize` names, or merge nodes that stay in float.
_UNWANTED_OPTIMIZERS = ("MatMulAddFusion", "MatMul_BatchNormalization_Fusion", "GemmSumFusion")


@dataclass
class FloatModel:
    """Large external weights stay beside `file` until they are needed, as protobuf copies only 2 GiB."""

    proto: ModelProto
    file: Path

    @classmethod
    def read(cls, file: Path) -> "FloatModel":
        """Local functions are inlined, every node has a name, and every opset is listed once."""
        model = load_model(file, weights=False)
        read_weights(model, file, only_small=True)
        _set_opsets(model, _opsets(model))
        model = inline_functions(model)
        for node in all_nodes(model.graph):
            node.name = node_label(node)
        return cls(model, file)


def _opsets(model: ModelProto) -> dict[str, int]:
    """Of a domain that is listed twice, onnxruntime takes the last version."""
    return {"" if it.domain == "ai.onnx" else it.domain: it.version for it in model.opset_import}


def _set_opsets(model: ModelProto, versions: dict[str, int]) -> None:
    del model.opset_import[:]
    for domain, version in versions.items():
        model.opset_import.add(domain=domain, version=version)


def require_unquantized(graph: GraphProto, derivation: Derivation) -> None:
    if node := next(filter(is_quantized, all_nodes(graph)), None):
        raise Failure(
            f"{derivation.model_name} is already quantized: its node {node.name!r} is a {node.op_type}"
        )


def is_quantized(node: NodeProto) -> bool:
    return node.op_type in QDQ_OPS or holds_integers(node)


def prepare(source: FloatModel, derivation: Derivation, scratch: Path) -> FloatModel:
    """Upgrade and fold, where the model needs it. Each costs a copy of the weights."""
    model = source.proto
    opset = _opsets(model).get("", _MIN_OPSET)
    if opset < _MIN_OPSET:
        model = _upgrade(model, opset, derivation)
    model.ir_version = max(model.ir_version, _MIN_IR_VERSION)

    # A weight that is also listed as an input counts as variable, and is neither folded nor packed.
    weights = {it.name for it in model.graph.initializer}
    for listed in [it for it in model.graph.input if it.name in weights]:
        model.graph.input.remove(listed)
    result = FloatModel(model, source.file)
    if _needs_folding(model.graph, set(), set()):
        result = _fold(result, derivation, scratch)
    for graph in all_graphs(result.proto.graph):
        _store_constants(graph)
    if derivation.keys.method == "static":
        _show_what_subgraphs_read(result.proto.graph)
    return result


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


def _needs_folding(graph: GraphProto, stored: set[str], computed: set[str]) -> bool:
    """Whether a product's weights are computed, or a Conv's bias and scale lie in the next node."""
    stored, computed = stored | {it.name for it in graph.initializer}, set(computed)
    from_conv: set[str] = set()
    for node in graph.node:
        constant = [name in stored or name in computed for name in node.input if name]
        if node.op_type in (*QUANTIZABLE_PRODUCTS, "LSTM") and computed.intersection(node.input):
            return True
        affine = node.op_type in ("BatchNormalization", "Add", "Mul") and any(constant)
        if affine and from_conv.intersection(node.input):
            return True
        if any(_needs_folding(body, stored, computed) for body in subgraphs(node)):
            return True
        if node.op_type == "Conv":
            from_conv.update(node.output)
        if all(constant):
            computed.update(node.output)
    return False


def _fold(source: FloatModel, derivation: Derivation, scratch: Path) -> FloatModel:
    derivation.stage(f"folding the constants of {derivation.model_name}")
    config = {
        "optimization.disable_specified_optimizers": ";".join(_UNWANTED_OPTIMIZERS),
        "session.disable_prepacking": "1",
    }
    if external_locations(source.proto):
        config[WEIGHTS_FILE_ENTRY] = "weights"
    folded = scratch / "folded.onnx"
    open_session(
        source.proto.SerializeToString(),
        RuntimeKeys(level="basic"),
        name=derivation.model_name,
        optimized=folded,
        weights_folder=source.file.parent,
        config=config,
    )
    result = FloatModel.read(folded)
    # onnxruntime declares every domain that it knows, and other tools refuse the ones that they do not.
    _set_opsets(result.proto, _opsets(source.proto))
    return result


def _store_constants(graph: GraphProto) -> None:
    """Make initializers of Constant nodes, as the quantizers look only there."""
    outputs = {it.name for it in graph.output}
    for position in reversed(range(len(graph.node))):
        node = graph.node[position]
        if node.op_type == "Constant" and node.attribute[0].HasField("t") and node.output[0] not in outputs:
            node.attribute[0].t.name = node.output[0]
            graph.initializer.append(node.attribute[0].t)
            del graph.node[position]


def _show_what_subgraphs_read(graph: GraphProto) -> None:
    """Pass it through an Identity. The static quantizer rewires only the readers in the main graph."""
    taken = tensor_names(graph)
    computed = {name for node in graph.node for name in node.output if name}
    for position in reversed(range(len(graph.node))):
        inner = [it for body in subgraphs(graph.node[position]) for it in all_nodes(body)]
        read = {name for it in inner for name in it.input if name in computed}
        # A body's own names hide those around it.
        for scope in (scope for body in subgraphs(graph.node[position]) for scope in all_graphs(body)):
            read -= {it.name for it in scope.input} | {it.name for it in scope.initializer}
            read.difference_update(*(it.output for it in scope.node))
        copies = {name: unused_name(f"{name}_copy", taken) for name in sorted(read)}
        for node in inner:
            node.input[:] = [copies.get(name, name) for name in node.input]
        for name, copy in copies.items():
            graph.node.insert(position, NodeProto(op_type="Identity", name=copy, input=[name], output=[copy]))


def require_float32_weights(graph: GraphProto, nodes: list[NodeProto], derivation: Derivation) -> None:
    """The dynamic quantizer takes float16 too, and makes of it a model that does not load."""
    halves = {
        it.name
        for scope in all_graphs(graph)
        for it in scope.initializer
        if it.data_type == TensorProto.FLOAT16
    }
    for node in nodes:
        if node.op_type in (*QUANTIZABLE_PRODUCTS, "LSTM") and halves.intersection(node.input):
            raise Failure(
                f"{derivation.model_name} has float16 weights, at {node.name!r}: quantize the float32 model"
            )
