"""Running a large batch a few rows at a time, where the graph shows that rows cannot mix."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.constants import Constants
from pytest_model_matrix.models.kernels import QDQ_OPS
from pytest_model_matrix.models.proto import ModelProto, NodeProto
from pytest_model_matrix.models.sessions import Session, Wrapper

_PIECE_VALUES = 3 << 17  # about three pictures of 224 by 224; with fewer, reading the weights costs more

# The layers of convolutional networks, which can treat each row of a batch by itself.
_JOINING = {"Add", "Concat", "Div", "Mul", "Sub"}
_KNOWN = {
    *_JOINING, *QDQ_OPS, "Conv", "ConvTranspose", "Gemm", "BatchNormalization", "LRN", "Softmax",
    "AveragePool", "GlobalAveragePool", "MaxPool", "Flatten", "Identity", "Reshape", "Transpose",
    "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh",
}  # fmt: skip


def in_pieces(session: Session, model: ModelProto, file: Path) -> Session:
    """`session` itself, unless `model`, which came from `file`, is known to keep its rows apart."""
    ranks = {it.name: len(it.shape) for it in session.inputs}
    return _InPieces(session) if len(ranks) == 1 and _keeps_rows_apart(model, file, ranks) else session


def _keeps_rows_apart(model: ModelProto, file: Path, ranks: dict[str, int]) -> bool:
    """Whether the batch stays on the first axis, and no node works along it. `ranks` has the input's."""
    constants = Constants(model.graph)
    nodes = [node for node in model.graph.node if node.output[0] not in constants]
    if any(node.domain or node.op_type not in _KNOWN or len(node.output) > 1 for node in nodes):
        return False
    read = (name for node in nodes if node.op_type in (*_JOINING, "Reshape") for name in node.input)
    values = constants.evaluate({name for name in read if name in constants}, model, file)
    for node in nodes:
        if not (rank := _rank_after(node, ranks, values)):
            return False
        ranks[node.output[0]] = rank
    return all(it.name in ranks for it in model.graph.output)


def _rank_after(node: NodeProto, ranks: Mapping[str, int], values: Mapping[str, Any]) -> int | None:
    """None if the node may mix rows. `ranks` has the tensors that have rows, and `values` the constants."""
    batched = [name for name in node.input if name in ranks]
    if not batched or (rank := ranks[batched[0]]) < 2:
        return None
    settings = {it.name: it.ints[0] if it.ints else it.i for it in node.attribute}
    if settings.get("axis", 1) % rank == 0 or settings.get("transA") or settings.get("training_mode"):
        return None
    if node.op_type in _JOINING:  # broadcasting lines up the last axes, not the first
        shapes = (values[name].shape for name in node.input if name not in ranks)
        is_alike_for_all = all(len(it) < rank or (len(it) == rank and it[0] == 1) for it in shapes)
        return rank if is_alike_for_all and all(ranks[name] == rank for name in batched) else None
    if batched != node.input[:1]:
        return None
    match node.op_type:
        case "Reshape":
            shape = values[node.input[1]]
            return len(shape) if len(shape) and shape[0] in (0, -1) else None
        case "Transpose":
            return rank if settings.get("perm") == 0 else None
        case "Flatten":
            return 2
    return rank


class _InPieces(Wrapper):
    """Runs a batch a few rows at a time, so that what passes between layers stays in the CPU's cache."""

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        [(name, batch)] = feeds.items()
        pieces = np.array_split(batch, max(1, min(len(batch), batch.size // _PIECE_VALUES)))
        run = super().run
        try:
            found = [run({name: piece}, outputs) for piece in pieces]
        except Failure:  # the model is made for one size of batch
            return run(feeds, outputs)
        return {output: np.concatenate([each[output] for each in found]) for output in found[0]}
