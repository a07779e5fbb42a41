"""From a float model to a quantized one in the cache, once for each content and setting."""

import logging
from collections.abc import Callable
from pathlib import Path

import msgspec

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import dataset_digest
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.machine import library_stamp
from pytest_model_matrix.models.onnx_files import model_digest, runtime_fingerprint
from pytest_model_matrix.models.proto import ModelProto, all_nodes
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

        (folder / _MODEL_FILE).write_bytes(quantize(derivation).SerializeToString())
        (folder / _NOTES_FILE).write_bytes(msgspec.json.encode(derivation.notes))

    settings = msgspec.structs.asdict(keys) | {"model": None, "calibration": None}
    folder = cache.computed("models", [derivation.sources, settings], build, label)
    return folder / _MODEL_FILE, msgspec.json.decode((folder / _NOTES_FILE).read_bytes(), type=list[str])


def quantize(derivation: Derivation) -> ModelProto:
    # A model that is in the cache needs none of these, nor the onnxruntime that they import.
    from pytest_model_matrix.models.quantize.calibration import calibrate
    from pytest_model_matrix.models.quantize.float_model import (
        is_quantized,
        load_float_model,
        prepare,
        require_float32_weights,
    )
    from pytest_model_matrix.models.quantize.selection import allowed_op_types, choose_nodes

    keys = derivation.keys
    model = load_float_model(derivation)
    op_types = allowed_op_types(model.graph, derivation)
    model = prepare(model, derivation)
    nodes = choose_nodes(model.graph, op_types, derivation)
    if not nodes:
        raise _nothing_quantized(derivation)
    if keys.method == "dynamic":
        require_float32_weights(model.graph, nodes, derivation)
    ranges = calibrate(model, nodes, derivation) if keys.method == "static" else {}

    derivation.stage(f"quantizing {derivation.model_name}")

    from pytest_model_matrix.models.quantize import (
        methods,  # slow to import, so only once the keys are known to fit
    )

    logging.getLogger().addFilter(_is_worth_logging)
    try:
        match keys.method:
            case "static":
                model = methods.static(model, nodes, keys, ranges)
            case "dynamic":
                model = methods.dynamic(model, nodes, keys)
            case "weights":
                model = methods.weights_only(model, nodes, keys)
    except (ValueError, RuntimeError, TypeError, AssertionError) as error:
        raise Failure(f"onnxruntime cannot quantize {derivation.model_name}: {error}") from None
    if not any(map(is_quantized, all_nodes(model.graph))):
        raise _nothing_quantized(derivation)
    record_recipe(model, msgspec.convert(keys.in_force(), Recipe))
    return model


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # The quantizer warns of every weight that it finds already quantized.
    return "_DequantizeLinear_Output. Skip to quantize" not in record.getMessage()


def _nothing_quantized(derivation: Derivation) -> Failure:
    keys = derivation.keys
    limits = [key for key in ("ops_to_quantize", "nodes_to_skip") if getattr(keys, key)]
    within = f", within {' and '.join(limits)}" if limits else ""
    return Failure(f"the method {keys.method!r} found no node of {derivation.model_name} to quantize{within}")
