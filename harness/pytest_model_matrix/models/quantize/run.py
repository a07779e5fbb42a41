"""From a float model to a quantized one in the cache, once for each content and setting."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import msgspec

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import dataset_digest
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.machine import library_stamp
from pytest_model_matrix.models.onnx_files import model_digest, read_weights, runtime_fingerprint, write_model
from pytest_model_matrix.models.proto import ModelProto, all_nodes, subgraphs
from pytest_model_matrix.models.quantize import Derivation, DerivedModel, Quantize
from pytest_model_matrix.models.recipe import Recipe, record_recipe
from pytest_model_matrix.store.cache import Cache

_MODEL_FILE = "model.onnx"
_NOTES_FILE = "notes.json"


def run(keys: DerivedModel, context: Context) -> None:
    path, notes = quantized_model(
        keys.quantize, context.cache, threads=context.threads, stage=context.stage, label=context.name
    )
    context.metrics["path"] = str(path)
    context.metrics["quantize"] = msgspec.to_builtins(keys.quantize)
    for note in notes:
        context.note(note)


def quantized_model(
    keys: Quantize, cache: Cache, *, threads: int, stage: Callable[[str], None], label: str = ""
) -> tuple[Path, list[str]]:
    """The file in the cache, and the remarks from when it was made."""
    derivation = Derivation(
        keys=keys,
        cache=cache,
        threads=threads,
        stage=stage,
        sources=[
            model_digest(keys.model, cache),
            dataset_digest(keys.calibration, cache) if keys.calibration else "",
            runtime_fingerprint(cache),
            # The runtime's binary stands for its quantizer, but onnx upgrades opsets.
            library_stamp("onnx"),
        ],
    )

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write_model(quantize(derivation, Path(scratch)), folder / _MODEL_FILE)
        (folder / _NOTES_FILE).write_bytes(msgspec.json.encode(derivation.notes))

    settings = msgspec.structs.asdict(keys) | {"model": None, "calibration": None}
    folder = cache.computed("models", [derivation.sources, settings], build, label)
    return folder / _MODEL_FILE, msgspec.json.decode((folder / _NOTES_FILE).read_bytes(), type=list[str])


def quantize(derivation: Derivation, scratch: Path) -> ModelProto:
    # A model that is in the cache needs none of these, nor the onnxruntime that they import.
    from pytest_model_matrix.models.quantize.bodies import isolate_inner_layers
    from pytest_model_matrix.models.quantize.calibration import calibrate
    from pytest_model_matrix.models.quantize.float_model import (
        FloatModel,
        is_quantized,
        prepare,
        require_float32_weights,
        require_unquantized,
    )
    from pytest_model_matrix.models.quantize.selection import allowed_op_types, choose_nodes

    keys = derivation.keys
    source = FloatModel.read(Path(keys.model))
    require_unquantized(source.proto.graph, derivation)
    op_types = allowed_op_types(source.proto.graph, derivation)
    source = prepare(source, derivation, scratch)
    model = source.proto
    if keys.method == "static":
        isolate_inner_layers(model.graph)
    nodes = choose_nodes(model.graph, op_types, derivation)
    if not nodes:
        raise _nothing_quantized(model, derivation)
    if keys.method == "dynamic":
        require_float32_weights(model.graph, nodes, derivation)
    ranges = calibrate(source, nodes, derivation) if keys.method == "static" else {}

    derivation.stage(f"quantizing {derivation.model_name}")
    # Slow to import, so only once the keys are known to fit.
    from pytest_model_matrix.models.quantize.methods import apply_method

    read_weights(model, source.file)
    model = apply_method(model, nodes, ranges, derivation)
    if not any(map(is_quantized, all_nodes(model.graph))):
        raise _nothing_quantized(model, derivation)
    record_recipe(model, msgspec.convert(keys.in_force(), Recipe))
    return model


def _nothing_quantized(model: ModelProto, derivation: Derivation) -> Failure:
    keys = derivation.keys
    limits = [key for key in ("ops_to_quantize", "nodes_to_skip") if getattr(keys, key)]
    within = f", within {' and '.join(limits)}" if limits else ""
    if keys.method == "static" and any(any(subgraphs(node)) for node in model.graph.node):
        within += (
            "; it leaves in float a Scan, and a branch that no calibration sample takes, "
            "which 'method: dynamic' does not"
        )
    return Failure(f"the method {keys.method!r} found no node of {derivation.model_name} to quantize{within}")
