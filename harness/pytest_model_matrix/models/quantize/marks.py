"""Keeping the names that a quantizer makes up apart from a model's own.

onnxruntime's quantizers add `_scale`, `_quantized` or a number to a name without looking whether the result
is taken. Where it is, a node silently reads the wrong tensor. While they work, each of the model's names
therefore ends in a mark, which none of theirs does.
"""

from collections.abc import Callable

from pytest_model_matrix.models.proto import GraphProto, all_graphs, all_nodes, tensor_names, unused_name

MARK = "\N{INVISIBLE SEPARATOR}"


def mark_names(graph: GraphProto) -> None:
    _rename_tensors(graph, lambda name: name + MARK)
    for node in all_nodes(graph):
        node.name += MARK


def unmark_names(graph: GraphProto) -> None:
    """The model's own names are as before. A new one gets a number if it needs one."""
    _rename_tensors(graph, _plain_names(tensor_names(graph)).__getitem__)
    plain = _plain_names({node.name for node in all_nodes(graph)} - {""})
    for node in all_nodes(graph):
        node.name = plain.get(node.name, "")


def _plain_names(names: set[str]) -> dict[str, str]:
    own_first = sorted(names, key=lambda name: (not name.endswith(MARK), name))
    taken: set[str] = set()
    return {name: unused_name(name.replace(MARK, ""), taken) for name in own_first}


def _rename_tensors(graph: GraphProto, rename: Callable[[str], str]) -> None:
    for scope in all_graphs(graph):
        for entry in (*scope.input, *scope.output, *scope.value_info):
            entry.name = rename(entry.name)
        for tensor in (*scope.initializer, *(it.values for it in scope.sparse_initializer)):
            tensor.name = rename(tensor.name)
        for names in (names for node in scope.node for names in (node.input, node.output)):
            names[:] = [name and rename(name) for name in names]
