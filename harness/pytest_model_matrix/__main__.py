"""`python -m pytest_model_matrix` is the harness command."""

from pytest_model_matrix.cli import console

console()
