"""Model files: reading them, and the digests under which results about them are cached."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from pytest_model_matrix import machine
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.proto import (
    ModelProto,
    NodeProto,
    TensorProto,
    all_graphs,
    all_nodes,
    subgraphs,
)
from pytest_model_matrix.store.cache import Cache, remember

_LFS_POINTER = b"version https://git-lfs"
_QUICK_TO_READ = 256 * 1024  # bytes; for a smaller model, a cache entry would cost more than it saves
_TUNING = ("ORT_", "MLAS_")  # the environment variables by which onnxruntime chooses kernels
# numpy asks the CPU itself, so it sees through an emulator and works where there is no /proc.
_SIMD = repr(np.show_config(mode="dicts")["SIMD Extensions"])
# Read on import, and so once for all the tests that fork from one parent.
CPU_FEATURES = (machine.arch(), machine.cpu_name(), *machine.cpu_flags(), _SIMD)


def load_model(path: str | Path, *, weights: bool = True) -> ModelProto:
    """Read a model. With `weights`, those in external files are read into it as well."""
    path = _existing(path)
    contents = path.read_bytes()
    try:
        model = ModelProto.FromString(contents)
    except DecodeError:
        model = ModelProto()
    if not model.HasField("graph"):
        cause = "it is damaged, or in another format"
        if contents.startswith(_LFS_POINTER):
            cause = "it is a Git LFS pointer (run `git lfs pull`)"
        raise SetupError(f"{path} is not an ONNX model: {cause if contents else 'it is empty'}")
    if weights and _weight_files(path, external_locations(model)):
        _read_external_weights(model, path)
    return model


def external_locations(model: ModelProto) -> list[str]:
    """The files that hold the model's external weights, relative to its folder."""
    external = (tensor for tensor in _tensors(model) if tensor.data_location == TensorProto.EXTERNAL)
    entries = (entry for tensor in external for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def model_digest(path: str | Path, cache: Cache) -> str:
    """A digest of the model's contents, its external weights included. A large file is read only once."""
    file = _existing(path)
    own = cache.digest(file)

    def read_locations() -> list[str]:
        return external_locations(load_model(file, weights=False))

    if file.stat().st_size > _QUICK_TO_READ:
        locations = remember(cache, "model-files", own, read_locations, list[str])
    else:
        locations = read_locations() if b"location" in file.read_bytes() else []
    return _combine([own, *map(cache.digest, _weight_files(file, locations))]) if locations else own


def runtime_fingerprint(cache: Cache) -> str:
    """A digest of all that can change a model's outputs, beyond the model, its data and its settings."""
    binaries = map(cache.digest, machine.runtime_binaries())
    tuning = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(_TUNING))
    return _combine([cache.code_digest(), np.__version__, *CPU_FEATURES, *binaries, *tuning])


def _combine(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def _existing(path: str | Path) -> Path:
    file = Path(path)
    if not file.is_file():
        raise SetupError(
            f"the model {file} {'is a folder, not a file' if file.is_dir() else 'does not exist'}"
        )
    return file


def _weight_files(model_file: Path, locations: list[str]) -> list[Path]:
    files = [model_file.parent / location for location in locations]
    for file in files:
        if not file.is_file():
            raise SetupError(f"{model_file.name} keeps its weights in {file}, which does not exist")
    return files


def _read_external_weights(model: ModelProto, path: Path) -> None:
    import onnx

    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError) as error:
        raise SetupError(f"cannot read the external weights of {path}: {error}") from None


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    in_functions: list[NodeProto] = [node for function in model.functions for node in function.node]
    roots = [model.graph, *(body for node in in_functions for body in subgraphs(node))]
    nodes = [*in_functions, *(node for root in roots for node in all_nodes(root))]
    for graph in (graph for root in roots for graph in all_graphs(root)):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for item in (item for node in nodes for item in node.attribute):
        yield from (item.t, *item.tensors)
