"""Scaling, normalizing and laying out a batch of images."""

from collections.abc import Sequence

import numpy as np

from harness.errors import Failure
from harness.inference.datasets.inputs import Array, ModelInput
from harness.inference.datasets.rows import Rows
from harness.inference.datasets.samples import Labels, Samples
from harness.matrix.keys.datasets import BytePixelKeys, PixelKeys


class StoredImages(Samples):
    """Images of one shape, one after another in a file."""

    def __init__(self, keys: PixelKeys, rows: Rows, labels: Labels | None, channels_last: bool) -> None:
        super().__init__(keys.path, len(rows), labels)
        self._keys = keys
        self._rows = rows
        self._channels_last = channels_last

    def read(self, indices: Sequence[int], inputs: Sequence[ModelInput]) -> list[Array]:
        target = only_input(inputs, self.source)
        images = self._rows[indices]
        if self._channels_last:
            images = np.moveaxis(images, -1, 1)
        elif images.ndim == 3 and len(target.shape) != 3:
            images = images[:, np.newaxis]
        return [prepare(images, self._keys, target)]


def only_input(inputs: Sequence[ModelInput], source: str) -> ModelInput:
    if len(inputs) != 1:
        names = ", ".join(map(str, inputs)) or "none"
        raise Failure(f"{source}: images feed one input, but the model has {len(inputs)}: {names}")
    return inputs[0]


def prepare(images: Array, keys: PixelKeys, target: ModelInput) -> Array:
    """Turn [rows, channels, height, width] into what the model takes."""
    if keys.layout == "NHWC" and images.ndim > 3:
        images = np.moveaxis(images, 1, -1)
    return normalize(images, keys, target)


def normalize(values: Array, keys: PixelKeys, target: ModelInput) -> Array:
    """Apply `scale`, `mean` and `std` to values that are already in the model's layout."""
    bytes_to_floats = values.dtype == np.uint8 and target.dtype.kind == "f"
    scale = keys.scale or (255 if bytes_to_floats and isinstance(keys, BytePixelKeys) else 1)
    if scale == 1 and not keys.mean and not keys.std:
        return values
    if values.dtype.kind not in "biuf":
        raise Failure(f"{keys.path}: 'scale', 'mean' and 'std' cannot apply to {values.dtype} values")
    result = values.astype(np.float32, order="C")
    result /= np.float32(scale)
    if keys.mean:
        result -= _per_channel("mean", keys.mean, result, keys)
    if keys.std:
        result /= _per_channel("std", keys.std, result, keys)
    return result


def _per_channel(key: str, numbers: list[float], images: Array, keys: PixelKeys) -> Array:
    axis = -1 if keys.layout == "NHWC" or images.ndim == 1 else 1
    if len(numbers) not in (1, images.shape[axis]):
        raise Failure(
            f"{keys.path}: {key!r} has {len(numbers)} values, "
            f"but {keys.layout} samples of shape {list(images.shape[1:])} have {images.shape[axis]} channels"
        )
    shape = [1] * images.ndim
    shape[axis] = len(numbers)
    return np.array(numbers, np.float32).reshape(shape)
