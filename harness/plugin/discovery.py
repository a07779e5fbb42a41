"""Finding matrix files. pytest also meets those that it will not collect, so this stays light."""

import fnmatch
import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import pluggy
import pytest

from harness.plugin.options import is_matrix_name

SEEN_FILES = pytest.StashKey[list["MatrixFile"]]()


class MatrixFile(pytest.File):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.config.stash.setdefault(SEEN_FILES, []).append(self)

    @cached_property
    def ihook(self) -> pluggy.HookRelay:
        """Shared by its tests. The conftest.py files above it are all loaded by the time it is collected."""
        return super().ihook

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        from harness.plugin.state import activate

        return activate(self.session).matrices.collect(self)


def may_collect_a_matrix(config: pytest.Config) -> bool:
    """xdist's controller collects nothing, yet must choose how to distribute before its workers do."""
    ignored = config.getini("norecursedirs")
    for argument in config.args:
        path = config.invocation_params.dir / argument.partition("::")[0]
        if is_matrix_name(path.name):
            return True
        for _, folders, files in os.walk(path):
            if any(map(is_matrix_name, files)):
                return True
            folders[:] = [name for name in folders if not any(fnmatch.fnmatch(name, it) for it in ignored)]
    return False
