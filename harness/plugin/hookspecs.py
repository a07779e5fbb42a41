"""The hooks that conftest.py files and packages may implement."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.matrix.kind import Kind


@pytest.hookspec
def pytest_matrix_kinds(config: pytest.Config) -> "Iterable[Kind] | None":
    """Return further kinds of test. A conftest.py's kinds serve the matrices in and under its folder."""
