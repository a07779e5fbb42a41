"""A QDQ model run in float: the same roundings as int8, and no integer kernel."""

import math
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.constants import AS_STORED, Constants, add_input, prune, remove_declarations
from pytest_model_matrix.models.kernels import holds_integers
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model, load_outline
from pytest_model_matrix.models.proto import GraphProto, ModelProto, all_nodes
from pytest_model_matrix.models.sessions import Session, open_file, open_session, optimizing
from pytest_model_matrix.models.simulation.layout import keep_blocked
from pytest_model_matrix.models.simulation.pieces import in_pieces
from pytest_model_matrix.models.simulation.weights import pack_convolutions

# Even with optimization off, onnxruntime would otherwise repeat a DQ for each of its readers.
_UNFUSED = RuntimeKeys(session_options={**AS_STORED.session_options, "session.disable_quant_qdq": "1"})
_UNTOUCHED = replace(_UNFUSED, level="off")
_CAN_REOPEN = sys.platform != "win32"  # a second session maps files, which Windows could not remove then
_MANY_WEIGHTS = 1 << 19  # with fewer, there are too few channels for the quicker convolutions


def open_optimized_simulation(file: Path, threads: int, scratch: Path) -> Session | None:
    """The simulation on quicker float convolutions, which sum in another order.

    None where it gains nothing, and unless the graph that runs has every rounding and no integer kernel.
    """
    stored = load_outline(file)
    if sum(math.prod(it.dims) for it in stored.graph.initializer) < _MANY_WEIGHTS or stored.functions:
        return None
    if not any(node.op_type == "Conv" for node in stored.graph.node) or not _roundings(stored):
        return None
    with suppress(Failure), ExitStack() as files:
        edited, packed = pack_convolutions(file, scratch) if _CAN_REOPEN else (None, {})
        session, saved = files.enter_context(
            optimizing(file, _UNFUSED, threads, scratch, folds_weights=True, edited=edited)
        )
        running = load_model(saved, weights=False)
        has_integers = any(map(holds_integers, all_nodes(running.graph)))
        if has_integers or _roundings(running) != _roundings(stored):
            return None
        # `keep_blocked` goes first, as it also clears stale shapes.
        if _CAN_REOPEN and (keep_blocked(running.graph) or packed):
            _drop_folded_inputs(running.graph, session)
            del session  # its memory serves the next
            contents = running.SerializeToString()
            session = open_session(
                contents, _UNTOUCHED, threads=threads, name=file.name, weights_folder=scratch
            )
            session.bind(packed)
        return in_pieces(session, stored, file)
    return None


def _drop_folded_inputs(graph: GraphProto, optimizer: Session) -> None:
    """An old model lists its weights as inputs, and the optimizer may leave some that it has removed."""
    real = {it.name for it in (*optimizer.inputs, *graph.initializer)}
    remove_declarations(graph, {it.name for it in graph.input} - real)


def _roundings(model: ModelProto) -> list[str]:
    """The tensors that it quantizes as it runs. Those of weights may be folded into constants."""
    constants = Constants(model.graph)
    rounded = (node.output[0] for node in all_nodes(model.graph) if node.op_type == "QuantizeLinear")
    return sorted(name for name in rounded if name not in constants)


def open_simulated(file: Path, threads: int, *, many_runs: bool = True, is_timed: bool = False) -> Session:
    """Always on the CPU with optimization off, as any other setting may fuse nodes into integer kernels.

    Run as stored, a model dequantizes all its weights for every batch. For `many_runs` that is done once,
    and the weights are fed as inputs. As initializers they would be repacked, which changes the rounding.
    """
    runtime = AS_STORED if is_timed else _UNTOUCHED
    if is_timed and not many_runs:  # mapped weights would be read from the file while the clock runs
        return open_session(file, runtime, threads=threads)
    if not many_runs:
        return open_file(file, runtime, threads)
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
        model.SerializeToString(), runtime, threads=threads, name=file.name, weights_folder=file.parent
    )
    session.bind(weights)
    return session
