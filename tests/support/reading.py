"""Reading a matrix in this process, for tests of the reader itself."""

import textwrap

import pytest

from harness.errors import MatrixError
from harness.matrix.load import load_matrix


def load(folder, text, **defines):
    path = folder / "matrix.yaml"
    path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
    return load_matrix(path, defines=defines)


def problems(folder, text, **defines):
    """Each mistake, with the folder left out of its place."""
    with pytest.raises(MatrixError) as raised:
        load(folder, text, **defines)
    return [problem.replace(f"{folder}/", "") for problem in raised.value.problems]
