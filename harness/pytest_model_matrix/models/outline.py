"""Reading a model without the bytes of its large weights, which are nearly all of its file.

protobuf can only parse a message whole, so this steps over those fields and hands it the rest.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from pytest_model_matrix.models.kernels import INTEGER_PRODUCTS, QDQ_OPS
from pytest_model_matrix.models.proto import GraphProto, ModelProto, TensorProto, all_nodes

_LARGE = 1 << 16  # bytes
# A weight lies at any address in its file. These kernels compute the same wherever that is; Einsum does not.
_ANY_ALIGNMENT = {
    *INTEGER_PRODUCTS, *QDQ_OPS, "Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulNBits",
    "GRU", "LSTM", "RNN", "Gather", "Transpose",
}  # fmt: skip
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def read_outline(file: Path) -> ModelProto:
    """Raises DecodeError."""
    if file.stat().st_size < _LARGE:
        return ModelProto.FromString(file.read_bytes())
    with _mapped(file) as contents:
        return _split(contents)[0]


def read_pointing_at_weights(file: Path) -> ModelProto:
    """The same model, whose large weights are external data that lie in `file` itself. Raises DecodeError."""
    with _mapped(file) as contents:
        model, weights = _split(contents)
        nodes = (node for node in all_nodes(model.graph) if node.op_type not in _ANY_ALIGNMENT)
        copied = {name for node in nodes for name in node.input}
        for tensor, span in weights:
            if tensor.name in copied or tensor.data_location or tensor.external_data:
                tensor.raw_data = contents[span.start : span.stop]
            else:
                tensor.data_location = TensorProto.EXTERNAL
                for key, value in {"location": file.name, "offset": span.start, "length": len(span)}.items():
                    tensor.external_data.add(key=key, value=str(value))
        return model


def _mapped(file: Path) -> mmap.mmap:
    with file.open("rb") as source:
        return mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ)


def _split(contents: mmap.mmap) -> tuple[ModelProto, list[tuple[TensorProto, range]]]:
    """The outline, and where the values lie that its tensors lack."""
    model, weights = ModelProto(), []
    for graph in _merge_but(model, ModelProto.GRAPH_FIELD_NUMBER, contents, range(len(contents))):
        for span in _merge_but(model.graph, GraphProto.INITIALIZER_FIELD_NUMBER, contents, graph):
            tensor = model.graph.initializer.add()
            left_out = TensorProto.RAW_DATA_FIELD_NUMBER if len(span) > _LARGE else None
            if values := _merge_but(tensor, left_out, contents, span):
                weights.append((tensor, values[-1]))  # in protobuf, a field's last value wins
    return model, weights


def _merge_but(
    message: ModelProto | GraphProto | TensorProto, number: int | None, contents: mmap.mmap, span: range
) -> list[range]:
    """Merge the fields in `span`, except those of that number, and say where the values of those lie."""
    left_out, start = [], span.start
    for field, begins, value in _sized_fields(contents, span) if number else ():
        if field == number:
            message.MergeFromString(contents[start:begins])
            left_out.append(value)
            start = value.stop
    message.MergeFromString(contents[start : span.stop])
    return left_out


def _sized_fields(contents: mmap.mmap, span: range) -> Iterator[tuple[int, int, range]]:
    """The number of each, where it begins, and where its value lies."""
    at = span.start
    while at < span.stop:
        begins = at
        tag, at = _varint(contents, at)
        field, wire_type = divmod(tag, 8)
        if wire_type in (_VARINT, _SIZED):
            size, at = _varint(contents, at)
            size = size if wire_type == _SIZED else 0
        else:
            size = _FIXED_BYTES.get(wire_type, len(contents))
        if not field or at + size > span.stop:
            raise DecodeError("a field does not end within its message")
        if wire_type == _SIZED:
            yield field, begins, range(at, at + size)
        at += size


def _varint(contents: mmap.mmap, at: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(contents[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise DecodeError("a number does not end")
