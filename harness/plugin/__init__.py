"""The pytest adapter.

This module loads in every pytest run of its user, so it imports the rest only once a matrix is met.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from harness.plugin import hookspecs
from harness.plugin.options import is_asked_for, is_matrix_file, pytest_addoption

if TYPE_CHECKING:
    from harness.matrix.kind import Kind
    from harness.plugin.fixture import ModelMatrix

__all__ = ["pytest_addoption"]


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_matrix_kinds() -> "list[Kind]":
    from harness.matrix.keys.builtin import BUILTIN_KINDS

    return BUILTIN_KINDS


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    is_needed = is_asked_for(config) or "matrix" in getattr(config, "workerinput", ())
    if config.pluginmanager.has_plugin("dsession"):
        from harness.plugin.discovery import matrix_files

        # xdist's controller collects nothing, yet must choose how to distribute before its workers do.
        is_needed = is_needed or any(matrix_files(config))
    if is_needed:
        from harness.plugin.state import activate

        activate(session)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    if is_matrix_file(file_path, parent.config):
        from harness.plugin.discovery import MatrixFile, id_of

        return MatrixFile.from_parent(parent, path=file_path, nodeid=id_of(file_path, parent.config))
    return None


@pytest.fixture
def model_matrix(request: pytest.FixtureRequest) -> "ModelMatrix":
    """The assets and models of the nearest matrix.yaml: `.asset(name)` and `.model(name)` give paths."""
    from harness.plugin.fixture import ModelMatrix

    return ModelMatrix(request)
