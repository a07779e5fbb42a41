"""Model tests from one matrix file, as a pytest plugin.

The names here are for writing your own kind, task or dataset. They load on first use, because this
package is imported by every pytest run. PYTEST_DONT_REWRITE
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_model_matrix.child.context import Context
    from pytest_model_matrix.datasets import Dataset, open_dataset
    from pytest_model_matrix.datasets.samples import Batch, Samples
    from pytest_model_matrix.errors import Failure, SetupError, Skip
    from pytest_model_matrix.keys import Duration, FilePath, KeyProblem, Keys, ModelPath, doc
    from pytest_model_matrix.kinds import Kind
    from pytest_model_matrix.measures import Metric
    from pytest_model_matrix.models.keys import RuntimeKeys
    from pytest_model_matrix.models.sessions import Session, open_session
    from pytest_model_matrix.tasks.task import Task

__all__ = [
    "Batch", "Context", "Dataset", "Duration", "Failure", "FilePath", "KeyProblem", "Keys", "Kind",
    "Metric", "ModelPath", "RuntimeKeys", "Samples", "Session", "SetupError", "Skip", "Task", "doc",
    "open_dataset", "open_session",
]  # fmt: skip

# Searched in order, so the modules that import numpy and onnxruntime come last.
_HOMES = (
    "errors", "keys", "measures", "child.context", "datasets", "models.keys", "kinds",
    "datasets.samples", "tasks.task", "models.sessions",
)  # fmt: skip


def __getattr__(name: str) -> object:
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"{__name__}.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
