"""The op types that `ops_to_quantize` names, in ONNX's spelling or Paddle's."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from pytest_model_matrix.errors import Failure, suggest
from pytest_model_matrix.models.constants import ELEMENT_TYPES, Constants, barrier, prune
from pytest_model_matrix.models.kernels import QDQ_OPS, holds_integers
from pytest_model_matrix.models.onnx_files import (
    inline_functions,
    load_model,
    model_digest,
    read_weights,
    write_model,
)
from pytest_model_matrix.models.paddle import PLAIN_QDQ, other_form
from pytest_model_matrix.models.paddle.integer_convolutions import use_conv_integer
from pytest_model_matrix.models.proto import (
    GraphProto,
    ModelProto,
    NodeProto,
    all_nodes,
    replace_nodes,
    subgraphs,
    tensor_names,
    unused_name,
)
from pytest_model_matrix.store.cache import Cache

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
MOVERS = ("Reshape", "Squeeze", "Transpose", "Unsqueeze")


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


def restricted_model(file: Path, ops: Sequence[str], cache: Cache) -> Path:
    """A file, of the same name, in which only `ops` can become int8. With no `ops`, the file itself."""
    if not ops:
        return file

    def build(folder: Path) -> None:
        plain = other_form(file, PLAIN_QDQ)  # of a Paddle model that holds ConvInteger nodes
        model = inline_functions(load_model(plain or file, weights=False))
        _Restriction(model, file, ops).apply(model.graph)
        read_weights(model, plain or file)
        if plain:
            use_conv_integer(model.graph)
        write_model(model, folder / file.name)

    key = [cache.code_digest(), model_digest(file, cache), file.name, list(ops)]
    return cache.computed("restricted", key, build, f"{file.name}: {', '.join(ops)}") / file.name


class _Restriction:
    def __init__(self, model: ModelProto, file: Path, ops: Sequence[str]) -> None:
        nodes = list(all_nodes(model.graph))
        if any(map(holds_integers, nodes)):
            raise Failure(
                f"ops_to_quantize needs a QDQ model, but {file.name} is stored with its integer kernels; "
                "give ops_to_quantize to `quantize` instead"
            )
        self._model = model
        self._file = file
        self._int8_ops = select_op_types(ops, {node.op_type for node in nodes} - QDQ_OPS) | QDQ_OPS
        self._dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
        self._taken = tensor_names(model.graph)

    def apply(self, graph: GraphProto, outer: Constants | None = None) -> None:
        constants = Constants(graph, outer)
        for body in (body for node in graph.node for body in subgraphs(node)):
            self.apply(body, constants)
        in_float = [node for node in graph.node if self._stays_in_float(node, constants)]
        replacements = self._store_float_weights(graph, in_float, constants)
        rounded = {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}
        nodes = []
        for node in graph.node:
            # Such a node computes nothing, and the int8 node after it may need to see the DQ through it.
            only_passes_on = node.op_type in MOVERS and node.output[0] not in rounded
            if self._stays_in_float(node, constants) and not only_passes_on:
                for position, name in enumerate(node.input):
                    if name not in replacements and name in self._dequantized:
                        replacements[name] = self._new_name(name)
                        nodes.append(barrier(name, replacements[name]))
                    node.input[position] = replacements.get(name, name)
            nodes.append(node)
        replace_nodes(graph, nodes)
        prune(graph)

    def _stays_in_float(self, node: NodeProto, constants: Constants) -> bool:
        return node.op_type not in self._int8_ops and not any(name in constants for name in node.output)

    def _store_float_weights(
        self, graph: GraphProto, readers: list[NodeProto], constants: Constants
    ) -> dict[str, str]:
        names = sorted({name for node in readers for name in node.input if name in constants.dequantized})
        stored = {name: self._new_name(name) for name in names}
        for name, values in constants.evaluate(names, self._model, self._file).items():
            element_type = ELEMENT_TYPES[values.dtype.name]
            graph.initializer.add(
                name=stored[name], data_type=element_type, dims=values.shape, raw_data=values.tobytes()
            )
        return stored

    def _new_name(self, name: str) -> str:
        return unused_name(f"{name}/float", self._taken)
