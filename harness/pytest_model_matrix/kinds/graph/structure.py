"""Holding a graph's nodes, attributes and constants to what a test expects."""

import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from pytest_model_matrix.datasets.inputs import Array, family
from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.graphs.tensors import distances, leaves, magnitudes, shown, typed
from pytest_model_matrix.internals.of_onnxruntime import operator_schemas
from pytest_model_matrix.kinds.graph import ExpectedGraph, ExpectedNode
from pytest_model_matrix.models.proto import attribute, node_label, subgraphs

Producer = onnx.NodeProto | onnx.TensorProto


@dataclass(frozen=True)
class ScopedNode:
    proto: onnx.NodeProto
    origins: Mapping[str, Producer]  # of the tensors that it can see
    opset: int

    def is_of(self, op: str) -> bool:
        """`Conv` is of any domain; `com.microsoft.nchwc.Conv` and `ai.onnx.Conv` are of one."""
        return op in (self.proto.op_type, _qualified(self.proto.domain, self.proto.op_type))

    def is_called(self, name: str) -> bool:
        return bool(name) and (name == self.proto.name or name in self.proto.output)


def nodes_of(model: onnx.ModelProto) -> list[ScopedNode]:
    """Every node: those in subgraphs, and once each, those in the model's functions."""
    opsets = {it.domain: it.version for it in model.opset_import}

    def walk(
        nodes: Sequence[onnx.NodeProto],
        constants: Sequence[onnx.TensorProto],
        outer: MutableMapping[str, Producer],
    ) -> Iterator[ScopedNode]:
        own: dict[str, Producer] = {it.name: it for it in constants}
        own.update((name, node) for node in nodes for name in node.output if name)
        origins = ChainMap(own, outer)
        for node in nodes:
            yield ScopedNode(node, origins, opsets.get(node.domain, 1))
            for body in subgraphs(node):
                yield from walk(body.node, body.initializer, origins)

    in_functions = (node for function in model.functions for node in walk(function.node, [], {}))
    return [*walk(model.graph.node, model.graph.initializer, {}), *in_functions]


def structure_problems(before: list[ScopedNode], after: list[ScopedNode], expect: ExpectedGraph) -> list[str]:
    problems = [*_op_problems(before, after, expect.ops), *_removal_problems(before, after, expect.removed)]
    for name, expected in expect.nodes.items():
        chosen = [it for it in after if name and it.proto.name == name]
        chosen = (
            chosen or [it for it in after if it.is_called(name)] or [it for it in after if it.is_of(name)]
        )
        if not chosen:
            was_there = any(it.is_called(name) or it.is_of(name) for it in before)
            hint = ": the passes removed it" if was_there else suggest(name, _labels(after))
            problems.append(f"there is no node {name!r}{hint}")
        for node in chosen:
            label = node_label(node.proto)
            problems += [f"{label}: {problem}" for problem in _node_problems(node, expected, expect.rtol)]
    return problems


def _op_problems(before: list[ScopedNode], after: list[ScopedNode], ops: Mapping[str, int]) -> Iterator[str]:
    for op, expected in ops.items():
        count, earlier = (sum(node.is_of(op) for node in nodes) for nodes in (after, before))
        if not count and not earlier and op not in _known_ops():  # a misspelt op would count 0
            yield f"there is no operator {op!r}{suggest(op, _known_ops())}"
        elif count != expected:
            yield f"{op}: {count} in the graph, expected {expected} ({earlier} before the passes)"


def _removal_problems(
    before: list[ScopedNode], after: list[ScopedNode], removed: int | list[str] | None
) -> Iterator[str]:
    if isinstance(removed, int) and len(before) - len(after) != removed:
        yield f"the passes removed {len(before) - len(after)} of {len(before)} nodes, expected {removed}"
    for name in removed if isinstance(removed, list) else []:
        if not any(node.is_called(name) for node in before):
            yield f"there was no node {name!r} to remove{suggest(name, _labels(before))}"
        elif any(node.is_called(name) for node in after):
            yield f"{name} was not removed"


