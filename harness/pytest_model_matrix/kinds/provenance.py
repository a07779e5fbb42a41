"""What a built-in kind measures, for the report to say why a number moved."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import onnxruntime

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets import dataset_digest
from pytest_model_matrix.display import redact_option
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.graphs import Values
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.models.keys import ProviderKeys
from pytest_model_matrix.models.onnx_files import model_digest
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.digests import key_digest

_MODEL_KEYS = ("model", "quant_model", "fp32_model", "reference")
_DATA_KEYS = ("inputs", "expect", "data")
_RUNTIME_KEYS = ("provider", "level", "batch_size", "batch_num", "backend")
_OPTION_KEYS = ("provider_options", "session_options")


def record_inputs(keys: Keys, context: Context) -> None:
    inputs, cache = context.inputs, context.cache
    inputs.runtime["onnxruntime"] = onnxruntime.__version__
    inputs.runtime.update(_settings(keys))
    for key, value in msgspec.structs.asdict(keys).items():
        # The kind goes on to open each file, and says better what is wrong with it.
        with suppress(HarnessError, OSError):
            if key in _MODEL_KEYS and isinstance(value, str):
                inputs.models[key] = model_digest(value, cache)
            elif key == "graph" and value is not None:
                inputs.models[key] = key_digest(ascii(value))
            elif key in _DATA_KEYS and isinstance(value, str):
                inputs.data[key] = cache.digest(Path(value))
            elif key in _DATA_KEYS and isinstance(value, dict):
                inputs.data[key] = key_digest({name: _tensor(it, cache) for name, it in value.items()})
            elif key == "dataset" and value is not None:
                inputs.data[key] = dataset_digest(value, cache)


def _settings(keys: Keys, prefix: str = "") -> Iterator[tuple[str, str]]:
    """Options are listed even where there are none, or a report could not tell that one was added."""
    for key, value in msgspec.structs.asdict(keys).items():
        if isinstance(value, ProviderKeys):
            yield from _settings(value, f"{key}.")
        elif key in _OPTION_KEYS:
            options = [f"{name}={redact_option(name, it)}" for name, it in sorted(value.items())]
            yield prefix + key, ", ".join(options) or "none"
        elif key in _RUNTIME_KEYS and value is not None:
            yield prefix + key, str(value)


def _tensor(values: Values, cache: Cache) -> str:
    """With its file's contents in the place of the path."""
    return ascii(msgspec.structs.asdict(values) | {"file": values.file and cache.digest(values.file)})
