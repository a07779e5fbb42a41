"""`harness check`: read the matrix, fetch and run nothing, and report every mistake."""

import argparse
import os

from harness.cli.collecting import after_collection
from harness.cli.selection import add_matrix_arguments, pytest_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    [matrix] = after_collection(pytest_arguments(arguments), lambda _, state: list(state.matrices.items))
    counts = {"test": len(matrix.tests), "asset": len(matrix.assets), "model": len(matrix.models)}
    contents = ", ".join(f"{count} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items())
    print(f"{os.path.relpath(matrix.path)} is valid: {contents}")
    return 0
