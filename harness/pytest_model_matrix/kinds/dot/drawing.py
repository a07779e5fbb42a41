"""A model as a Graphviz graph. Nodes get numbers for ids, so the model's names appear only in labels."""

import contextlib
import html
import math
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import graphviz
import onnx
from onnx import numpy_helper

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.graphs.model_file import ModelFile
from pytest_model_matrix.models.kernels import QDQ_OPS, is_integer_kernel
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proto import all_graphs, all_nodes, node_label
from pytest_model_matrix.models.sessions import open_session

# What each class of node is called in the legend, and its fill.
CLASSES = {
    "integer": ("integer kernel", "#a8dbb4"),
    "integer_data": ("moves or compares integers", "#e2f3e4"),
    "conversion": ("quantize or dequantize", "#fde3a7"),
    "float": ("float", "#cfe0f7"),
    "other": ("shapes, indices, other", "#eeeeee"),
}
_FONT = "Helvetica"
_MUTED = "#3c3c3c"
_INTEGER_EDGE = "#1d7a38"
_NARROW = ("int2", "uint2", "int4", "uint4", "int8", "uint8", "int16", "uint16")
_FLOATS = ("float", "bfloat", "double")
_LONGEST_LABEL = 120
# Labels on edges double the rows of a layout, which then takes five times as long.
_MOST_NODES_WITH_EDGE_LABELS = 200

# The id of the node that gives a tensor, or the tensor itself if it is stored in the model.
Producers = MutableMapping[str, str | onnx.TensorProto]


class Drawing:
    def __init__(self, model: onnx.ModelProto, types: Mapping[str, str], title: str) -> None:
        self.types = types
        self._labels_edges = sum(1 for _ in all_nodes(model.graph)) <= _MOST_NODES_WITH_EDGE_LABELS
        self.classes: Counter[str] = Counter()
        self.boxes = 0  # nodes, inputs and outputs
        self.edges = 0
        self.dangling: list[str] = []  # tensors that are read, yet come from nowhere
        self.dot = graphviz.Digraph(
            "model",
            graph_attr={"fontname": _FONT, "labelloc": "t", "ranksep": "0.3", "nodesep": "0.3"},
            node_attr={"fontname": _FONT, "fontsize": "11", "shape": "box", "style": "rounded,filled"},
            edge_attr={"fontname": _FONT, "fontsize": "9", "color": _MUTED, "arrowsize": "0.7"},
        )
        self._graph(self.dot, model.graph, {})
        for function in model.functions:
            self._cluster(self.dot, f"function {function.name}", _as_graph(function), {})
        self.dot.attr(label=self._heading(title))

    def _graph(self, dot: graphviz.Digraph, graph: onnx.GraphProto, outer: Producers) -> list[str]:
        """Draw one graph, and return the ids of its outputs."""
        own: Producers = {it.name: it for it in graph.initializer}
        own.update((it.values.name, it.values) for it in graph.sparse_initializer)
        own.update({it.name: self._port(dot, it.name) for it in graph.input if it.name not in own})
        ids = [self._new_id() for _ in graph.node]
        own.update((name, id_) for id_, node in zip(ids, graph.node, strict=True) for name in node.output)
        scope = ChainMap(own, outer)
        for id_, node in zip(ids, graph.node, strict=True):
            self._node(dot, id_, node, scope)
        outputs = [self._port(dot, it.name) for it in graph.output]
        for id_, info in zip(outputs, graph.output, strict=True):
            self._connect(info.name, id_, scope)
        return outputs

    def _node(self, dot: graphviz.Digraph, id_: str, node: onnx.NodeProto, scope: Producers) -> None:
        inputs = [name for name in node.input if name]
        stored = {name: it for name in inputs if isinstance(it := scope.get(name), onnx.TensorProto)}
        node_class = self._class_of(node)
        self.classes[node_class] += 1
        details = [node_label(node), node.domain, *(f"{name}: {_stored(it)}" for name, it in stored.items())]
        if not self._labels_edges:
            details += [f"→ {self.types.get(name) or name}" for name in node.output if name]
        dot.node(id_, _label(node.op_type, details), fillcolor=CLASSES[node_class][1], **_css(node_class))
        for name in inputs:
            self._connect(name, id_, scope)
        for item in node.attribute:
            for body in [item.g] if item.HasField("g") else item.graphs:
                for output in self._cluster(dot, item.name, body, scope):
                    self._edge(output, id_, style="dashed")

    def _cluster(
        self, dot: graphviz.Digraph, title: str, graph: onnx.GraphProto, scope: Producers
    ) -> list[str]:
        cluster = graphviz.Digraph(f"cluster_{self.boxes}")
        cluster.attr(label=f"<{_text(title) or ' '}>", style="dashed,rounded", fontsize="11", labeljust="l")
        outputs = self._graph(cluster, graph, scope)
        dot.subgraph(cluster)
        return outputs

    def _port(self, dot: graphviz.Digraph, name: str) -> str:
        id_ = self._new_id()
        dot.node(id_, _label(name, [self.types.get(name, "")]), style="bold", **_css("port"))
        return id_

    def _connect(self, tensor: str, reader: str, scope: Producers) -> None:
        origin = scope.get(tensor)
        if origin is None:
            self.dangling.append(tensor)
        elif isinstance(origin, str):
            kind = self.types.get(tensor, "")
            is_narrow = kind.startswith(_NARROW)
            color = {"color": _INTEGER_EDGE, "fontcolor": _INTEGER_EDGE, "penwidth": "2"} if is_narrow else {}
            label = {"label": f"<  {_text(kind or tensor)}>"} if self._labels_edges else {}
            self._edge(origin, reader, **label, tooltip=_text(tensor), **color)

    def _edge(self, tail: str, head: str, **attributes: str) -> None:
        self.edges += 1
        self.dot.edge(tail, head, **attributes)  # in a cluster, it would pull both ends inside

    def _new_id(self) -> str:
        self.boxes += 1
        return f"n{self.boxes}"

    def _class_of(self, node: onnx.NodeProto) -> str:
        if is_integer_kernel(node):
            return "integer"
        if node.op_type in QDQ_OPS or node.op_type == "DynamicQuantizeLinear":
            return "conversion"
        result = self.types.get(node.output[0], "") if node.output else ""
        if result.startswith(_FLOATS):
            return "float"
        return "integer_data" if result.startswith(_NARROW) else "other"

    def _heading(self, title: str) -> str:
        rows = [f"<tr><td><b>{_text(title)}</b></td></tr>"]
        for key, (words, fill) in CLASSES.items():
            if count := self.classes[key]:
                entry = f'<font point-size="10">{words}: {count}</font>'
                rows.append(f'<tr><td align="left" bgcolor="{fill}">{entry}</td></tr>')
        return f'<<table border="0">{"".join(rows)}</table>>'


