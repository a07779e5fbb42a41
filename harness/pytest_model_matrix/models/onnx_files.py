"""Model files: reading them, and the digests under which results about them are cached."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from pytest_model_matrix import machine
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.outline import read_outline, read_pointing_at_weights
from pytest_model_matrix.models.proto import (
    ModelProto,
    NodeProto,
    TensorProto,
    all_graphs,
    subgraphs,
)
from pytest_model_matrix.store.cache import Cache, remember
from pytest_model_matrix.store.files import Stamp, describe_wrong_file, stamp_of

_QUICK_TO_READ = 256 * 1024  # bytes
_WORTH_MAPPING = 1 << 20
_MAX_INLINE_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the graph
_SMALL_TENSOR = 1024  # values; shape inference may need to read one of these
_TUNING = ("ORT_", "MLAS_")  # the environment variables by which onnxruntime chooses kernels
# numpy asks the CPU itself, so it sees through an emulator and works where there is no /proc.
_SIMD = repr(np.show_config(mode="dicts")["SIMD Extensions"])
# Read on import, and so once for all the tests that fork from one parent.
CPU_FEATURES = (machine.arch(), machine.cpu_name(), *machine.cpu_flags(), _SIMD)
_locations: dict[str, list[str]] = {}  # of external weights, by the digest of the model's own file
_binary_digests: dict[tuple[Path, Stamp], str] = {}


def load_model(path: str | Path, *, weights: bool = True) -> ModelProto:
    """Read a model. With `weights`, those in external files are read into it as well."""
    path = _existing(path)
    model = _parsed(path, lambda file: ModelProto.FromString(file.read_bytes()))
    if weights:
        read_weights(model, path)
    return model


def load_outline(path: str | Path) -> ModelProto:
    """A model to look at, and not to run or save: its large weights have their shapes, but no values."""
    return _parsed(_existing(path), read_outline)


def pointing_at_weights(file: Path) -> bytes | None:
    """The model for onnxruntime to load with its weights mapped from `file`, where it would copy them twice.

    None where that gains nothing, or the file is in doubt.
    """
    with suppress(OSError, ValueError, DecodeError):
        is_large = _WORTH_MAPPING < file.stat().st_size < _MAX_INLINE_BYTES
        # onnxruntime tells formats apart by the suffix, and takes the weights' path only as UTF-8.
        if is_large and file.suffix == ".onnx" and str(file.resolve()).isprintable():
            model = read_pointing_at_weights(file)
            if external_locations(model) == [file.name]:
                return model.SerializeToString()
    return None


def _parsed(path: Path, read: Callable[[Path], ModelProto]) -> ModelProto:
    try:
        model = read(path)
    except DecodeError:
        model = ModelProto()
    if not model.HasField("graph"):
        cause = describe_wrong_file(path) or "it is damaged, or in another format"
        raise SetupError(f"{path} is not an ONNX model: {cause}")
    return model


def read_weights(model: ModelProto, file: Path, *, only_small: bool = False) -> None:
    """Bring in the external weights of a model from `file`. Unlike onnx's loader, this follows links."""
    _weight_files(file, external_locations(model))
    for tensor in _external_tensors(model):
        if only_small and math.prod(tensor.dims) > _SMALL_TENSOR:
            continue
        place = {entry.key: entry.value for entry in tensor.external_data}
        with (file.parent / place["location"]).open("rb") as source:
            source.seek(int(place.get("offset", 0)))
            length = int(place.get("length", 0)) or -1  # to the end
            contents = source.read(length)
        if len(contents) < length:
            cause = describe_wrong_file(source.name) or "it is cut short"
            raise SetupError(f"{source.name} lacks {tensor.name!r}, a weight of {file.name}: {cause}")
        tensor.raw_data = contents
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")


def write_model(model: ModelProto, file: Path) -> None:
    """Weights that one file cannot hold go to FILE.data, and then leave `model`."""
    large = [it for it in _tensors(model) if it.HasField("raw_data") and math.prod(it.dims) > _SMALL_TENSOR]
    if sum(len(it.raw_data) for it in large) > _MAX_INLINE_BYTES:
        from onnx.external_data_helper import set_external_data

        weights = file.with_name(f"{file.name}.data")
        with weights.open("wb") as target:
            for tensor in large:
                offset = target.tell()
                set_external_data(tensor, weights.name, offset, target.write(tensor.raw_data))
                tensor.ClearField("raw_data")
    file.write_bytes(model.SerializeToString())


