"""`harness fetch`: fill the cache with what the selected tests need."""

import argparse
import hashlib
import json
import sys

import pytest

from harness.cli.collecting import after_collection
from harness.cli.selection import add_cache_arguments, add_selection_arguments, pytest_arguments
from harness.errors import HarnessError
from harness.matrix.model import Matrix
from harness.plugin import settings
from harness.plugin.state import State
from harness.run.runner import Runner
from harness.run.settings import RunSettings
from harness.store.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    add_cache_arguments(parser)
    parser.add_argument("--all", action="store_true", help="every asset, whether or not a test uses it")
    parser.add_argument(
        "--key", action="store_true", help="only print a hash of those assets, for a CI cache"
    )


def run(arguments: argparse.Namespace) -> int:
    def needed(session: pytest.Session, state: State) -> tuple[Matrix, list[str], RunSettings]:
        [matrix] = state.matrices.items
        tasks = [task for task in state.selecting.tasks if task.skip is None]
        names = (
            matrix.assets
            if arguments.all
            else {name for task in tasks for name in matrix.assets_of(task.test)}
        )
        return matrix, sorted(names), settings.run_settings(session.config, [matrix])

    matrix, names, run_settings = after_collection(pytest_arguments(arguments), needed)
    if arguments.key:
        print(_key(matrix, names))
        return 0
    errors = _fetch(matrix, names, run_settings)
    for error in dict.fromkeys(errors):
        print(error, file=sys.stderr)
    print(f"{len(names) - len(errors)} of {len(names)} assets are ready in {run_settings.cache}")
    return 1 if errors else 0


def _fetch(matrix: Matrix, names: list[str], run_settings: RunSettings) -> list[str]:
    progress = Progress(sys.stderr)
    runner = Runner([], run_settings, progress)
    try:
        futures = runner.prepare((matrix, ("assets", name)) for name in names)
    finally:
        runner.close()
        progress.close()
    errors = []
    for future in futures:
        try:
            future.result()
        except HarnessError as error:
            errors.append(str(error))
    return errors


def _key(matrix: Matrix, names: list[str]) -> str:
    """By content, so that another mirror or another checkout gives the same key."""
    contents = []
    for name in names:
        asset = matrix.assets[name]
        command = [
            word.replace(str(matrix.path.parent), "").replace(sys.executable, "") for word in asset.command
        ]
        contents.append(
            [name, asset.checksum, {file: it.checksum for file, it in asset.files.items()}, command]
        )
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:16]
