"""TODO."""

from pytest_model_matrix.cli import console

console()
