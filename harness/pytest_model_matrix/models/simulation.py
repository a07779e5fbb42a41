"""A QDQ model run in float: the same roundings as int8, and no integer kernel."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.constants import AS_STORED, Constants, add_input, prune
from pytest_model_matrix.models.kernels import QDQ_OPS, holds_integers
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model, load_outline
from pytest_model_matrix.models.proto import ModelProto, NodeProto, all_nodes
from pytest_model_matrix.models.sessions import Session, open_and_outline, open_file, open_session

_UNFUSED = RuntimeKeys(session_options={**AS_STORED.session_options, "session.disable_quant_qdq": "1"})
_MANY_WEIGHTS = 1 << 19  # with fewer, there are too few channels for the quicker convolutions
_PIECE_VALUES = 1 << 17  # about one picture of 224 by 224

# The layers of convolutional networks, which can treat each row of a batch by itself.
_JOINING = {"Add", "Concat", "Div", "Mul", "Sub"}
_KNOWN = {
    *_JOINING, *QDQ_OPS, "Conv", "ConvTranspose", "Gemm", "BatchNormalization", "LRN", "Softmax",
    "AveragePool", "GlobalAveragePool", "MaxPool", "Flatten", "Identity", "Reshape", "Transpose",
    "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu", "Relu", "Sigmoid", "Tanh",
}  # fmt: skip


def open_optimized_simulation(file: Path, threads: int, scratch: Path) -> Session | None:
    """The simulation on quicker float convolutions, which sum in another order.

    None where it gains nothing, and unless the graph that runs has every rounding and no integer kernel.
    """
    stored = load_outline(file)
    if sum(math.prod(it.dims) for it in stored.graph.initializer) < _MANY_WEIGHTS or stored.functions:
        return None
    if not any(node.op_type == "Conv" for node in stored.graph.node) or not _roundings(stored):
        return None
    with suppress(Failure):
        session, running = open_and_outline(file, _UNFUSED, threads, scratch, folds_weights=True)
        if _roundings(running) == _roundings(stored) and not any(
            map(holds_integers, all_nodes(running.graph))
        ):
            ranks = {it.name: len(it.shape) for it in session.inputs}
            can_split = len(ranks) == 1 and _keeps_rows_apart(stored, file, ranks)
            return _InPieces(session) if can_split else session
    return None


def _roundings(model: ModelProto) -> list[str]:
    """The tensors that it quantizes as it runs. Those of weights may be folded into constants."""
    constants = Constants(model.graph)
    rounded = (node.output[0] for node in all_nodes(model.graph) if node.op_type == "QuantizeLinear")
    return sorted(name for name in rounded if name not in constants)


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


class _InPieces(Session):
    """Runs a batch a few rows at a time, so that what passes between layers stays in the CPU's cache."""

    def __init__(self, whole: Session) -> None:
        super().__init__(whole.raw, whole.name)
        self._whole = whole

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        [(name, batch)] = feeds.items()
        pieces = np.array_split(batch, max(1, min(len(batch), batch.size // _PIECE_VALUES)))
        try:
            found = [self._whole.run({name: piece}, outputs) for piece in pieces]
        except Failure:  # the model is made for one size of batch
            return self._whole.run(feeds, outputs)
        return {output: np.concatenate([each[output] for each in found]) for output in found[0]}


def open_simulated(file: Path, threads: int, *, many_runs: bool = True, is_timed: bool = False) -> Session:
    """Always on the CPU with optimization off, as any other setting may fuse nodes into integer kernels.

    Run as stored, a model dequantizes all its weights for every batch. For `many_runs` that is done once,
    and the weights are fed as inputs. As initializers they would be repacked, which changes the rounding.
    """
    if is_timed and not many_runs:  # mapped weights would be read from the file while the clock runs
        return open_session(file, AS_STORED, threads=threads)
    if not many_runs:
        return open_file(file, AS_STORED, threads)
    model = load_model(file, weights=False)
    graph = model.graph
    constants = Constants(graph)
    readers = (node for node in graph.node if not any(name in constants for name in node.output))
    names = sorted({name for node in readers for name in node.input if name in constants.dequantized})
    weights = constants.evaluate(names, model, file)
    for position in reversed(range(len(graph.node))):
        if any(name in weights for name in graph.node[position].output):
            del graph.node[position]
    for name, values in weights.items():
        add_input(graph, name, values.dtype.name)
    prune(graph)
    session = open_session(
        model.SerializeToString(), AS_STORED, threads=threads, name=file.name, weights_folder=file.parent
    )
    session.bind(weights)
    return session
