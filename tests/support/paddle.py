"""Paddle models for tests: the fixtures, and small programs written op by op."""

import struct

import numpy as np

from pytest_model_matrix.models.paddle import paddle_files
from pytest_model_matrix.models.paddle.reader import MESSAGES
from pytest_model_matrix.models.paddle.run import convert

_FLOAT32 = 5
_ATTRIBUTES = {bool: (6, "b"), int: (0, "i"), float: (1, "f"), bytes: (2, "s"), list: (3, "ints")}


def converted(path, folder, *, unsigned_weights=True):
    return convert(paddle_files(str(path)), folder, unsigned_weights=unsigned_weights)


class PaddleProgram:
    """Takes the input `x`, and gives the result of its last op."""

    def __init__(self, x):
        self.x = np.asarray(x, np.float32)
        self._message = MESSAGES["Program"]()
        self._block = self._message.blocks.add()
        self._weights = {}
        self._add("feed", {}, {"Out": self._declare("x", self.x.shape)}, {"col": 0})

    def op(self, type, inputs, shape=None, also=(), **attributes):
        """An input is an earlier result or an array. `shape` is the result's, if not that of `x`."""
        named = {slot: it if isinstance(it, str) else self._weight(it) for slot, it in inputs.items()}
        self._last = self._declare(f"{type}_{len(self._block.ops)}.tmp_0", shape or self.x.shape)
        self._add(type, named, {"Out": self._last, **dict(also)}, attributes)
        return self._last

    def save(self, folder):
        self._add("fetch", {"X": self._last}, {}, {"col": 0})
        tensors = b""
        for _, values in sorted(self._weights.items()):
            header = MESSAGES["Tensor"](data_type=_FLOAT32, dims=values.shape).SerializeToString()
            tensors += struct.pack("<IQIi", 0, 0, 0, len(header)) + header + values.tobytes()
        (folder / "net.pdiparams").write_bytes(tensors)
        (folder / "net.pdmodel").write_bytes(self._message.SerializeToString())
        return folder / "net.pdmodel"

    def _weight(self, values):
        name = f"w{len(self._weights)}"
        self._weights[name] = np.asarray(values, np.float32)
        return self._declare(name, self._weights[name].shape, persistable=True)

    def _declare(self, name, shape, persistable=False):
        variable = self._block.vars.add(name=name, persistable=persistable)
        variable.type.type = 7
        variable.type.dense.tensor.data_type = _FLOAT32
        variable.type.dense.tensor.dims.extend(shape)
        return name

    def _add(self, op_type, inputs, outputs, attributes):
        op = self._block.ops.add(type=op_type)
        for slots, tensors in ((op.inputs, inputs), (op.outputs, outputs)):
            for slot, tensor in tensors.items():
                slots.add(name=slot, tensors=[tensor])
        for name, value in attributes.items():
            value = value.encode() if isinstance(value, str) else value
            number, field = _ATTRIBUTES[type(value)]
            op.attrs.add(name=name, type=number, **{field: value})
