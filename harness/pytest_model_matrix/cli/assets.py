"""`harness fetch`, which fills the cache, and `harness pin`, which writes the missing checksums."""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import sys
import threading
from pathlib import Path

from pytest_model_matrix.cli.arguments import (
    add_flags,
    add_matrix_arguments,
    add_selection_arguments,
    matrix_file,
    pytest_arguments,
)
from pytest_model_matrix.errors import HarnessError, SetupError
from pytest_model_matrix.matrix import names
from pytest_model_matrix.matrix.definitions import Matrix
from pytest_model_matrix.matrix.loader import check_defines, load_matrix
from pytest_model_matrix.options import parse_defines, read_options
from pytest_model_matrix.run.runner import Runner
from pytest_model_matrix.store.addresses import scheme_of
from pytest_model_matrix.store.assets import naming_asset, remarks_on
from pytest_model_matrix.store.cache import Cache, default_root
from pytest_model_matrix.store.fetcher import Fetcher
from pytest_model_matrix.store.files import hex_of
from pytest_model_matrix.store.keys import Download
from pytest_model_matrix.store.pins import DownloadEntry
from pytest_model_matrix.store.progress import Progress
from pytest_model_matrix.store.sources import is_remote, source_of, without_credentials

SOME_FAILED = 1


def add_fetch_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection_arguments(parser)
    add_flags(parser, "cache", "fetching")
    parser.add_argument("--all", action="store_true", help="every asset, whether or not a test uses it")
    parser.add_argument(
        "--key", action="store_true", help="only print a hash of those assets, for a CI cache"
    )


def fetch_command(arguments: argparse.Namespace) -> int:
    from pytest_model_matrix.cli.collection import after_collection
    from pytest_model_matrix.plugin.options import run_settings

    config, state = after_collection(
        pytest_arguments(arguments), lambda session, state: (session.config, state)
    )
    [matrix] = state.matrices.items
    used = {
        name for step in state.selection.steps if step.skip is None for name in matrix.assets_of(step.test)
    }
    wanted = sorted(matrix.assets if arguments.all else used)
    if arguments.key:
        print(_key(matrix, wanted))
        return 0
    with (
        contextlib.closing(Progress(sys.stderr)) as progress,
        contextlib.closing(Runner([], run_settings(config, [matrix]), progress)) as runner,
    ):
        futures = runner.prepare((matrix, ("assets", name)) for name in wanted)
    errors = []
    for future in futures:
        try:
            future.result()
        except HarnessError as error:
            errors.append(str(error))
    for message in dict.fromkeys(errors):
        print(message, file=sys.stderr)
    print(f"{len(wanted) - len(errors)} of {len(wanted)} assets are ready in {runner.cache.root}")
    return SOME_FAILED if errors else 0


def _key(matrix: Matrix, wanted: list[str]) -> str:
    """The same in any checkout and with any token, but not for a new URL, whose check must be saved."""
    contents = []
    for name in wanted:
        asset = matrix.assets[name]
        command = [
            word.replace(str(matrix.path.parent), "").replace(sys.executable, "") for word in asset.command
        ]
        files = {file: _download_key(it) for file, it in asset.files.items()}
        contents.append([name, _download_key(asset), files, command])
    return hashlib.sha256(json.dumps(contents).encode()).hexdigest()[:16]


def _download_key(download: Download) -> object:
    urls = (url.strip() for url in names.bind(download.url, names.with_variables))
    return download.checksum, [without_credentials(url) for url in urls if is_remote(url)]


def add_pin_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)
    add_flags(parser, "cache")


def pin_command(arguments: argparse.Namespace) -> int:
    options = read_options(arguments, Path.cwd())
    matrix = _load(matrix_file(arguments.matrix), parse_defines(options.define))
    unpinned = [(name, file) for name, asset in matrix.assets.items() for file in asset.unpinned()]
    if not unpinned:
        print("every download already has a checksum")
    failed = False
    with (
        contextlib.closing(Cache(options.cache or default_root())) as cache,
        contextlib.closing(Progress(sys.stderr)) as progress,
    ):
        fetcher = Fetcher(cache, offline=False, progress=progress, cancel=threading.Event())
        for name, file in unpinned:
            place = matrix.asset_places[name]
            try:
                with naming_asset(name, cache):
                    print(_pin(matrix, name, file, fetcher), flush=True)
            except HarnessError as error:
                print(f"{place}: {error}", file=sys.stderr)
                failed = True
    return SOME_FAILED if failed else 0


def _load(path: Path, defines: dict[str, str]) -> Matrix:
    # The tests may be of kinds that only pytest can find.
    matrix = load_matrix(path, defines=defines, require_checksums=False, with_tests=False)
    check_defines(defines, matrix.options)
    return matrix


def _pin(matrix: Matrix, name: str, file: str | None, fetcher: Fetcher) -> str:
    from pytest_model_matrix.store.clouds import at_its_commit

    home = matrix.asset_places[name].file
    keys = ["assets", name] if file is None else ["assets", name, "files", file]
    asset = names.bind(matrix.assets[name], _environment_only)
    source = source_of(name, asset, names.bind(file, _environment_only), home.parent)
    algorithm = "sha256"
    with contextlib.suppress(SetupError):  # Reported below, with the checksum to copy.
        algorithm = DownloadEntry(home, keys).algorithm
    fixed = {url: at_its_commit(url) for url in source.mirrors if scheme_of(url) == "hf"}
    source = dataclasses.replace(source, mirrors=[fixed.get(url) or url for url in source.mirrors])
    checksum, path = fetcher.pin(source, algorithm)
    digits = hex_of(checksum)
    try:
        # Read again: the file may have been edited during a long download.
        DownloadEntry(home, keys).write(digits)
    except (SetupError, OSError) as error:
        raise SetupError(f"{error}; write it in yourself: {algorithm}: {digits}") from None
    remarks = remarks_on(name, asset, path) if file is None else []
    remarks += [_fix_commit(DownloadEntry(home, keys), old, new) for old, new in fixed.items() if old != new]
    return "\n  ".join([f"pinned {source.label}: {algorithm}: {digits}", *remarks])


def _fix_commit(entry: DownloadEntry, url: str, fixed: str | None) -> str:
    if fixed is None:
        return f"the hub did not tell the commit of {url}; write @COMMIT after the repository yourself"
    if entry.replace_url(url, fixed):
        return f"its url is now {fixed}"
    return f"its url is not written out there, so fix its commit yourself: {fixed}"


def _environment_only(name: str) -> str:
    space, reference = names.split(name)
    if space != "env":
        raise SetupError(f"it uses ${{{name}}}, which only a run can provide; write its checksum yourself")
    return names.environment_value(reference, _environment_only)
