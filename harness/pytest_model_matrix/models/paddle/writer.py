"""Writing an ONNX graph op by op, under Paddle's names for its tensors and layers."""

from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.paddle.program import DTYPES, Op, Program, Quantized
from pytest_model_matrix.models.proto import AttributeProto, ModelProto, NodeProto, TensorProto, unused_name

_OPSET = 19
_IR_VERSION = 9
_ONNX_SPELLING = {"float32": "FLOAT", "float64": "DOUBLE"}
UNSIGNED_ZERO = 128

Operand = str | Array


def element_type(dtype: str) -> int:
    if dtype not in DTYPES.values():
        raise SetupError(f"it has a tensor of {dtype}, which is not translated")
    return TensorProto.DataType.Value(_ONNX_SPELLING.get(dtype, dtype.upper()))


def tensor(name: str, values: Array) -> TensorProto:
    data_type = element_type(values.dtype.name)
    return TensorProto(name=name, data_type=data_type, dims=values.shape, raw_data=values.tobytes())


def unsigned(integers: Array) -> Array:
    return integers.view(np.uint8) ^ np.uint8(UNSIGNED_ZERO)


def int64(*values: int) -> Array:
    return np.array(values, np.int64)


class Writer:
    def __init__(self, program: Program, *, unsigned_weights: bool = False) -> None:
        self.program = program
        self.model = ModelProto(ir_version=_IR_VERSION, producer_name="pytest-model-matrix")
        self.model.opset_import.add(version=_OPSET)
        self._graph = self.model.graph
        self._graph.name = "paddle"
        self._unsigned_weights = unsigned_weights
        self._written = set(program.inputs)
        self._tensor_names = set(program.variables)
        self._node_names: set[str] = set()
        self._op = Op("feed", {}, {})
        for name in program.inputs:
            self._declare(self._graph.input.add(name=name), _input_shape(program, name))

    def begin(self, op: Op) -> None:
        self._op = op

    def add(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """A node on the way to the op's result. Returns its output."""
        output = self._new_tensor(op_type)
        self._node(op_type, inputs, [output], attributes, output)
        return output

    def main(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """The same, for the node that does the layer's work and so takes its name."""
        output = self._new_tensor(op_type)
        self._node(op_type, inputs, [output], attributes, self._layer_name())
        return output

    def several(self, op_type: str, *inputs: Operand, **attributes: Any) -> None:
        """One node that gives all the op's results."""
        self._node(op_type, inputs, self._op.results, attributes, self._layer_name())

    def end(self, value: str) -> None:
        """Make `value` the op's result."""
        if self._graph.node and value not in self.program.variables and value in self._graph.node[-1].output:
            self._graph.node[-1].output[0] = self._op.result
            self._written.add(self._op.result)
        else:
            self.several("Identity", value)

    def number(self, value: float, like: str) -> Array:
        return np.array(value, self.program.variables[like].dtype)

    def finish(self) -> ModelProto:
        self.begin(Op("fetch", {}, {}))
        for name in dict.fromkeys(self.program.outputs):
            sizes = [f"{name}:{axis}" for axis in range(self.program.rank(name))]
            self._declare(self._graph.output.add(name=self._operand(name)), sizes)
        return self.model

    def _layer_name(self) -> str:
        op = self._op
        return f"{op.layer}/{op.type}" if op.layer in self._node_names else op.layer

    def _new_tensor(self, what: str) -> str:
        return unused_name(f"{self._op.layer}/{what}", self._tensor_names)

    def _node(
        self,
        op_type: str,
        inputs: tuple[Operand, ...],
        outputs: list[str],
        attributes: dict[str, Any],
        name: str,
    ) -> None:
        node = NodeProto(op_type=op_type, input=[self._operand(it) for it in inputs], output=outputs)
        node.name = unused_name(name, self._node_names)
        node.attribute.extend(new_attribute(*item) for item in attributes.items())
        self._graph.node.append(node)
        self._written.update(outputs)

    def _operand(self, value: Operand) -> str:
        """Weights are written when they are first read."""
        if not isinstance(value, str):
            return self._store(self._new_tensor("constant"), value)
        if not value or value in self._written:
            return value
        if value in self.program.quantized:
            return self._dequantize(value, self.program.quantized[value])
        if value in self.program.weights:
            return self._store(value, self.program.weights[value])
        raise self._op.error(f"reads {value}, which no translated op gives")

    def _store(self, name: str, values: Array) -> str:
        self._graph.initializer.append(tensor(name, values))
        self._written.add(name)
        return name

    def _dequantize(self, name: str, weights: Quantized) -> str:
        integers, zero = weights.integers, 0
        if self._unsigned_weights and integers.dtype == np.int8:
            integers, zero = unsigned(integers), UNSIGNED_ZERO
        step = weights.step.astype(np.float32).reshape(-1 if weights.step.size > 1 else ())
        parts = {"integers": integers, "step": step, "zero": np.full(step.shape, zero, integers.dtype)}
        inputs = tuple(self._store(f"{name}/{part}", values) for part, values in parts.items())
        self._node("DequantizeLinear", inputs, [name], {"axis": weights.axis}, name)
        return name

    def _declare(self, value: Any, sizes: list[int | str] | list[str]) -> None:
        declared = value.type.tensor_type
        declared.elem_type = element_type(self.program.variables[value.name].dtype)
        declared.shape.SetInParent()
        for size in sizes:
            declared.shape.dim.add(**{"dim_param" if isinstance(size, str) else "dim_value": size})


def _input_shape(program: Program, name: str) -> list[int | str]:
    """Paddle does not hold a picture or a text to its declared size, and models rely on that."""
    variable = program.variables[name]
    flattened = (program.variables.get(op.input()) for op in program.ops if op.type == "mul")
    needs_its_size = any(it and len(it.shape) == 4 and max(it.shape[2:]) > 1 for it in flattened)
    free: tuple[int, ...] = ()
    if len(variable.shape) == 4 and not needs_its_size:
        free = (2, 3)
    elif variable.shape[2:] == (1,):  # one value for each token
        free = (1,)
    return [
        f"{name}:{axis}" if size < 1 or axis in free else size for axis, size in enumerate(variable.shape)
    ]


def new_attribute(name: str, value: Any) -> AttributeProto:
    match value:
        case int():
            return AttributeProto(name=name, type=AttributeProto.INT, i=int(value))
        case float():
            return AttributeProto(name=name, type=AttributeProto.FLOAT, f=value)
        case str():
            return AttributeProto(name=name, type=AttributeProto.STRING, s=value.encode())
    return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
