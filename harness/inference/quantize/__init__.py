"""Derived models: quantizing a float model, once for each content and setting."""

from collections.abc import Callable
from pathlib import Path

import msgspec

from harness.inference.datasets import dataset_digest
from harness.inference.libraries import library_stamp
from harness.inference.models import model_digest, runtime_fingerprint
from harness.inference.quantize.job import Job
from harness.matrix.keys.models import Quantize
from harness.store.cache import Cache

_MODEL_FILE = "model.onnx"
_NOTES_FILE = "notes.json"


def quantized_model(
    keys: Quantize, cache: Cache, *, threads: int, stage: Callable[[str], None], label: str = ""
) -> tuple[Path, list[str]]:
    """The file in the cache, and the remarks from when it was made."""
    job = Job(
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
        from harness.inference.quantize.build import quantize

        (folder / _MODEL_FILE).write_bytes(quantize(job).SerializeToString())
        (folder / _NOTES_FILE).write_bytes(msgspec.json.encode(job.notes))

    settings = msgspec.structs.asdict(keys) | {"model": None, "calibration": None}
    folder = cache.computed("models", [job.sources, settings], build, label)
    return folder / _MODEL_FILE, msgspec.json.decode((folder / _NOTES_FILE).read_bytes(), type=list[str])
