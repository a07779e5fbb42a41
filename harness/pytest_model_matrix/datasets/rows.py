"""Stored arrays: reading a few rows at a time, and scaling and laying out those that are images."""

import io
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_model_matrix.datasets.inputs import INPUTS_HINT, Array, ModelInput
from pytest_model_matrix.datasets.keys import BytePixelKeys, PixelKeys
from pytest_model_matrix.datasets.labels import Labels
from pytest_model_matrix.datasets.lines import reading
from pytest_model_matrix.datasets.samples import Samples
from pytest_model_matrix.errors import SetupError

MAX_SAMPLE_BYTES = 2**31


class Rows:
    """A C-ordered array at `offset` in a stream, which may be decompressing. It owns the stream.

    Rows are read rather than mapped, because every mapped page that was touched stays resident.
    """

    def __init__(
        self, source: str, stream: io.BufferedIOBase, offset: int, dtype: np.dtype[Any], shape: Sequence[int]
    ) -> None:
        weakref.finalize(self, stream.close)
        self._source = source
        self._stream = stream
        self._offset = offset
        self.dtype = dtype
        self.shape = tuple(shape)
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if min(shape) < 0 or not 0 < self._row_bytes <= MAX_SAMPLE_BYTES:
            raise SetupError(f"{source}: the shape {list(shape)} gives samples that are empty or above 2 GiB")

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def end(self) -> int:
        return self._offset + len(self) * self._row_bytes

    def __getitem__(self, indices: Sequence[int]) -> Array:
        buffer = np.empty((len(indices), self._row_bytes), np.uint8)
        with reading(self._source, "an array"):
            for row in sorted(range(len(indices)), key=indices.__getitem__):
                self._stream.seek(self._offset + indices[row] * self._row_bytes)
                if self._stream.readinto(buffer[row].data) != self._row_bytes:
                    raise SetupError(f"{self._source}: the file is cut short, in sample {indices[row]}")
            return buffer.view(self.dtype).reshape(len(indices), *self.shape[1:])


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
        raise SetupError(
            f"{source}: this format feeds one input, but the model has {len(inputs)}: {names}. {INPUTS_HINT}"
        )
    return inputs[0]


def prepare(images: Array, keys: PixelKeys, target: ModelInput) -> Array:
    """Turn [rows, channels, height, width] into what the model takes."""
    if keys.layout == "NHWC" and images.ndim > 3:
        images = np.moveaxis(images, 1, -1)
    return normalize(images, keys, target)


def normalize(values: Array, keys: PixelKeys, target: ModelInput) -> Array:
    """Apply `channels`, `scale`, `mean` and `std` to values that are already in the model's layout."""
    if keys.channels == "BGR":
        axis = _channel_axis(values, keys)
        if values.ndim < 4 or values.shape[axis] != 3:
            raise SetupError(
                f"{keys.path}: 'channels: BGR' needs three channels, "
                f"which {keys.layout} samples of shape {list(values.shape[1:])} do not have"
            )
        values = np.flip(values, axis)
    are_pixels = isinstance(keys, BytePixelKeys) and values.dtype.kind == "u" and target.dtype.kind == "f"
    scale = keys.scale or (np.iinfo(values.dtype).max if are_pixels else 1)
    if scale == 1 and not keys.mean and not keys.std:
        return values
    if values.dtype.kind not in "biuf":
        raise SetupError(f"{keys.path}: 'scale', 'mean' and 'std' cannot apply to {values.dtype} values")
    result = values.astype(np.float32, order="C")
    result /= np.float32(scale)
    if keys.mean:
        result -= _per_channel("mean", keys.mean, result, keys)
    if keys.std:
        result /= _per_channel("std", keys.std, result, keys)
    return result


def _channel_axis(images: Array, keys: PixelKeys) -> int:
    return -1 if keys.layout == "NHWC" or images.ndim == 1 else 1


def _per_channel(key: str, numbers: list[float], images: Array, keys: PixelKeys) -> Array:
    axis = _channel_axis(images, keys)
    if len(numbers) not in (1, images.shape[axis]):
        raise SetupError(
            f"{keys.path}: {key!r} has {len(numbers)} values, "
            f"but {keys.layout} samples of shape {list(images.shape[1:])} have {images.shape[axis]} channels"
        )
    shape = [1] * images.ndim
    shape[axis] = len(numbers)
    return np.array(numbers, np.float32).reshape(shape)
