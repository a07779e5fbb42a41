"""Reading a matrix in this process, for tests of the reader itself."""

import textwrap

import pytest

from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.matrix.loader import load_matrix


def load(folder, text, **defines):
    path = folder / "matrix.yaml"
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return load_matrix(path, defines=defines)


def problems(folder, text, **defines):
    """Each mistake, with the folder left out of its place."""
    with pytest.raises(MatrixError) as raised:
        load(folder, text, **defines)
    return [problem.replace(f"{folder}/", "") for problem in raised.value.problems]
