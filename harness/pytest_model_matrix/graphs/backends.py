"""Running a model on onnxruntime, or on ONNX's reference evaluator with three operators mended."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx.inliner
import onnx.reference.ops  # the evaluator would import these lazily, in every test's process
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.graphs.model_file import ModelFile
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.proto import all_nodes
from pytest_model_matrix.models.sessions import Session, open_session

# The first of these also builds its table of operators, once for all forks.
_StockMaxPool: Any = onnx.reference.ops.load_op("", "MaxPool")
_StockDequantize: Any = onnx.reference.ops.load_op("", "DequantizeLinear", 19)

_EVALUATOR = "ONNX's reference evaluator"


class _Windows(NamedTuple):
    before: int  # padding
    after: int
    overhang: int  # how far the last window reaches beyond the padding, under ceil_mode
    taps: list[slice]  # for each position in the kernel, the element that it reads in every window


class MaxPool(_StockMaxPool):  # type: ignore[misc]
    """The evaluator's own loops in Python, and gives the wrong shape when padded at stride 1."""

    def _run(self, x: Array, **attributes: Any) -> Any:
        if any(self.output[1:]):
            return super()._run(x, **attributes)
        axes = list(_axes(x, attributes))
        largest = np.array(-np.inf)
        for tap in _taps(x, axes, padding=-np.inf, overhang=-np.inf):
            largest = np.maximum(largest, tap)
        return (largest.astype(x.dtype),)


class AveragePool(OpRun):
    """Under ceil_mode and count_include_pad, the evaluator's own divides by more than the input and its
    padding, and shifts every window when the last one overhangs by 2 or more."""

    def _run(self, x: Array, **attributes: Any) -> Any:
        axes = list(_axes(x, attributes))
        total = sum(_taps(x, axes, padding=0, overhang=0))
        ones = np.ones((1, 1, *x.shape[2:]))
        count = sum(_taps(ones, axes, padding=attributes["count_include_pad"], overhang=0))
        return (np.divide(total, count).astype(x.dtype),)


def _axes(x: Array, attributes: dict[str, Any]) -> Iterator[_Windows]:
    rank = x.ndim - 2
    strides = attributes["strides"] or [1] * rank
    dilations = attributes["dilations"] or [1] * rank
    pads = attributes["pads"] or [0] * (2 * rank)
    for index, size in enumerate(x.shape[2:]):
        stride, dilation = strides[index], dilations[index]
        span = (attributes["kernel_shape"][index] - 1) * dilation + 1
        before, after = pads[index], pads[rank + index]
        if attributes["auto_pad"] in ("SAME_UPPER", "SAME_LOWER"):
            needed = max(0, (math.ceil(size / stride) - 1) * stride + span - size)
            before = needed // 2 if attributes["auto_pad"] == "SAME_UPPER" else needed - needed // 2
            after = needed - before
        room = before + size + after - span
        steps = math.ceil(room / stride) if attributes["ceil_mode"] else room // stride
        if attributes["ceil_mode"] and steps * stride >= before + size:
            steps -= 1  # no window starts in the padding at the end
        taps = [slice(start, start + steps * stride + 1, stride) for start in range(0, span, dilation)]
        yield _Windows(before, after, max(0, steps * stride - room), taps)


def _taps(x: Array, axes: list[_Windows], *, padding: float, overhang: float) -> Iterator[Array]:
    whole = [(0, 0), (0, 0)]  # the batch and the channels
    padded = x.astype(np.float64)
    padded = np.pad(padded, whole + [(axis.before, axis.after) for axis in axes], constant_values=padding)
    padded = np.pad(padded, whole + [(0, axis.overhang) for axis in axes], constant_values=overhang)
    for slices in itertools.product(*(axis.taps for axis in axes)):
        yield padded[(slice(None), slice(None), *slices)]


class DequantizeLinear(_StockDequantize):  # type: ignore[misc]
    """The evaluator has none for the opsets of most quantized models. Version 19 only added types."""

    op_schema = onnx.defs.get_schema("DequantizeLinear", 13)


@dataclass(frozen=True)
class Backend:
    name: str
    run: Callable[[Mapping[str, Any]], dict[str, Any]]


def open_backend(source: ModelFile, runtime: RuntimeKeys | None, threads: int) -> Backend:
    """With no `runtime`, the reference evaluator."""
    if runtime is None:
        return _evaluator(source)
    return session_backend(open_session(source.file, runtime, threads=threads), runtime)


def session_backend(session: Session, runtime: RuntimeKeys) -> Backend:
    return Backend(f"{runtime.provider} at level {runtime.level}", session.run)


def _evaluator(source: ModelFile) -> Backend:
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
