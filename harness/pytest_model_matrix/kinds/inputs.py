"""What a built-in kind measures, for the report to say why a number moved."""

from contextlib import suppress
from pathlib import Path

import onnxruntime

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import dataset_digest
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.models.onnx_files import model_digest

_MODEL_KEYS = ("model", "quant_model", "fp32_model", "reference")
_DATA_KEYS = ("inputs", "expect", "data")
_RUNTIME_KEYS = ("provider", "level", "batch_size", "batch_num")


def record_inputs(keys: Keys, context: Context) -> None:
    given = {key: getattr(keys, key) for key in keys.__struct_fields__}
    inputs, cache = context.inputs, context.cache
    inputs.runtime["onnxruntime"] = onnxruntime.__version__
    inputs.runtime |= {key: str(given[key]) for key in _RUNTIME_KEYS if given.get(key) is not None}
    for key, value in given.items():
        # The kind goes on to open each file, and says better what is wrong with it.
        with suppress(HarnessError, OSError):
            if key in _MODEL_KEYS and isinstance(value, str):
                inputs.models[key] = model_digest(value, cache)
            elif key in _DATA_KEYS and isinstance(value, str):
                inputs.data[key] = cache.digest(Path(value))
            elif key == "dataset" and value is not None:
                inputs.data[key] = dataset_digest(value, cache)
