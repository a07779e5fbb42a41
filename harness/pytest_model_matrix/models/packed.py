"""Whether a MatMulNBits that asks for int8 gets it.

The graph does not say. The kernel decides by the CPU, the provider, the bits, the block size, the type of
the zero points and several session options, by rules that change between releases. So a small node of the
same form is run: one that computes in int8 cannot tell rows apart that differ by less than half a step.
"""

import math
from collections.abc import Mapping

import numpy as np

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.models.constants import ELEMENT_TYPES
from pytest_model_matrix.models.kernels import Weight
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.proto import ModelProto, NodeProto, TensorProto
from pytest_model_matrix.models.sessions import open_session

_DTYPES: dict[int, str] = {TensorProto.UINT8: "uint8", **{it: name for name, it in ELEMENT_TYPES.items()}}
_TILE = 256  # kernels look at whether a dimension is a multiple of some part of this
_UNDER_HALF_A_STEP = 0.4 / 127


class PackedProbe:
    def __init__(self, runtime: RuntimeKeys) -> None:
        self._runtime = runtime
        self._answers: dict[object, bool] = {}

    def __call__(self, node: NodeProto, constants: Mapping[str, Weight]) -> bool:
        # Weights, scales and zero points. The integer kernel packs them on loading, so they must be stored.
        types = [
            constants[name].stored_type if name in constants else None for name in node.input[1:4] if name
        ]
        dtypes = [_DTYPES[it] for it in types if it in _DTYPES]
        if len(dtypes) < len(types):
            return False
        settings = {"bits": 4} | {it.name: it.i for it in node.attribute}
        for axis in ("K", "N"):
            settings[axis] = min(settings[axis], _TILE + settings[axis] % _TILE)
        form = (*sorted(settings.items()), *dtypes)
        if form not in self._answers:
            self._answers[form] = self._rounds_its_input(settings, dtypes)
        return self._answers[form]

    def _rounds_its_input(self, settings: dict[str, int], dtypes: list[str]) -> bool:
        rows = np.zeros((2, settings["K"]), dtypes[1])
        rows[1] = _UNDER_HALF_A_STEP
        rows[:, :: settings["block_size"]] = 1
        try:
            session = open_session(_model(settings, dtypes).SerializeToString(), self._runtime)
            first, second = session.run({"x": rows})["y"]
        except Failure:  # the provider leaves such a node to the CPU, or cannot run it
            return False
        return bool(np.array_equal(first, second))


def _model(settings: dict[str, int], dtypes: list[str]) -> ModelProto:
    columns, bits, block = settings["N"], settings["bits"], settings["block_size"]
    blocks = math.ceil(settings["K"] / block)
    arrays = {
        "weights": np.full((columns, blocks, block * bits // 8), 255, np.uint8),
        "scales": np.ones((columns, blocks), dtypes[1]),
    }
    for dtype in dtypes[2:]:
        width = math.ceil(blocks * bits / 8) if dtype == "uint8" else blocks
        arrays["zero_points"] = np.zeros((columns, width), dtype)

    model = ModelProto(ir_version=8)
    model.opset_import.add(version=17)
    model.opset_import.add(domain="com.microsoft", version=1)
    graph = model.graph
    node = graph.node.add(op_type="MatMulNBits", domain="com.microsoft", input=["x", *arrays], output=["y"])
    for name, value in settings.items():
        node.attribute.add(name=name, type="INT", i=value)
    for name, array in arrays.items():
        data_type = ELEMENT_TYPES.get(array.dtype.name, TensorProto.UINT8)
        graph.initializer.add(name=name, data_type=data_type, dims=array.shape, raw_data=array.tobytes())
    graph.input.add(name="x").type.tensor_type.elem_type = ELEMENT_TYPES[dtypes[1]]
    graph.output.add(name="y")
    return model