def without_links(contents: bytes, folder: Path) -> tuple[bytes, Path]:
    """A model, and the folder of its external weights, such that no link leads out of that folder.

    onnxruntime follows the links of a Hugging Face cache only for a model that it reads from a file.
    """
    if b"location" not in contents:
        return contents, folder
    model = ModelProto.FromString(contents)
    entries = _location_entries(model)
    locations = {entry.value for entry in entries}
    if not locations or not all(map(_stays_inside, locations)):
        return contents, folder
    real = {location: (folder / location).resolve() for location in locations}
    common = Path(os.path.commonpath([file.parent for file in real.values()]))
    relative = {location: file.relative_to(common).as_posix() for location, file in real.items()}
    for entry in entries:
        entry.value = relative[entry.value]
    return model.SerializeToString(), common


def inline_functions(model: ModelProto) -> ModelProto:
    """The model with the layers of its local functions in its graph."""
    if not model.functions:
        return model
    from onnx.inliner import inline_local_functions

    return inline_local_functions(model)


def external_locations(model: ModelProto) -> list[str]:
    """The files that hold the model's external weights, relative to its folder."""
    return sorted({entry.value for entry in _location_entries(model)})


def model_digest(path: str | Path, cache: Cache) -> str:
    """A digest of the model's contents, its external weights included. A large file is read only once."""
    file = _existing(path)
    own = cache.digest(file)
    weights = _weight_files(file, _known_locations(file, own, cache))
    return _combine([own, *map(cache.digest, weights)]) if weights else own


def is_small(file: Path, cache: Cache) -> bool:
    """Whether looking at the model again costs less than a cache entry about it."""
    return file.stat().st_size <= _QUICK_TO_READ and not _known_locations(file, cache.digest(file), cache)


def _known_locations(file: Path, digest: str, cache: Cache) -> list[str]:
    def read() -> list[str]:
        return external_locations(load_outline(file))

    if digest in _locations:
        return _locations[digest]
    if file.stat().st_size > _QUICK_TO_READ:
        return _locations.setdefault(digest, remember(cache, "model-files", digest, read, list[str]))
    return _locations.setdefault(digest, read() if b"location" in file.read_bytes() else [])


@lru_cache(maxsize=1)  # a test has a cache of its own, and asks several times
def runtime_fingerprint(cache: Cache) -> str:
    """A digest of all that can change a model's outputs, beyond the model, its data and its settings."""
    binaries = [_binary_digest(file, cache) for file in machine.runtime_binaries()]
    tuning = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(_TUNING))
    return _combine([cache.code_digest(), np.__version__, *CPU_FEATURES, *binaries, *tuning])


def _binary_digest(file: Path, cache: Cache) -> str:
    """Once for all of a worker's tests."""
    seen = file, stamp_of(file, file.stat())
    if seen not in _binary_digests:
        _binary_digests[seen] = cache.digest(file)
    return _binary_digests[seen]


def _combine(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _existing(path: str | Path) -> Path:
    file = Path(path)
    if not file.is_file():
        if file.is_dir():
            raise SetupError(f"the model {file} is a folder, not a file")
        cause = describe_wrong_file(file)
        raise SetupError(f"the model {file} does not exist{f': {cause}' if cause else ''}")
    return file


def _weight_files(model_file: Path, locations: list[str]) -> list[Path]:
    if outside := [location for location in locations if not _stays_inside(location)]:
        raise SetupError(f"{model_file.name} keeps its weights in {outside[0]}, which is outside its folder")
    files = [model_file.parent / location for location in locations]
    for file in files:
        if not file.is_file():
            raise SetupError(f"{model_file.name} keeps its weights in {file}, which does not exist")
    return files


def _stays_inside(location: str) -> bool:
    path = PurePath(os.path.normpath(location))
    return not path.anchor and ".." not in path.parts


def _location_entries(model: ModelProto) -> list[Any]:
    return [it for tensor in _external_tensors(model) for it in tensor.external_data if it.key == "location"]


def _external_tensors(model: ModelProto) -> Iterator[TensorProto]:
    return (tensor for tensor in _tensors(model) if tensor.data_location == TensorProto.EXTERNAL)


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    in_functions: list[NodeProto] = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(body for node in in_functions for body in subgraphs(node))]
    graphs = [graph for root in roots for graph in all_graphs(root)]
    nodes = [*in_functions, *(node for graph in graphs for node in graph.node)]
    for graph in graphs:
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for item in (item for node in nodes for item in node.attribute):
        yield from (item.t, *item.tensors)
