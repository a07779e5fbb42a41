"""The matrices of one pytest session, each read once."""

import contextlib
import gc
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import pytest

from harness.errors import HarnessError, MatrixError, suggest
from harness.matrix import facts
from harness.matrix.documents import included_files
from harness.matrix.kind import Kind, check_kinds
from harness.matrix.load import load_matrix
from harness.matrix.model import Matrix
from harness.plugin.discovery import MatrixFile, matrix_files
from harness.plugin.items import MatrixItem, make_item

# pytest or a plugin would act on these, as on any marker that is registered with arguments.
_MEANINGFUL_MARKERS = ("tryfirst", "trylast", "xdist_group", "forked", "asyncio", "anyio", "no_cover")
# Set by the commands that only describe tests, for which a download needs no checksum yet.
ALLOW_UNPINNED = pytest.StashKey[bool]()
_MANY_OBJECTS = 20_000


class Matrices:
    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._config = session.config
        self._loaded: dict[Path, Matrix | HarnessError] = {}
        self._markers: dict[str, pytest.MarkDecorator | None] = {}
        self._nodes: dict[Matrix, list[pytest.Item | pytest.Collector]] = {}
        # Every test, for those that are pulled in although pytest left them out.
        self.items: dict[Matrix, dict[str, MatrixItem]] = {}

    @cached_property
    def defines(self) -> dict[str, str]:
        defines = {}
        for text in self._config.option.matrix_define:
            name, equals, value = text.partition("=")
            if not equals:
                raise HarnessError(f"-D {text}: expected name=value")
            defines[name] = value
        return defines

    def kinds(self, path: Path) -> list[Kind]:
        answers = self._session.gethookproxy(path).pytest_matrix_kinds(config=self._config)
        return check_kinds(kind for answer in reversed(answers) for kind in answer)

    def load(self, path: Path) -> Matrix:
        if path not in self._loaded:
            try:
                with _without_garbage_collection():
                    self._loaded[path] = load_matrix(
                        path,
                        defines=self.defines,
                        kinds=self.kinds(path),
                        require_checksums=not self._config.stash.get(ALLOW_UNPINNED, False),
                    )
            except HarnessError as error:
                self._loaded[path] = error
        loaded = self._loaded[path]
        if isinstance(loaded, HarnessError):
            raise loaded
        return loaded

    def collect(self, file: MatrixFile) -> list[pytest.Item | pytest.Collector]:
        if file.path in self._included:
            return []
        try:
            matrix = self.load(file.path)
        except HarnessError as error:
            raise file.CollectError(str(error)) from None
        if matrix not in self._nodes:
            self._nodes[matrix], self.items[matrix] = [], {}
            with _without_garbage_collection():
                for name, test in matrix.tests.items():
                    node, item = make_item(file, test, matrix)
                    self._nodes[matrix].append(node)
                    self.items[matrix][name] = item
                    for label in test.labels:
                        if marker := self._marker(label):
                            item.add_marker(marker)
        return list(self._nodes[matrix])

    def check_defines(self) -> None:
        loaded = [matrix for matrix in self._loaded.values() if isinstance(matrix, Matrix)]
        known = {*facts.NAMES, *(option for matrix in loaded for option in matrix.options)}
        for name in self.defines.keys() - known if loaded else ():
            raise MatrixError(f"-D {name}: the matrix has no such option{suggest(name, known)}")

    @cached_property
    def _included(self) -> set[Path]:
        """The files that are collected as part of another matrix, and so not alone."""
        files = set(matrix_files(self._config))
        return {inner for file in files for inner in included_files(file)} if len(files) > 1 else set()

    def _marker(self, label: str) -> pytest.MarkDecorator | None:
        if label not in self._markers:
            registered = self._config.getini("markers")
            has_meaning = label in _MEANINGFUL_MARKERS or any(
                line.startswith(f"{label}(") for line in registered
            )
            self._markers[label] = None
            if label.isidentifier() and not label.startswith("_") and not has_meaning:
                self._config.addinivalue_line("markers", f"{label}: a label in the matrix")
                self._markers[label] = getattr(pytest.mark, label)
        return self._markers[label]


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A large matrix makes many objects and no garbage; looking for some would double the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            gc.freeze()  # or the next search would do all that work after all
        if was_enabled:
            gc.enable()
