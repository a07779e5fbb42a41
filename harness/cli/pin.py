"""harness pin: download what has no checksum, and write one into the matrix."""

import argparse
import contextlib
import sys
import threading
from pathlib import Path

from harness.cli.selection import add_matrix_arguments, matrix_file
from harness.errors import HarnessError, SetupError, suggest
from harness.matrix import names
from harness.matrix.load import load_matrix
from harness.matrix.model import Matrix
from harness.store.assets import naming_asset
from harness.store.cache import Cache, default_root
from harness.store.fetching import Fetcher
from harness.store.files import hex_of
from harness.store.pins import DownloadEntry
from harness.store.progress import Progress
from harness.store.sources import source_of

SOME_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)
    parser.add_argument("--cache", type=Path, metavar="DIR", help="where the downloads are kept")


def run(arguments: argparse.Namespace) -> int:
    matrix = _load(matrix_file(arguments.matrix), arguments.define or [])
    unpinned = [(name, file) for name, asset in matrix.assets.items() for file in asset.unpinned()]
    if not unpinned:
        print("every download already has a checksum")
    failed = False
    with (
        contextlib.closing(Cache(arguments.cache or default_root())) as cache,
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


def _load(path: Path, settings: list[str]) -> Matrix:
    defines = dict(setting.partition("=")[::2] for setting in settings)
    # The tests may be of kinds that only pytest can find.
    matrix = load_matrix(path, defines=defines, require_checksums=False, with_tests=False)
    for setting in settings:
        name, equals, _ = setting.partition("=")
        if not equals or name not in matrix.options:
            raise HarnessError(f"-D {name}: expected an option, as name=value{suggest(name, matrix.options)}")
    return matrix


def _pin(matrix: Matrix, name: str, file: str | None, fetcher: Fetcher) -> str:
    home = matrix.asset_places[name].file
    keys = ["assets", name] if file is None else ["assets", name, "files", file]
    asset = names.bind(matrix.assets[name], _environment_only)
    source = source_of(name, asset, names.bind(file, _environment_only), home.parent)
    algorithm = "sha256"
    with contextlib.suppress(SetupError):  # Reported below, with the checksum to copy.
        algorithm = DownloadEntry(home, keys).algorithm
    digits = hex_of(fetcher.pin(source, algorithm))
    try:
        # Read again: the file may have been edited during a long download.
        DownloadEntry(home, keys).write(digits)
    except (SetupError, OSError) as error:
        raise SetupError(f"{error}; write it in yourself: {algorithm}: {digits}") from None
    return f"pinned {source.label}: {algorithm}: {digits}"


def _environment_only(name: str) -> str:
    space, reference = names.split(name)
    if space != "env":
        raise SetupError(f"it uses ${{{name}}}, which only a run can provide; write its checksum yourself")
    return names.environment_value(reference, _environment_only)
