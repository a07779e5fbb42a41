"""The key under which a pass is kept: all that could change a built-in kind's verdict.

It is worked out in the test's own process, which alone may read models.
"""

import functools
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.child.passes import find_pass, withdraw_pass
from pytest_model_matrix.datasets import dataset_digest
from pytest_model_matrix.datasets.keys import DatasetKeys
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import Keys
from pytest_model_matrix.kinds.dot import DotKeys
from pytest_model_matrix.models.onnx_files import model_digest, runtime_fingerprint
from pytest_model_matrix.models.paddle import FAKE_QUANT, PLAIN_QDQ, other_form
from pytest_model_matrix.store.cache import Cache
from pytest_model_matrix.store.digests import key_digest
from pytest_model_matrix.tasks import task_digest
from pytest_model_matrix.tasks.keys import TaskKeys

# The variables that choose libraries or their kernels, beside onnxruntime's. Others differ in every CI run.
_TUNING = ("LD_", "DYLD_", "MKL_", "NPY_", "OMP_", "OPENBLAS_", "PROTOCOL_BUFFERS_", "PYTHON", "TOKENIZERS_")


def recall(keys: Keys, context: Context) -> None:
    """Run as a kind. It passes in any case, and says in `context.reused` whether the test had passed."""
    if (key := _key(keys, context)) and (earlier := find_pass(context.cache, key)):
        context.reuse(earlier)


@contextmanager
def vouching(keys: Keys, context: Context) -> Iterator[None]:
    """Around a kind that runs. Unless it passes again, its earlier pass is gone."""
    if key := _key(keys, context):
        withdraw_pass(context.cache, key)
    yield
    if key and _key(keys, context) == key:  # else something changed while it ran
        context.reuse_key = key


def _key(keys: Keys, context: Context) -> str | None:
    """None if an input cannot be read, which the kind will report in its own words."""
    context.stage("hashing the inputs")
    cache = context.cache
    with suppress(Exception):
        tuning = {name: os.environ[name] for name in os.environ if name.startswith(_TUNING)}
        graphviz = _described(shutil.which("dot"), cache) if isinstance(keys, DotKeys) else None
        machine = [runtime_fingerprint(cache), sys.version, _packages(), tuning, graphviz]
        return key_digest([context.conditions, _described(keys, cache), machine])
    return None


def _described(value: object, cache: Cache) -> object:
    """With contents in the place of paths."""
    match value:
        case DatasetKeys():
            return dataset_digest(value, cache)
        case TaskKeys():
            return task_digest(value, cache)
        case Keys():
            return {name: _described(getattr(value, name), cache) for name in value.__struct_fields__}
        case dict():
            return [(name, _described(item, cache)) for name, item in value.items()]
        case list() | tuple():
            return [_described(item, cache) for item in value]
        case str() if os.path.isabs(value) and os.path.exists(value):
            forms = (other_form(Path(value), form) for form in (FAKE_QUANT, PLAIN_QDQ))
            return [Path(value).name, *(it and _contents(it, cache) for it in (Path(value), *forms))]
    return repr(value)  # JSON would make one value of NaN and the infinities


def _contents(path: Path, cache: Cache) -> str:
    try:
        return model_digest(path, cache)
    except SetupError:
        return cache.digest(path)


@functools.cache
def _packages() -> list[str]:
    """An installer names these folders after each package and its version."""
    folders = filter(os.path.isdir, sys.path)
    return [name for folder in folders for name in sorted(os.listdir(folder)) if name.endswith(".dist-info")]
