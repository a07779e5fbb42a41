"""Reading a model without the bytes of its large weights, which are nearly all of its file.

protobuf can only parse a message whole, so this steps over those fields and hands it the rest.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from pytest_model_matrix.models.proto import GraphProto, ModelProto, TensorProto

_LARGE = 1 << 16  # bytes
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type


def read_outline(file: Path) -> ModelProto:
    """Raises DecodeError."""
    if file.stat().st_size < _LARGE:
        return ModelProto.FromString(file.read_bytes())
    with file.open("rb") as source, mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        model = ModelProto()
        for graph in _merge_but(model, ModelProto.GRAPH_FIELD_NUMBER, contents, range(len(contents))):
            for tensor in _merge_but(model.graph, GraphProto.INITIALIZER_FIELD_NUMBER, contents, graph):
                left_out = TensorProto.RAW_DATA_FIELD_NUMBER if len(tensor) > _LARGE else None
                _merge_but(model.graph.initializer.add(), left_out, contents, tensor)
        return model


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
