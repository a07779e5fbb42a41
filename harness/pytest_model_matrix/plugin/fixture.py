"""The `model_matrix` fixture: a matrix's assets and models, for ordinary tests."""

from pathlib import Path

import pytest

from pytest_model_matrix.errors import HarnessError, suggest
from pytest_model_matrix.matrix.definitions import Matrix
from pytest_model_matrix.matrix.documents import is_foreign, matrix_in
from pytest_model_matrix.plugin.session import activate


class ModelMatrix:
    """Each path is verified, and fetched or built on first use. Files from the cache are read-only."""

    def __init__(self, request: pytest.FixtureRequest) -> None:
        self._test_file = request.path
        self._rootpath = request.config.rootpath
        self._state = activate(request.session)

    def asset(self, name: str, matrix: str | Path | None = None) -> Path:
        """The unpacked folder of an archive, else the file. `matrix` is relative to the test's file."""
        return self._get("assets", name, matrix)

    def model(self, name: str, matrix: str | Path | None = None) -> Path:
        """The model's file, quantized first if it is derived."""
        return self._get("models", name, matrix)

    def _get(self, section: str, name: str, file: str | Path | None) -> Path:
        try:
            matrix = self._load(file)
            known = matrix.assets if section == "assets" else matrix.models
            if name not in known:
                raise HarnessError(f"{matrix.path} has no {name!r} under {section!r}{suggest(name, known)}")
            [future] = self._state.execution.runner.prepare([(matrix, (section, name))])
            return Path(future.result().path)
        except HarnessError as error:
            message = str(error)
        pytest.fail(message, pytrace=False)

    def _load(self, file: str | Path | None) -> Matrix:
        if file is not None:
            return self._state.matrices.load((self._test_file.parent / file).resolve())
        for folder in self._test_file.parents:
            if (path := matrix_in(folder)) and not is_foreign(path):
                return self._state.matrices.load(path)
            if folder == self._rootpath:
                break
        raise HarnessError(f"there is no matrix.yaml between {self._test_file.parent} and {self._rootpath}")
