"""`harness fetch`: fill the cache with what the selected tests need."""

import argparse
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness import machine
from harness.cli.selection import add_cache_arguments, add_selection_arguments, pytest_arguments
from harness.errors import HarnessError
from harness.matrix.load import load_matrix
from harness.matrix.model import Matrix, Test
from harness.plan.tasks import with_prerequisites
from harness.run.folder import new_run_name
from harness.run.runner import Runner
from harness.run.settings import RunSettings
from harness.store.cache import default_root
from harness.store.progress import Progress

_PYTEST_SETTINGS = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)


@dataclass
class _Selection:
    matrix: Matrix
    tests: Iterable[Test]
    settings: RunSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    add_cache_arguments(parser)
    parser.add_argument("--all", action="store_true", help="every asset, whether or not a test uses it")
    parser.add_argument(
        "--key", action="store_true", help="only print a hash of those assets, for a CI cache"
    )


def run(arguments: argparse.Namespace) -> int:
    words = pytest_arguments(arguments)
    selection = _without_pytest(words) or _through_pytest(words)
    matrix = selection.matrix
    used = {name for test in selection.tests if test.skip is None for name in matrix.assets_of(test)}
    names = sorted(matrix.assets if arguments.all else used)
    if arguments.key:
        print(_key(matrix, names))
        return 0
    errors = _fetch(matrix, names, selection.settings)
    for error in dict.fromkeys(errors):
        print(error, file=sys.stderr)
    print(f"{len(names) - len(errors)} of {len(names)} assets are ready in {selection.settings.cache}")
    return 1 if errors else 0


def _through_pytest(words: list[str]) -> _Selection:
    from harness.cli.collecting import after_collection
    from harness.plugin.settings import run_settings

    config, state = after_collection(words, lambda session, state: (session.config, state))
    [matrix] = state.matrices.items
    return _Selection(matrix, [task.test for task in state.selecting.tasks], run_settings(config, [matrix]))


def _without_pytest(words: list[str]) -> _Selection | None:
    """Starting pytest takes as long as a large download. With no flags, it has nothing to add."""
    path, _, *flags = words
    folder = Path(path).parent
    if flags or _has_matrix_flags_in_addopts(folder):
        return None
    try:
        matrix = load_matrix(Path(path))
    except HarnessError:
        return None  # it may use a kind from a conftest.py
    usual = [name for name, test in matrix.tests.items() if matrix.opt_in.isdisjoint(test.labels)]
    tests = [matrix.tests[name] for name in with_prerequisites(usual, matrix.tests, despite_guards=False)]
    jobs = matrix.jobs or machine.usable_cores()
    return _Selection(
        matrix, tests, RunSettings(project=folder, run_name=new_run_name(), cache=default_root(), jobs=jobs)
    )


def _has_matrix_flags_in_addopts(folder: Path) -> bool:
    files = [outer / name for outer in (folder, *folder.parents) for name in _PYTEST_SETTINGS]
    texts = [
        os.fsencode(os.environ.get("PYTEST_ADDOPTS", "")),
        *(file.read_bytes() for file in files if file.is_file()),
    ]
    return any(b"--matrix-" in text for text in texts)


def _fetch(matrix: Matrix, names: list[str], settings: RunSettings) -> list[str]:
    progress = Progress(sys.stderr)
    runner = Runner([], settings, progress)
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
