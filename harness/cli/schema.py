"""`harness schema`: the JSON Schema of a matrix, with the kinds that this project adds."""

import argparse
import json
import os
from pathlib import Path

from harness.cli.collecting import after_collection
from harness.matrix.schema import json_schema


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix", nargs="?", type=Path, default=Path(), help="whose folder has the conftest.py"
    )


def run(arguments: argparse.Namespace) -> int:
    path = Path(os.path.abspath(arguments.matrix))
    folder = path if path.is_dir() else path.parent
    # Nothing is collected, so that a matrix that is half written can still get its completions.
    words = [str(folder), "--ignore-glob=*"]
    kinds = after_collection(words, lambda _, state: state.matrices.kinds(folder))
    print(json.dumps(json_schema(kinds), indent=1))
    return 0
