"""Running a model, on onnxruntime or on ONNX's reference evaluator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx.inliner
import onnx.reference.ops  # the evaluator would import these lazily, in every test's process
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_dequantize_linear import DequantizeLinear_19

from harness.errors import SetupError
from harness.inference.graphs.pools import AveragePool, MaxPool
from harness.inference.graphs.source import Source
from harness.inference.models import load_model
from harness.inference.proto import all_nodes
from harness.inference.sessions import Session, open_session
from harness.matrix.keys.runtime import RuntimeKeys

onnx.reference.ops.load_op("", "Relu")  # builds its table of operators, once for all forks

_EVALUATOR = "ONNX's reference evaluator"


class DequantizeLinear(DequantizeLinear_19):
    """The evaluator has none for the opsets of most quantized models. Version 19 only added types."""

    op_schema = onnx.defs.get_schema("DequantizeLinear", 13)


@dataclass(frozen=True)
class Backend:
    name: str
    run: Callable[[Mapping[str, Any]], dict[str, Any]]


def open_backend(source: Source, runtime: RuntimeKeys | None, threads: int) -> Backend:
    """With no `runtime`, the reference evaluator."""
    if runtime is None:
        return _evaluator(source)
    return session_backend(open_session(source.file, runtime, threads=threads), runtime)


def session_backend(session: Session, runtime: RuntimeKeys) -> Backend:
    return Backend(f"{runtime.provider} at level {runtime.level}", session.run)


def _evaluator(source: Source) -> Backend:
    model = load_model(source.file)
    operators: list[type[OpRun]] = [AveragePool, MaxPool]
    if any(it.domain == "" and it.version < 19 for it in model.opset_import):
        operators.append(DequantizeLinear)

    def run(feed: Mapping[str, Any]) -> dict[str, Any]:
        try:
            # The evaluator does not pass `new_ops` on to a model's functions.
            inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
            evaluator = ReferenceEvaluator(inlined, new_ops=operators)
            with np.errstate(all="ignore"):
                # Copies, because the other back end gets the same arrays.
                values = evaluator.run(None, {name: value.copy() for name, value in feed.items()})
        except Exception as error:  # it is plain numpy, so anything may come out of it
            cause = " ".join(str(error.__cause__ or error).split())[:400]
            raise SetupError(f"{_EVALUATOR} cannot run {source.file.name}: {cause}") from None
        return dict(zip(evaluator.output_names, values, strict=True))

    recurrent = (node for node in all_nodes(model.graph) if node.op_type in ("GRU", "LSTM", "RNN"))
    has_lengths = any(name for node in recurrent for name in node.input[4:5])
    return Backend(f"{_EVALUATOR} (which ignores sequence_lens)" if has_lengths else _EVALUATOR, run)
