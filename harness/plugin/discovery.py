"""Finding matrix files. pytest also meets those that it will not collect, so this stays light."""

import fnmatch
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import pluggy
import pytest

from harness.plugin.options import is_matrix_file


class MatrixFile(pytest.File):
    @cached_property
    def ihook(self) -> pluggy.HookRelay:
        """Shared by its tests. The conftest.py files above it are all loaded by the time it is collected."""
        return super().ihook

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        from harness.plugin.state import activate

        return activate(self.session).matrices.collect(self)


def id_of(path: Path, config: pytest.Config) -> str:
    """Unlike pytest's own, it tells apart two files of one name outside the root folder."""
    root = config.rootpath
    return Path(os.path.relpath(path, root) if path.drive == root.drive else path).as_posix()


def named_path(argument: str, config: pytest.Config) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / argument.partition("::")[0]))


def matrix_files(config: pytest.Config) -> Iterator[Path]:
    """Those that the arguments reach, for what must be decided before pytest gets to them."""
    ignored = config.getini("norecursedirs")
    for argument in config.args:
        path = named_path(argument, config)
        if is_matrix_file(path, config):
            yield path
        for folder, inner, files in os.walk(path):
            candidates = (Path(folder, name) for name in files if name.endswith((".yaml", ".yml")))
            yield from (file for file in candidates if is_matrix_file(file, config))
            inner[:] = [name for name in inner if not any(fnmatch.fnmatch(name, it) for it in ignored)]