def _node_problems(node: ScopedNode, expected: ExpectedNode, rtol: float) -> Iterator[str]:
    if expected.op is not None and not node.is_of(expected.op):
        yield f"its op type is {node.proto.op_type}, expected {expected.op}"
        return
    for name, wanted in expected.attributes.items():
        value = _attribute_value(node, name)
        if value is None:
            yield f"it has no attribute {name!r}{suggest(name, [it.name for it in node.proto.attribute])}"
        elif not _is_close(value, wanted, rtol):
            yield f"{name} is {_brief(value)}, expected {wanted}"
    for name in dict.fromkeys([*expected.constants, *expected.inputs]):
        inputs = _inputs(node)
        if name not in inputs:
            yield f"it has no input {name!r}{suggest(name, inputs)}; it has: {', '.join(inputs)}"
        else:
            yield from _input_problems(node, name, inputs[name], expected, rtol)


def _input_problems(
    node: ScopedNode, name: str, tensor: str, expected: ExpectedNode, rtol: float
) -> Iterator[str]:
    origin = node.origins.get(tensor)
    if name in expected.inputs and expected.inputs[name] not in (tensor, origin and (origin.name or tensor)):
        yield f"the input {name} is {tensor!r}, expected {expected.inputs[name]!r}"
    if name in expected.constants:
        value = _constant_value(origin)
        if value is None:
            yield f"the input {name} ({tensor!r}) is not a constant"
        elif not _is_close(value, expected.constants[name], rtol):
            yield f"the input {name} is {_brief(value)}, expected {expected.constants[name]}"


def _inputs(node: ScopedNode) -> dict[str, str]:
    """The tensors that a node reads, under their positions and under their names in its schema."""
    versions = _schemas().get(_qualified(node.proto.domain, node.proto.op_type), [])
    in_force = [schema for schema in versions if schema.since_version <= node.opset]
    formal = [it.name for it in in_force[-1].inputs] if in_force else []
    named = [*zip(formal, node.proto.input, strict=False), *enumerate(node.proto.input)]
    return {str(name): tensor for name, tensor in named if tensor}


def _attribute_value(node: ScopedNode, name: str) -> Array | None:
    """An attribute that is left out has its schema's default."""
    found = attribute(node.proto, name)
    if found is None and onnx.defs.has(node.proto.op_type, node.opset, node.proto.domain):
        declared = onnx.defs.get_schema(node.proto.op_type, node.opset, node.proto.domain).attributes.get(
            name
        )
        found = declared.default_value if declared else None
    return _as_array(found) if found is not None and found.type and not found.ref_attr_name else None


def _constant_value(origin: Producer | None) -> Array | None:
    if isinstance(origin, onnx.TensorProto):
        return numpy_helper.to_array(origin)
    return _as_array(origin.attribute[0]) if origin is not None and origin.op_type == "Constant" else None


def _as_array(item: onnx.AttributeProto) -> Array:
    value = onnx.helper.get_attribute_value(item)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    is_float = item.type in (item.FLOAT, item.FLOATS)
    return leaves(item.name, np.array(value, np.float32 if is_float else None))[item.name]


def _is_close(actual: Array, wanted: Any, rtol: float) -> bool:
    actual = actual.astype(np.int64) if actual.dtype == bool else actual
    try:
        expected = typed(_flags_as_numbers(wanted), actual.dtype, "")
    except SetupError:
        return False
    if expected.size != actual.size or (expected.ndim > 1 and expected.shape != actual.shape):
        return False
    allowed = rtol * magnitudes(expected.ravel()) if family(actual.dtype) == "float" else 0
    return bool((distances(actual.ravel(), expected.ravel()) <= allowed).all())


def _flags_as_numbers(value: Any) -> Any:
    """A flag is an integer in an attribute and a boolean in a tensor. Either spelling fits both."""
    if isinstance(value, list):
        return [_flags_as_numbers(item) for item in value]
    return int(value) if isinstance(value, bool) else value


def _brief(value: Array) -> str:
    if not value.ndim:
        return shown(value[()])
    more = f", ... ({value.size} values)" if value.size > 8 else ""
    return f"[{', '.join(map(shown, value.flat[:8]))}{more}]"


def _labels(nodes: list[ScopedNode]) -> list[str]:
    return [node_label(node.proto) for node in nodes]


def _qualified(domain: str, op_type: str) -> str:
    return f"{domain or 'ai.onnx'}.{op_type}"


def _known_ops() -> set[str]:
    return {*_schemas(), *(versions[0].name for versions in _schemas().values())}


@functools.cache
def _schemas() -> dict[str, list[Any]]:
    """Each operator's versions, oldest first."""
    found: dict[str, list[Any]] = {}
    for schema in sorted(operator_schemas(), key=lambda it: it.since_version):
        found.setdefault(_qualified(schema.domain, schema.name), []).append(schema)
    return found
