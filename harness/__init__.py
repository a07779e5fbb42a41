"""Model tests from one matrix file, as a pytest plugin.

The names here are for writing your own kind of test. They load on first use, because this package
is imported by every pytest run. PYTEST_DONT_REWRITE
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from harness.errors import Failure, SetupError, Skip
    from harness.kinds.context import Context
    from harness.matrix.fields import Duration, FilePath, KeyProblem, Keys, ModelPath, doc
    from harness.matrix.keys.datasets import Dataset
    from harness.matrix.kind import Kind

__all__ = [
    "Context", "Dataset", "Duration", "Failure", "FilePath", "KeyProblem", "Keys", "Kind", "ModelPath",
    "SetupError", "Skip", "doc",
]  # fmt: skip

_HOMES = ("errors", "matrix.fields", "matrix.kind", "matrix.keys.datasets", "kinds.context")


def __getattr__(name: str) -> object:
    for home in _HOMES if name in __all__ else ():
        module = importlib.import_module(f"harness.{home}")
        if hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'harness' has no attribute {name!r}")
