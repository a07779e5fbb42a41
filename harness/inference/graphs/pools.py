"""MaxPool and AveragePool for the reference evaluator.

Its own MaxPool loops in Python over every element, and gives the wrong shape when padded at stride 1.
Its AveragePool, under ceil_mode and count_include_pad, divides by more than the input and its padding,
and shifts every window when the last one overhangs by 2 or more.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_max_pool import MaxPool as StockMaxPool

from harness.inference.graphs.tensors import Array


class _Axis(NamedTuple):
    before: int  # padding
    after: int
    overhang: int  # how far the last window reaches beyond the padding, under ceil_mode
    taps: list[slice]  # for each position in the kernel, the element that it reads in every window


class MaxPool(StockMaxPool):
    def _run(self, x: Array, **attributes: Any) -> Any:  # type: ignore[override]
        if any(self.output[1:]):
            return super()._run(x, **attributes)  # type: ignore[no-untyped-call]
        axes = list(_axes(x, attributes))
        largest = np.array(-np.inf)
        for tap in _taps(x, axes, padding=-np.inf, overhang=-np.inf):
            largest = np.maximum(largest, tap)
        return (largest.astype(x.dtype),)


class AveragePool(OpRun):
    def _run(self, x: Array, **attributes: Any) -> Any:
        axes = list(_axes(x, attributes))
        total = sum(_taps(x, axes, padding=0, overhang=0))
        ones = np.ones((1, 1, *x.shape[2:]))
        count = sum(_taps(ones, axes, padding=attributes["count_include_pad"], overhang=0))
        return (np.divide(total, count).astype(x.dtype),)


def _axes(x: Array, attributes: dict[str, Any]) -> Iterator[_Axis]:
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
        yield _Axis(before, after, max(0, steps * stride - room), taps)


def _taps(x: Array, axes: list[_Axis], *, padding: float, overhang: float) -> Iterator[Array]:
    whole = [(0, 0), (0, 0)]  # the batch and the channels
    padded = x.astype(np.float64)
    padded = np.pad(padded, whole + [(axis.before, axis.after) for axis in axes], constant_values=padding)
    padded = np.pad(padded, whole + [(0, axis.overhang) for axis in axes], constant_values=overhang)
    for slices in itertools.product(*(axis.taps for axis in axes)):
        yield padded[(slice(None), slice(None), *slices)]
