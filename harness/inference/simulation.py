"""A QDQ model run in float: every rounding is there, and no integer kernel."""

from pathlib import Path

from harness.inference.constants import AS_STORED, Constants, add_input, prune
from harness.inference.models import load_model
from harness.inference.sessions import Session, open_session


def open_simulated(file: Path, threads: int, *, many_runs: bool = True) -> Session:
    """Always on the CPU with optimization off, as any other setting may fuse nodes into integer kernels.

    Run as stored, a model dequantizes all its weights for every batch. For `many_runs` that is done once,
    and the weights are fed as inputs. As initializers they would be repacked, which changes the rounding.
    """
    if not many_runs:
        return open_session(file, AS_STORED, threads=threads)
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
