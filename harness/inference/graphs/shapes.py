"""The type and shape of each tensor in a model, as text such as float[N,3,224,224]."""

import contextlib
from collections.abc import Iterable

import onnx

from harness.errors import Failure
from harness.inference.graphs.source import Source
from harness.inference.proto import all_graphs
from harness.inference.sessions import open_session
from harness.matrix.keys.runtime import RuntimeKeys


def tensor_types(source: Source, runtime: RuntimeKeys) -> dict[str, str]:
    """Leaves out the tensors about which nothing can be inferred."""
    model = source.model
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    infos = [
        it for graph in all_graphs(model.graph) for it in (*graph.input, *graph.value_info, *graph.output)
    ]
    types = {info.name: text for info in infos if (text := _described(info.type))}
    unknown = [name for node in model.graph.node for name in node.output if name and name not in types]
    return types | _from_runtime(source, runtime, unknown) if unknown else types


def describe_tensor(element_type: int, sizes: Iterable[object] | None) -> str:
    return onnx.TensorProto.DataType.Name(element_type).lower() + _bracketed(sizes)


def _bracketed(sizes: Iterable[object] | None) -> str:
    known = [
        "?" if size in (None, "") or str(size).startswith("unk__") else str(size) for size in sizes or []
    ]
    return f"[{','.join(known)}]" if known else ""


def _described(kind: onnx.TypeProto) -> str:
    if not kind.HasField("tensor_type"):
        return (kind.WhichOneof("value") or "").removesuffix("_type")
    axes = kind.tensor_type.shape.dim
    sizes = [axis.dim_value if axis.HasField("dim_value") else axis.dim_param for axis in axes]
    return describe_tensor(kind.tensor_type.elem_type, sizes) if kind.tensor_type.elem_type else ""


def _from_runtime(source: Source, runtime: RuntimeKeys, names: list[str]) -> dict[str, str]:
    """Only onnxruntime can infer what its own operators give, and it tells only of a graph's outputs."""
    model = onnx.ModelProto()
    model.CopyFrom(source.model)
    outputs = source.outputs
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in outputs)
    try:
        session = open_session(model.SerializeToString(), runtime, weights_folder=source.file.parent)
    except Failure:
        return {}  # a model that does not load is one that people want to look at
    return {
        it.name: it.type.removeprefix("tensor(").removesuffix(")") + _bracketed(it.shape)
        for it in session.outputs
        if it.name in names and it.type.startswith("tensor(")
    }
