"""Bringing Paddle's forms of quantization to one: rounded activations, and weights that are integers.

A frozen model multiplies whole numbers and scales the product back. Here the factors are scaled instead,
so that every tensor holds real values, as in the models that round and scale back in one op.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.models.paddle.ops import transposition
from pytest_model_matrix.models.paddle.program import CONVOLUTIONS, MATRIX_PRODUCTS, Op, Program, Quantized
from pytest_model_matrix.models.paddle.rounding import FAKE_ROUNDING, Grid, rounding

_LEAST_SCALE = 1e-12  # for a tensor that was all zeros in training
# For each op with weights: its input, its weights, and their axis that has the output's channels.
_FACTORS = {
    **dict.fromkeys(CONVOLUTIONS, ("Input", "Filter", 0)),
    **dict.fromkeys(MATRIX_PRODUCTS, ("X", "Y", 1)),
    "conv2d_transpose": ("Input", "Filter", 1),
}


def unify_quantization(program: Program) -> None:
    _Unifier(program).run()


class _Unifier:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._readers = program.readers()
        self._producers = {name: op for op in program.ops for name in op.results}
        self._in_steps: dict[str, Grid] = {}  # the tensors that Paddle holds as whole numbers
        self._scaled_back: set[Op] = set()  # the readers of those that have been accounted for

    def run(self) -> None:
        """Each handler returns what takes the op's place."""
        handlers: dict[str, Callable[[Op], Op | None]] = {
            "fake_quantize_range_abs_max": self._to_steps,
            "fake_quantize_moving_average_abs_max": self._to_steps,
            "fake_dequantize_max_abs": self._scale_product_back,
            "fake_channel_wise_dequantize_max_abs": self._scale_product_back,
            "fake_quantize_dequantize_moving_average_abs_max": self._round,
            "fake_quantize_dequantize_abs_max": self._round_weights,
            "fake_channel_wise_quantize_dequantize_abs_max": self._round_weights,
            "quantize_linear": self._quantize_linear,
            "dequantize_linear": self._dequantize_linear,
            "moving_average_abs_max_scale": self._observe,
        }
        ops = []
        for op in self._program.ops:
            replacement: Op | None = op
            if op.type in handlers:
                op.ignore("InAccum", "InState", "Iter")  # training's
                with op.blamed():
                    replacement = handlers[op.type](op)
                op.require_all_read()
            if replacement:
                ops.append(replacement)
        self._program.ops = ops
        for name in self._in_steps:
            others = [op for op in self._readers[name] if op not in self._scaled_back]
            if others or name in self._program.outputs:
                raise (others or [self._producers[name]])[0].error(
                    f"leaves {name} in whole numbers that nothing dequantizes, which is not translated"
                )
        for op in ops:
            if op.type in MATRIX_PRODUCTS:
                self._transpose_weights(op)

    def _round(self, op: Op) -> Op:
        op.choice("is_test", True)  # or else the scale would follow each batch
        return rounding(FAKE_ROUNDING, op.input(), op.result, self._grid(op, "InScale", 1))

    def _to_steps(self, op: Op) -> Op:
        self._in_steps[op.result] = self._grid(op, "InScale", 1)
        for name in op.outputs.get("OutScale", []):
            self._program.weights.setdefault(name, self._program.weight(op, "InScale"))
        return self._round(op)

    def _observe(self, op: Op) -> Op:
        return Op("assign", {"X": [op.input()]}, {"Out": [op.result]})

    def _scale_product_back(self, op: Op) -> None:
        product = self._producers.get(op.input())
        if not product or product.type not in _FACTORS or self._readers[op.input()] != [op]:
            raise op.error("follows no convolution or matrix product, which is not translated")
        input_port, port, axis = _FACTORS[product.type]
        if product.input(input_port) not in self._in_steps:
            raise product.error("is dequantized, but its input is not quantized")
        if op.type == "fake_dequantize_max_abs":
            factor = self._scales(op, op.input("Scale")) / op.attr("max_range", 0.0)
        else:
            op.ignore("quant_axis", "x_num_col_dims")  # they say where the product has its channels
            scales = zip(op.all("Scales"), op.ints("quant_bits", 8), strict=True)
            of_weights, of_input = (self._scales(op, name) / _levels(op, bits) for name, bits in scales)
            factor = of_weights * of_input
        if product.type in MATRIX_PRODUCTS and product.attrs.get(transposition(product, "Y")):
            axis = 0
        step = factor / self._in_steps[product.input(input_port)].step
        name = self._program.like(product.input(port), "dequantized")
        self._store(product, name, self._program.weight(product, port), step, axis)
        product.inputs[port] = [name]
        product.results[0] = op.result
        self._scaled_back.add(product)

    def _round_weights(self, op: Op) -> None:
        weights, levels = self._program.weight(op, "X"), _levels(op, op.attr("bit_length", 8))
        axis = op.attr("quant_axis", 0)
        others = tuple(it for it in range(weights.ndim) if it != axis or "channel" not in op.type)
        scale = np.maximum(np.abs(weights).max(others, keepdims=True), np.float32(_LEAST_SCALE))
        steps = np.float32(levels) * (1 / scale) * weights
        ties_to_even = op.choice("round_type", 1, 0) == 0
        whole = (
            np.rint(steps) if ties_to_even else np.trunc(steps + np.copysign(0.5, steps, dtype=np.float64))
        )
        self._store(op, op.result, whole, scale.ravel() / levels, axis)

    def _quantize_linear(self, op: Op) -> Op:
        if self._only_observes(op):
            return self._observe(op)
        op.choice("quant_axis", -1)
        op.choice("is_test", True)
        self._in_steps[op.result] = grid = self._grid(op, "Scale", 0)
        return rounding(FAKE_ROUNDING, op.input(), op.result, grid)

    def _dequantize_linear(self, op: Op) -> Op | None:
        if self._only_observes(op):
            return self._observe(op)
        op.ignore("round_type")
        axis, levels = op.attr("quant_axis", 0), _levels(op, op.attr("bit_length", 8))
        step = self._scales(op, op.input("Scale")) / levels
        if op.input() in self._program.weights:
            self._store(op, op.result, self._program.weight(op, "X"), step, max(axis, 0))
            return None
        if op.input() not in self._in_steps or self._in_steps[op.input()].step != step.item():
            raise op.error("undoes no quantize_linear of the same scale, which is not translated")
        self._scaled_back.add(op)
        return rounding(FAKE_ROUNDING, op.input(), op.result, self._in_steps[op.input()])

    def _only_observes(self, op: Op) -> bool:
        if self._program.weight(op, "ZeroPoint").any():
            raise op.error("has a zero point other than 0, which is not translated")
        if only_observes := op.attr("only_observer", False):
            op.ignore("Scale", "quant_axis", "round_type")
        return only_observes

    def _grid(self, op: Op, port: str, default_round_type: int) -> Grid:
        levels = _levels(op, op.attr("bit_length", 8))
        ties_to_even = op.choice("round_type", default_round_type, 0, 1) == 0
        low = -levels - 1 if ties_to_even else -levels
        return Grid(self._scales(op, op.input(port)).item(), levels, low, levels, ties_to_even)

    def _scales(self, op: Op, name: str) -> Array:
        if name not in self._program.weights:
            raise op.error(f"computes its scale {name} as it runs, and only a stored one is translated")
        scales = self._program.weights[name].astype(np.float64).ravel()
        if not (np.isfinite(scales) & (scales >= 0)).all():
            raise op.error(f"has a scale, {name}, that is negative or no number; is the file damaged?")
        return np.maximum(scales, _LEAST_SCALE)

    def _store(self, op: Op, name: str, whole: Array, step: Array, axis: int) -> None:
        integers = whole.astype(np.int8)
        if not np.array_equal(integers, whole):
            raise op.error("is quantized, but its weights are not whole numbers of 8 bits")
        if step.size not in (1, whole.shape[axis]) or not (step > 0).all():
            raise op.error("has scales that do not fit its weights; is the file damaged?")
        self._program.quantized[name] = Quantized(integers, step, axis)

    def _transpose_weights(self, op: Op) -> None:
        """An integer kernel takes its weights straight from their DequantizeLinear."""
        weights, attribute = self._program.quantized.get(op.input("Y")), transposition(op, "Y")
        if weights and weights.integers.ndim == 2 and op.attrs.get(attribute):
            with op.blamed():
                op.inputs["Y"] = [self._program.like(op.input("Y"), "transposed")]
            op.attrs[attribute] = False
            transposed = replace(weights, integers=weights.integers.T, axis=1 - weights.axis)
            self._program.quantized[op.input("Y")] = transposed


def _levels(op: Op, bits: int) -> int:
    if bits not in range(2, 9):
        raise op.error(f"quantizes to {bits} bits, and only 2 to 8 are translated")
    return (1 << bits - 1) - 1
