"""The formats of datasets. Each has a folder: its keys in `__init__.py`, `open_samples` in `reader.py`.

pytest's process imports the keys, so they do without numpy.
"""

import hashlib
import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec

from pytest_model_matrix.datasets.coco import Coco
from pytest_model_matrix.datasets.conll import Conll
from pytest_model_matrix.datasets.corpus import Corpus
from pytest_model_matrix.datasets.idx import Idx
from pytest_model_matrix.datasets.image_bin import ImageBin
from pytest_model_matrix.datasets.images import Images
from pytest_model_matrix.datasets.keys import DatasetKeys
from pytest_model_matrix.datasets.npy import Npy
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.datasets.table import Table
from pytest_model_matrix.datasets.tensor_lines import TensorLines
from pytest_model_matrix.datasets.text import Text
from pytest_model_matrix.datasets.users import UserFormat, make_instance, user_code_digests
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import role
from pytest_model_matrix.machine import library_stamp
from pytest_model_matrix.store.files import LFS_POINTER, is_lfs_pointer

if TYPE_CHECKING:
    from pytest_model_matrix.datasets.samples import Samples
    from pytest_model_matrix.store.cache import Cache

Dataset = Annotated[
    Npz | Npy | ImageBin | Idx | Images | TensorLines | Table | Text | Corpus | Conll | Coco | UserFormat,
    role("dataset"),
]

# Cheap enough to import before forking. The codec is for the names in an npz.
QUICK_READERS = (*(f"{it.__module__}.reader" for it in (Npz, ImageBin, TensorLines)), "encodings.cp437")


def open_dataset(keys: DatasetKeys) -> "Samples":
    """Check a dataset's structure. Samples and labels are read when they are asked for.

    Raises `SetupError` for a missing file or extra, and for faulty or empty data.
    """
    _require_files(keys)
    if isinstance(keys, UserFormat):
        base = importlib.import_module(f"{__name__}.samples").Samples
        samples: Samples = make_instance(keys.source, base, keys.path, **keys.settings)
    else:
        samples = importlib.import_module(f"{keys.__module__}.reader").open_samples(keys)
    if keys.label_offset and not (samples.has_labels or samples.likely_labels):
        raise SetupError(f"{keys.path} has no labels for 'label_offset' to shift")
    samples.input_sources, samples.label_offset = keys.inputs, keys.label_offset
    return samples


def dataset_digest(keys: DatasetKeys, cache: "Cache") -> str:
    """Covers the settings and the contents of every file, but not where the files lie."""
    _require_files(keys)
    settings = msgspec.to_builtins(keys)
    for key, path in keys.files().items():
        # The suffix chooses between CSV and TSV, and between the two sorts of tokenizer.
        settings[key] = [cache.digest(path), Path(path).suffix]
    if isinstance(keys, UserFormat):
        settings["source"] = user_code_digests(keys.source, keys.settings, cache)
    if keys.library:
        settings["library"] = library_stamp(keys.library)
    return hashlib.sha256(msgspec.json.encode(settings)).hexdigest()


def _require_files(keys: DatasetKeys) -> None:
    for key, path in keys.files().items():
        if not os.path.exists(path):
            raise SetupError(f"{path}: no such file (the dataset's {key!r})")
        # A pointer is text, which a reader of text would take for samples.
        if is_lfs_pointer(path):
            raise SetupError(f"{path}: cannot be read as the dataset's {key!r}: {LFS_POINTER}")
