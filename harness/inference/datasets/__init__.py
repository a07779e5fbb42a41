"""Datasets: `open_dataset` gives `Samples`, and `batches` walks them for a model."""

from __future__ import annotations

import hashlib
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from harness.errors import SetupError
from harness.inference.datasets.inputs import ModelInput, fixed_batch_size, model_inputs
from harness.inference.datasets.samples import Batch, Samples, batches, one_class_note
from harness.inference.libraries import library_stamp
from harness.matrix.keys.datasets import DatasetKeys

if TYPE_CHECKING:
    from harness.store.cache import Cache

__all__ = [
    "Batch",
    "ModelInput",
    "Samples",
    "batches",
    "dataset_digest",
    "fixed_batch_size",
    "model_inputs",
    "one_class_note",
    "open_dataset",
]

# Another version of these may decode a picture or split a word in another way.
_LIBRARIES = {"images": "PIL", "text": "tokenizers"}


def open_dataset(keys: DatasetKeys) -> Samples:
    """Check a dataset's structure and read its labels. Samples are read when they are asked for.

    Raises `SetupError` for a missing file or extra, and `Failure` for faulty or empty data.
    """
    _require_files(keys)
    reader = importlib.import_module(f"{__name__}.{keys.__struct_config__.tag}")
    samples: Samples = reader.open_samples(keys)
    return samples


def dataset_digest(keys: DatasetKeys, cache: Cache) -> str:
    """Covers the settings and the contents of every file, but not where the files lie."""
    _require_files(keys)
    settings = msgspec.to_builtins(keys)
    for key, path in keys.files().items():
        # The suffix chooses between CSV and TSV, and between the two sorts of tokenizer.
        settings[key] = [cache.digest(Path(path)), Path(path).suffix]
    if library := _LIBRARIES.get(settings["format"]):
        settings["library"] = library_stamp(library)
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()


def _require_files(keys: DatasetKeys) -> None:
    for key, path in keys.files().items():
        if not os.path.exists(path):
            raise SetupError(f"{path}: no such file (the dataset's {key!r})")
