"""The inputs that a test feeds to a model: as the matrix gives them, or seeded and random."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import psutil

from pytest_model_matrix.datasets.inputs import Array, random_values
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.graphs import AgreementKeys, Input
from pytest_model_matrix.graphs.model_file import ModelFile, require_known
from pytest_model_matrix.graphs.tensors import converted, element_type, read_tensor, typed

_FREE_AXIS = 3  # not 1, at which an axis that is wrongly broadcast or dropped looks right


def given_feed(source: ModelFile, inputs: Mapping[str, Input]) -> dict[str, Array]:
    """Every input as the matrix gives it. No size is guessed."""
    declared = _declared(source, inputs)
    if missing := [name for name in declared if name not in inputs]:
        raise SetupError(f"'inputs' has no value for the model's input {', '.join(map(repr, missing))}")
    return {name: _tensor(info, inputs[name], None, []) for name, info in declared.items()}


def random_feeds(source: ModelFile, keys: AgreementKeys) -> list[dict[str, Array]]:
    """A feed for each iteration; only one if the matrix fixes every input."""
    declared = _declared(source, keys.inputs)
    axes = (axis for info in declared.values() for axis in info.type.tensor_type.shape.dim)
    require_known(keys.dims, sorted({axis.dim_param for axis in axes if axis.dim_param}), "named dimension")
    given = {name: keys.inputs.get(name, Input()) for name in declared}
    is_fixed = all(it.sources() for it in given.values())
    return [
        {name: _tensor(declared[name], it, keys.dims, [keys.seed, iteration]) for name, it in given.items()}
        for iteration in range(1 if is_fixed else keys.iterations)
    ]


def _declared(source: ModelFile, inputs: Mapping[str, Input]) -> dict[str, onnx.ValueInfoProto]:
    """The inputs that must be fed, and those with a default that the matrix replaces."""
    every = {it.name: it for it in source.model.graph.input}
    required = source.inputs
    require_known([name for name in inputs if name not in every], required, "input")
    return required | {name: every[name] for name in inputs}


def _tensor(
    info: onnx.ValueInfoProto, given: Input, dims: Mapping[str, int] | None, seed: list[int]
) -> Array:
    what = f"the input {info.name!r}"
    dtype = element_type(info)
    if dtype is None:
        raise SetupError(f"{what} is not a tensor: only a golden test's 'data' can supply it")
    if given.file is not None:
        array = converted(read_tensor(Path(given.file), info.name, given.array), dtype, what)
        return _shaped(array, given.shape, what)
    if given.values is not None:
        array = typed(given.values, dtype, what)
        is_flat = given.shape is None and array.ndim == 1
        return _shaped(array, _shape_for(info, array.size) if is_flat else given.shape, what)
    shape = _declared_shape(info, dims) if given.shape is None else given.shape
    if (size := math.prod(shape) * dtype.itemsize) > psutil.virtual_memory().total:
        raise SetupError(
            f"{what}: the shape {shape} takes {size / 2**30:,.0f} GiB, more than this machine has"
        )
    if given.fill is not None:
        value = typed(given.fill, dtype, what)
        if value.ndim:
            raise SetupError(f"{what}: 'fill' is one value; a list goes in 'values'")
        return np.full(shape, value, dtype)
    seed = seed if given.random is None else [given.random]
    return converted(random_values(info.name, shape, dtype, seed, given.low, given.high), dtype, what)


def _sizes(info: onnx.ValueInfoProto) -> list[int | str] | None:
    """Each axis's length, or its name (perhaps empty) if it is free; None if even the rank is."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    axes = info.type.tensor_type.shape.dim
    return [it.dim_value if it.HasField("dim_value") and it.dim_value >= 0 else it.dim_param for it in axes]


def _declared_shape(info: onnx.ValueInfoProto, dims: Mapping[str, int] | None) -> list[int]:
    sizes = _sizes(info)
    if sizes is None or (dims is None and any(isinstance(size, str) for size in sizes)):
        raise SetupError(f"the input {info.name!r} needs a 'shape': the model does not fix it")
    return [(dims or {}).get(size, _FREE_AXIS) if isinstance(size, str) else size for size in sizes]


def _shape_for(info: onnx.ValueInfoProto, count: int) -> list[int] | None:
    """The shape that a flat list must have, where the model leaves at most one axis free."""
    sizes = _sizes(info)
    if sizes is None or sum(isinstance(size, str) for size in sizes) > 1:
        return None
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    return [count // max(fixed, 1) if isinstance(size, str) else size for size in sizes]


def _shaped(array: Array, shape: list[int] | None, what: str) -> Array:
    if shape is None or list(array.shape) == shape:
        return array
    if array.ndim > 1:
        raise SetupError(f"{what}: the values have the shape {list(array.shape)}, not {shape}")
    if array.size != math.prod(shape):
        raise SetupError(f"{what}: {array.size} values do not fill the shape {shape}")
    return array.reshape(shape)
