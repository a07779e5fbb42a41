"""From a fake-quantized program to the one to deploy, whose layers onnxruntime runs on integer kernels.

Paddle rounds only the inputs of layers. An integer convolution must round its output too, so it takes in
its bias and batch norm, and a grid is found for what comes out.
"""

import math
from dataclasses import replace

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.models.paddle.ops import statistics
from pytest_model_matrix.models.paddle.program import CONVOLUTIONS, MATRIX_PRODUCTS, Op, Program, Quantized
from pytest_model_matrix.models.paddle.rounding import FAKE_ROUNDING, ROUNDING, Grid, grid_of, rounding

_RECTIFIERS = ("relu", "relu6")
_JOINS = ("elementwise_add", "concat")
_KEEP_THE_SIGN = ("pool2d", "concat", "reshape2", "flatten_contiguous_range", "dropout", FAKE_ROUNDING)
_MOST_BIAS = 2.0**30  # leaves int32 room for the sum of products
_LEAST_STEP = 1e-20
_UINT8_STEPS = 255
_HARD_SWISH_KNEE = 3.0  # it gives 0 below minus this, and x above this


def fuse(program: Program) -> None:
    """`program` has been translated before, so its ops are known to be sound."""
    _Fusion(program).run()


class _Fusion:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._readers = program.readers()
        self._ops: list[Op] = []
        self._folded: set[Op] = set()
        self._never_negative: set[str] = set()
        self._planned: dict[str, Grid] = {}  # tensors to round as soon as they are computed
        self._grids: dict[str, Grid] = {}  # tensors that have been rounded
        self._rounded: dict[tuple[str, Grid], str] = {}
        self._renamed: dict[str, str] = {}

    def run(self) -> None:
        for op in self._program.ops:
            if op not in self._folded:
                with op.blamed():
                    self._place(op)
        self._program.ops = self._ops

    def _place(self, op: Op) -> None:
        op.rename_sources(self._renamed)
        keeps_sign = op.type in _KEEP_THE_SIGN and self._never_negative.issuperset(op.inputs["X"])
        if keeps_sign or op.type in _RECTIFIERS:
            self._never_negative.add(op.result)
        if op.type == FAKE_ROUNDING:
            self._round(op.input(), grid_of(op), op.result)
            return
        self._ops.append(op)
        if op.type in CONVOLUTIONS and self._has_integer_factors(op, "Input", "Filter"):
            self._plan(self._fold_into_convolution(op), is_needed=True)
            if op.result not in self._planned and (grid := self._grid_before(self._only_reader(op.result))):
                # This grid cuts off values that do not matter. Under Paddle's name for the tensor, the
                # diagnosis would take that for noise.
                name, op.results[0] = op.result, self._program.like(op.result, "uncut")
                self._renamed[name] = self._round(op.result, grid)
        elif op.type in MATRIX_PRODUCTS and self._has_integer_factors(op, "X", "Y"):
            self._keep_bias_apart(op)
        elif _is_max_pool(op) and op.input() in self._grids:
            self._planned[op.result] = self._grids[op.input()]
        elif op.type in _JOINS and self._grids.keys() >= set(op.sources):
            self._plan(op, is_needed=False)
        if op.result in self._planned and op.result not in self._program.outputs:
            self._renamed[op.result] = self._round(op.result, self._planned[op.result])

    def _round(self, source: str, grid: Grid, result: str = "") -> str:
        """Return the tensor that has `source` on `grid`, which may be one that is there already."""
        if source in self._never_negative:
            grid = replace(grid, low=0)
        is_there = source in self._grids and grid.holds(self._grids[source])
        rounded = source if is_there else self._rounded.get((source, grid))
        if rounded is None or result in self._program.outputs:
            rounded = self._rounded[source, grid] = result or self._program.like(source, "rounded")
            self._ops.append(rounding(ROUNDING, source, rounded, grid))
            self._grids[rounded] = grid
            if grid.low == 0:
                self._never_negative.add(rounded)
        if result:
            self._renamed[result] = rounded
        return rounded

    def _has_integer_factors(self, op: Op, input: str, weights: str) -> bool:
        return op.input(input) in self._grids and op.input(weights) in self._program.quantized

    def _only_reader(self, tensor: str) -> Op | None:
        readers = self._readers[tensor]
        return readers[0] if len(readers) == 1 and tensor not in self._program.outputs else None

    def _keep_bias_apart(self, product: Op) -> None:
        """onnxruntime would make a Gemm of a MatMul and an Add, and run one with a float bias in float."""
        add = self._only_reader(product.result)
        if add and add.type == "elementwise_add":
            ranks = [self._program.rank(name) for name in add.sources]
            if add.attr("axis", -1) in (-1, max(ranks) - min(ranks)):
                add.type, add.inputs = "sum", {"X": add.sources}

    def _fold_into_convolution(self, conv: Op) -> Op:
        """Make it compute the biases and batch norms that follow it. Returns the last op that it took in."""
        program, weights = self._program, self._program.quantized[conv.input("Filter")]
        if weights.axis != 0 and weights.step.size > 1:
            raise conv.error("has a scale for each input channel, which no integer kernel takes")
        channels = len(weights.integers)
        gain, bias, last = np.ones(channels), np.zeros(channels), conv
        while (op := self._only_reader(last.result)) and (affine := self._affine(op, last.result, channels)):
            gain, bias, last = gain * affine[0], bias * affine[0] + affine[1], op
            self._folded.add(op)
        conv.results[0] = last.result

        # A channel that training has all but switched off has so fine a step that its bias would overflow.
        input_step, exact = self._grids[conv.input("Input")].step, weights.step * gain
        step = np.maximum(np.abs(exact), np.maximum(np.abs(bias) / input_step / _MOST_BIAS, _LEAST_STEP))
        integers = weights.integers
        if (exact != step).any():  # for that reason, or by a negative gain
            scaled = integers * (exact / step).astype(np.float32).reshape(-1, 1, 1, 1)
            integers = np.rint(scaled).clip(-128, 127).astype(np.int8)
        for port, suffix, values in (
            ("Filter", "weights", Quantized(integers, step)),
            (
                "folded bias",
                "bias",
                Quantized(np.rint(bias / step / input_step).astype(np.int32), step * input_step),
            ),
        ):
            conv.inputs[port] = [program.like(conv.input("Filter").removesuffix("/weights"), suffix)]
            program.quantized[conv.input(port)] = values
        return last

    def _affine(self, op: Op, source: str, channels: int) -> tuple[Array, Array] | None:
        """The gain and the offset for each channel, if they are all that the op applies."""
        weights = self._program.weights
        if op.inputs.get("X") != [source] or not weights.keys() >= set(op.sources) - {source}:
            return None
        if op.type == "batch_norm":
            scale, bias, mean, variance = (weights[name].astype(np.float64) for name in statistics(op))
            gain = scale / np.sqrt(variance + op.attr("epsilon", 1e-5))
            return gain, bias - mean * gain
        if op.type == "elementwise_add" and op.input("Y") != source:
            bias = weights[op.input("Y")]
            is_by_channel = bias.shape == (channels,) and op.attr("axis", -1) == 1
            if is_by_channel or bias.shape in ((1, channels, 1, 1), (channels, 1, 1)):
                return np.ones(channels), bias.ravel()
        return None

    def _plan(self, last: Op, *, is_needed: bool) -> None:
        """Find a grid for a layer's output, after its ReLU if it has one."""
        tensor, recorded = last.result, _recorded_range(last)
        reader = self._only_reader(tensor)
        if not reader or reader.type not in _RECTIFIERS or reader.result in self._program.outputs:
            grid = self._next_grid(tensor)
            if grid is None and is_needed and recorded and not self._grid_before(reader):
                grid = _spanning(-recorded, recorded)
            if grid:
                self._planned[tensor] = grid
            return
        limit = reader.attr("threshold", 6.0) if reader.type == "relu6" else math.inf
        top = min(_recorded_range(reader) or recorded or math.inf, limit)
        grid = self._next_grid(reader.result, never_negative=True)
        if grid := grid or (_spanning(0, top) if top < math.inf else None):
            reader.type = "relu"  # the grid takes over its upper limit
            self._planned[reader.result] = replace(grid, high=round(min(grid.high, limit / grid.step)))

    def _next_grid(self, tensor: str, *, never_negative: bool = False) -> Grid | None:
        """That of the roundings ahead. Where all ways lead to one, using it early changes nothing."""
        grids: set[Grid | None] = set()
        pending = [tensor]
        while pending:
            name = pending.pop()
            if name in self._program.outputs:
                grids.add(None)
            for op in self._readers[name]:
                if op.type == "concat" or _is_max_pool(op):
                    pending.append(op.result)
                else:
                    grids.add(grid_of(op) if op.type == FAKE_ROUNDING else None)
        widest = max(filter(None, grids), key=lambda grid: grid.step, default=None)
        if widest and len(grids) > 1 and never_negative:  # the other readers get what room there is
            return replace(widest, low=0, high=_UINT8_STEPS)
        return widest

    def _grid_before(self, activation: Op | None) -> Grid | None:
        """One that spans all the inputs which the activation, and the rounding after it, tell apart."""
        if activation and activation.type == "hard_sigmoid":
            slope, offset = activation.attr("slope", 0.2), activation.attr("offset", 0.5)
            return _spanning(-offset / slope, (1 - offset) / slope) if slope > 0 and 0 < offset < 1 else None
        if activation and activation.type == "hard_swish" and (after := self._next_grid(activation.result)):
            return _spanning(-_HARD_SWISH_KNEE, max(after.scale, _HARD_SWISH_KNEE))
        return None


def _is_max_pool(op: Op) -> bool:
    return op.type == "pool2d" and op.attr("pooling_type", "max") == "max"


def _recorded_range(op: Op) -> float:
    """The largest size that training saw in the op's output, or 0."""
    threshold = op.attr("out_threshold", 0.0)
    return threshold if 0 < threshold < math.inf else 0.0


def _spanning(low: float, high: float) -> Grid:
    steps = _UINT8_STEPS - (low < 0)  # one is spare, so that 0 can lie on the grid
    below = math.ceil(-low / (high - low) * steps)
    return Grid(high - low, steps, -below, _UINT8_STEPS - below)
