"""The pytest adapter.

This module loads in every pytest run of its user, so it imports the rest only once a matrix is met.
"""

import argparse
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy
import pytest

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.internals import of_xdist
from pytest_model_matrix.options import FLAGS, flag_for_pytest, read_options
from pytest_model_matrix.plugin import discovery

if TYPE_CHECKING:
    from pytest_model_matrix.kinds import Kind
    from pytest_model_matrix.plugin.fixture import ModelMatrix
    from pytest_model_matrix.plugin.session import State

_LEFT_ALONE = pytest.StashKey[set[str]]()


class Hooks:
    """Those that conftest.py files and packages may implement."""

    @pytest.hookspec
    def pytest_matrix_kinds(self, config: pytest.Config) -> "Iterable[Kind] | None":
        """Return further kinds of test. A conftest.py's kinds serve the matrices in and under its folder."""


class MatrixFile(pytest.File):
    """pytest also makes one for a matrix that it will not collect, so all work waits for `collect`."""

    @cached_property
    def ihook(self) -> pluggy.HookRelay:
        """Shared by its tests. The conftest.py files above it are all loaded by the time it is collected."""
        return super().ihook

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        if not discovery.is_to_be_read(self.path, self.config):
            self.config.stash.setdefault(_LEFT_ALONE, set()).add(self.nodeid)
            return []
        return _activate(self.session).matrices.collect(self)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("matrix", "model matrix")
    for name, flag in FLAGS.items():
        hidden = {"help": argparse.SUPPRESS} if flag.hidden else {}
        group.addoption(flag_for_pytest(name), dest=f"matrix_{name}", **flag.for_argparse() | hidden)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(Hooks)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """The first moment at which the flags are known. A conftest.py may already end the run."""
    arguments = early_config.known_args_namespace
    options = read_options(arguments, early_config.invocation_params.dir)
    names_matrix = any(
        discovery.has_matrix_name(discovery.named_path(it, early_config)) for it in arguments.file_or_dir
    )
    if (options.json or options.html or names_matrix) and discovery.runs_tests(arguments):
        try:
            discovery.retire_reports(options, getattr(arguments, "xmlpath", None))
        except HarnessError as error:
            raise pytest.UsageError(str(error)) from None


def pytest_matrix_kinds() -> "list[Kind]":
    from pytest_model_matrix.kinds import BUILTIN_KINDS

    return BUILTIN_KINDS


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    options = discovery.options_of(config)
    is_asked_for = any(getattr(options, name) for name, flag in FLAGS.items() if flag.whole_run)
    # xdist's controller collects nothing, yet must choose how to distribute before its workers do.
    distributes = of_xdist.is_controller(config) and any(discovery.matrix_files(config))
    if is_asked_for or options.mistakes or distributes or "matrix" in getattr(config, "workerinput", ()):
        _activate(session)


def _activate(session: pytest.Session) -> "State":
    """pytest would rewrite the asserts of a plugin's every module: in each run, if it may write no .pyc."""
    rewriters = [it for it in sys.meta_path if type(it).__module__.startswith("_pytest.")]
    sys.meta_path[:] = [it for it in sys.meta_path if it not in rewriters]
    try:
        from pytest_model_matrix.plugin.session import activate
    finally:
        sys.meta_path[:0] = rewriters
    return activate(session)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    if not discovery.is_matrix_file(file_path, parent.config):
        return None
    return MatrixFile.from_parent(parent, path=file_path, nodeid=discovery.id_of(file_path, parent.config))


def pytest_report_collectionfinish(config: pytest.Config) -> list[str]:
    names = sorted(config.stash.get(_LEFT_ALONE, set()))
    return [f"matrix: left {name} alone, as it seems to be another tool's" for name in names]


@pytest.fixture
def model_matrix(request: pytest.FixtureRequest) -> "ModelMatrix":
    """The assets and models of the nearest matrix.yaml: `.asset(name)` and `.model(name)` give paths."""
    from pytest_model_matrix.plugin.fixture import ModelMatrix

    return ModelMatrix(request)
