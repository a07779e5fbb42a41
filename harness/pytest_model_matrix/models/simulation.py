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
from pytest_model_matrix.models.proto import ModelProto, all_nodes, attribute
from pytest_model_matrix.models.sessions import Session, open_and_outline, open_file, open_session

_UNFUSED = RuntimeKeys(session_options={**AS_STORED.session_options, "session.disable_quant_qdq": "1"})
_MANY_WEIGHTS = 1 << 19  # with fewer, there are too few channels for the quicker convolutions
_PIECE_VALUES = 1 << 17  # about one picture of 224 by 224

# The layers of convolutional networks that treat each row of a batch by itself.
_JOINING = {"Add", "Concat", "Div", "Mul", "Sub"}
_ON_FIRST_INPUT = {
    *QDQ_OPS, "Conv", "ConvTranspose", "Gemm", "BatchNormalization", "LRN", "Softmax",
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
            can_split = len(session.inputs) == 1 and _keeps_samples_apart(stored, file)
            return _InPieces(session) if can_split else session
    return None


def _roundings(model: ModelProto) -> list[str]:
    """The tensors that it quantizes as it runs. Those of weights may be folded into constants."""
    constants = Constants(model.graph)
    rounded = (node.output[0] for node in all_nodes(model.graph) if node.op_type == "QuantizeLinear")
    return sorted(name for name in rounded if name not in constants)


def _keeps_samples_apart(model: ModelProto, file: Path) -> bool:
    """Whether no node can carry a value from one row of the batch to another."""
    constants, shapes = Constants(model.graph), set[str]()
    for node in model.graph.node:
        if node.output[0] in constants:
            continue
        axis, order = attribute(node, "axis"), attribute(node, "perm")
        is_known = node.op_type in _JOINING or (
            node.op_type in _ON_FIRST_INPUT and all(name in constants for name in node.input[1:] if name)
        )
        moves_rows = (
            (axis and axis.i < 1 and (node.op_type, axis.i) != ("Softmax", -1))
            or (node.op_type == "Transpose" and not (order and order.ints[0] == 0))
            or any(it.i for it in node.attribute if it.name in ("transA", "training_mode"))
        )
        if node.domain or not is_known or moves_rows:
            return False
        shapes.update(node.input[1:] if node.op_type == "Reshape" else ())
    return all(len(it) > 1 and it[0] in (0, -1) for it in constants.evaluate(shapes, model, file).values())


class _InPieces(Session):
    """Runs a batch a few rows at a time, so that what passes between layers stays in the CPU's cache."""

    def __init__(self, whole: Session) -> None:
        super().__init__(whole.raw, whole.name)
        self._whole = whole

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        [(name, batch)] = feeds.items()
        found = []
        for piece in np.array_split(batch, max(1, min(len(batch), batch.size // _PIECE_VALUES))):
            with suppress(Failure):
                found.append(self._whole.run({name: piece}, outputs))
                if all(it.shape[:1] == piece.shape[:1] for it in found[-1].values()):
                    continue
            return self._whole.run(feeds, outputs)  # the model is made for one size of batch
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
