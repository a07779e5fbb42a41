"""Reading Paddle's files: a protobuf `ProgramDesc`, and tensors in a format of their own."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.paddle import PaddleFiles
from pytest_model_matrix.models.paddle.program import DTYPES, Op, Program, Variable
from pytest_model_matrix.store.files import describe_wrong_file

# The fields that inference needs, under the numbers that Paddle's framework.proto gives them.
_MESSAGES = {
    "Program": {1: "Block[] blocks"},
    "Block": {3: "Var[] vars", 4: "Op[] ops"},
    "Var": {1: "string name", 2: "VarType type", 3: "bool persistable"},
    "VarType": {1: "int32 type", 3: "Dense dense"},
    "Dense": {1: "Tensor tensor", 2: "int32 lod_level"},
    "Tensor": {1: "int32 data_type", 2: "int64[] dims"},
    "Op": {1: "Port[] inputs", 2: "Port[] outputs", 3: "string type", 4: "Attr[] attrs"},
    "Port": {1: "string name", 2: "string[] tensors"},
    "Attr": {
        1: "string name",
        2: "int32 type",
        3: "int32 i",
        4: "float f",
        5: "bytes s",
        6: "int32[] ints",
        7: "float[] floats",
        8: "bytes[] strings",
        10: "bool b",
        11: "bool[] bools",
        13: "int64 l",
        15: "int64[] longs",
        16: "double[] doubles",
        19: "double d",
    },
}
# By an attribute's type, the field that holds its value.
_SINGLE = {0: "i", 1: "f", 6: "b", 9: "l", 15: "d"}
_REPEATED = {3: "ints", 4: "floats", 5: "strings", 7: "bools", 11: "longs", 12: "doubles"}
_TEXT = 2
_DENSE_TENSOR = 7


def _message_classes() -> dict[str, Any]:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            kind, field_name = declaration.replace("[]", "").split()
            label = field.LABEL_REPEATED if "[]" in declaration else field.LABEL_OPTIONAL
            added = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                added.type_name = kind
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


MESSAGES = _message_classes()


class _OtherValue:
    """A block, a tensor or a scalar of any type, as the value of an attribute."""

    def __repr__(self) -> str:
        return "<not a constant>"


def read_program(files: PaddleFiles) -> Program:
    try:
        blocks = MESSAGES["Program"].FromString(_contents(files.program)).blocks
    except DecodeError:
        blocks = []
    if not blocks:
        cause = describe_wrong_file(files.program) or "it is cut short, damaged, or in another format"
        raise SetupError(cause)
    tensors = [it for it in blocks[0].vars if it.type.type == _DENSE_TENSOR]
    variables = {it.name: _variable(it.type.dense.tensor) for it in tensors}
    stored = {name: variables[name] for name in sorted(it.name for it in tensors if it.persistable)}
    ops = [_op(it) for it in blocks[0].ops]
    program = Program(
        ops=[op for op in ops if op.type not in ("feed", "fetch")],
        inputs=[name for op in _by_column(ops, "feed") for name in op.results],
        outputs=[op.input() for op in _by_column(ops, "fetch")],
        variables=variables,
        weights=_read_weights(files, stored, {name for op in ops for name in op.sources}),
    )
    if not (program.inputs and program.outputs):
        raise SetupError("it has no feed or no fetch op; save it with save_inference_model")
    program.write_each_tensor_once()
    program.cut_off_metrics()
    program.prune()
    for name in (*program.inputs, *program.outputs):
        if name not in variables:
            raise SetupError(f"its input or output {name} is not declared as a tensor")
    if sequences := [it.name for it in tensors if it.type.dense.lod_level and it.name in program.inputs]:
        raise SetupError(f"its input {sequences[0]} is a LoD tensor of sequences, which ONNX does not have")
    return program


def _contents(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}") from None


def _variable(tensor: Any) -> Variable:
    return Variable(DTYPES.get(tensor.data_type, f"type {tensor.data_type}"), tuple(tensor.dims))


def _op(message: Any) -> Op:
    inputs, outputs = (
        {port.name: list(port.tensors) for port in ports if port.tensors}
        for ports in (message.inputs, message.outputs)
    )
    return Op(message.type, inputs, outputs, {it.name: _value(it) for it in message.attrs})


def _value(attribute: Any) -> object:
    if attribute.type in _REPEATED:
        return list(getattr(attribute, _REPEATED[attribute.type]))
    if attribute.type in _SINGLE:
        return getattr(attribute, _SINGLE[attribute.type])
    return attribute.s.decode(errors="replace") if attribute.type == _TEXT else _OtherValue()


def _by_column(ops: list[Op], type: str) -> list[Op]:
    return sorted((op for op in ops if op.type == type), key=lambda op: op.attr("col", 0))


def _read_weights(files: PaddleFiles, stored: dict[str, Variable], used: set[str]) -> dict[str, Array]:
    if files.params and stored:
        return _TensorFile(files.params).read(stored)
    weights: dict[str, Array] = {}
    for name in filter(used.__contains__, stored):
        if Path(name).is_absolute() or ".." in Path(name).parts or "\0" in name:
            raise SetupError(f"its tensor {name!r} names no file in the model's folder")
        weights |= _TensorFile(files.program.parent / name).read({name: stored[name]})
    return weights


class _TensorFile:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._rest = memoryview(_contents(file))

    def read(self, declared: dict[str, Variable]) -> dict[str, Array]:
        tensors = {}
        for name, variable in declared.items():
            try:
                tensors[name] = self._tensor(variable)
            except (DecodeError, ValueError) as error:
                cause = describe_wrong_file(self._file) or error
                raise SetupError(f"{self._file.name}, at the tensor {name}: {cause}") from None
        if self._rest:
            raise SetupError(
                f"{self._file.name} has {len(self._rest):,} bytes after its last tensor; "
                "is it another model's?"
            )
        return tensors

    def _tensor(self, declared: Variable) -> Array:
        self._version()
        for _ in range(self._number(8)):  # the levels of a sequence's offsets
            self._take(self._number(8))
        self._version()
        found = _variable(MESSAGES["Tensor"].FromString(bytes(self._take(self._number(4)))))
        if found.dtype not in DTYPES.values():
            raise ValueError(f"its elements are of {found.dtype}, which cannot be read")
        count = math.prod(found.shape)
        # Paddle's quantizers store a weight in another type, or one scale in another rank, than they declare.
        is_one_value = count == math.prod(declared.shape) == 1
        if min(found.shape, default=0) < 0 or not (found.shape == declared.shape or is_one_value):
            raise ValueError(
                f"its shape is {list(found.shape)}, and the program says {list(declared.shape)}; "
                "the file is damaged, or another model's"
            )
        dtype = np.dtype(found.dtype).newbyteorder("<")
        return np.frombuffer(self._take(count * dtype.itemsize), dtype).reshape(found.shape)

    def _version(self) -> None:
        if self._number(4) != 0:
            raise ValueError("no tensor starts here; the file is damaged, or in another format")

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "little")

    def _take(self, size: int) -> memoryview:
        if size > len(self._rest):
            raise ValueError("the file is cut short")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken
