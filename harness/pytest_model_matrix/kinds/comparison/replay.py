"""A reference's own outputs, kept by the digest of their feed, for a test that runs the user's code.

No key can cover all that such code reads. So it runs every time, and only the model's work is spared.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from pytest_model_matrix.datasets.inputs import Array
from pytest_model_matrix.store.cache import Cache

_SECTION, _FILE = "outputs", "outputs.msgpack"
_MOST_BYTES = 64 << 20  # later batches run every time

_Tensor = tuple[str, tuple[int, ...], bytes]  # type, shape and values
_Kept = dict[bytes, tuple[list[_Tensor], float]]
Outputs = tuple[dict[str, Any], float]  # by name, and the seconds that the model took


class Replay:
    def __init__(self, cache: Cache, key: object) -> None:
        """`key` covers the model and how it is run."""
        self._cache = cache
        self._key = key
        self._earlier: _Kept = {}
        self._kept: _Kept = {}
        self._room = _MOST_BYTES
        self.has_run = False  # whether the model ran for any batch
        with suppress(OSError):  # another run has just replaced it
            if folder := cache.lookup(_SECTION, key):
                self._earlier = msgspec.msgpack.decode((folder / _FILE).read_bytes(), type=_Kept)

    def outputs(self, feed: dict[str, Array], names: Sequence[str], run: Callable[[], Outputs]) -> Outputs:
        digest = hashlib.sha256(
            msgspec.msgpack.encode([names, {name: _packed(it) for name, it in feed.items()}])
        ).digest()
        if digest in self._earlier:
            tensors, seconds = self._kept[digest] = self._earlier[digest]
            self._room -= sum(len(values) for *_, values in tensors)
            return dict(zip(names, map(_unpacked, tensors), strict=True)), seconds
        self.has_run = True
        found, seconds = run()
        if all(isinstance(it, np.ndarray) and not it.dtype.hasobject for it in found.values()):
            self._room -= sum(it.nbytes for it in found.values())
            if self._room >= 0:
                self._kept[digest] = [_packed(found[name]) for name in names], seconds
        return found, seconds

    def store(self, label: str) -> None:
        def write(folder: Path) -> None:
            (folder / _FILE).write_bytes(msgspec.msgpack.encode(self._kept))

        if self._kept.keys() - self._earlier.keys():
            self._cache.replace(self._cache.computed_entry(_SECTION, self._key), write, label)


def _packed(array: Array) -> _Tensor:
    values = ascii(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return array.dtype.str, array.shape, values


def _unpacked(tensor: _Tensor) -> Array:
    dtype, shape, values = tensor
    return np.frombuffer(values, dtype).reshape(shape).copy()  # a task may write to it