def _as_graph(function: onnx.FunctionProto) -> onnx.GraphProto:
    inputs = [onnx.ValueInfoProto(name=name) for name in function.input]
    outputs = [onnx.ValueInfoProto(name=name) for name in function.output]
    return onnx.GraphProto(node=function.node, input=inputs, output=outputs)


def _stored(tensor: onnx.TensorProto) -> str:
    text = describe_tensor(tensor.data_type, tensor.dims)
    if math.prod(tensor.dims) == 1 and tensor.data_location != tensor.EXTERNAL:
        value = numpy_helper.to_array(tensor).item()
        return f"{text} = {value:.4g}" if isinstance(value, float) else f"{text} = {value}"
    return text


def _label(heading: str, details: Sequence[str]) -> str:
    small = [f'<font point-size="8" color="{_MUTED}">{_text(it)}</font>' for it in details if it]
    rows = "".join(f"<tr><td>{it}</td></tr>" for it in [f"<b>{_text(heading) or ' '}</b>", *small])
    return f'<<table border="0" cellpadding="1" cellspacing="0">{rows}</table>>'


def _text(name: str) -> str:
    """For a tooltip or an HTML-like label. In both, Graphviz expands entities and backslash escapes."""
    if len(name) > _LONGEST_LABEL:
        name = f"{name[: _LONGEST_LABEL // 2]}…{name[-_LONGEST_LABEL // 2 :]}"
    printable = "".join(it if it.isprintable() else repr(it)[1:-1] for it in name)
    return html.escape(printable.replace("\\", "\\\\"))


def _css(name: str) -> dict[str, Any]:
    return {"class": name}


def tensor_types(source: ModelFile, runtime: RuntimeKeys) -> dict[str, str]:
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


def _from_runtime(source: ModelFile, runtime: RuntimeKeys, names: list[str]) -> dict[str, str]:
    """Only onnxruntime can infer what its own operators give, and it tells only of a graph's outputs."""
    model = load_model(source.file, weights=False)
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
