"""harness pin: download what has no checksum, and write one into the matrix."""

import argparse
import contextlib
import sys
import threading
from pathlib import Path

from harness.errors import HarnessError, SetupError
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
    parser.add_argument("matrix", nargs="?", type=Path, default=Path("matrix.yaml"))
    parser.add_argument(
        "-D", dest="defines", action="append", default=[], metavar="NAME=VALUE", help="set an option"
    )
    parser.add_argument("--cache", type=Path, metavar="DIR", help="where the downloads are kept")


def run(arguments: argparse.Namespace) -> int:
    defines = dict(define.partition("=")[::2] for define in arguments.defines)
    matrix = load_matrix(arguments.matrix, defines=defines, require_checksums=False)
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


def _pin(matrix: Matrix, name: str, file: str | None, fetcher: Fetcher) -> str:
    matrix_file = matrix.asset_places[name].file
    keys = ["assets", name] if file is None else ["assets", name, "files", file]
    asset = names.bind(matrix.assets[name], _environment_only)
    source = source_of(name, asset, names.bind(file, _environment_only), matrix_file.parent)
    algorithm = "sha256"
    with contextlib.suppress(SetupError):  # Reported below, with the checksum to copy.
        algorithm = DownloadEntry(matrix_file, keys).algorithm
    digits = hex_of(fetcher.pin(source, algorithm))
    try:
        # Read again: the file may have been edited during a long download.
        DownloadEntry(matrix_file, keys).write(digits)
    except (SetupError, OSError) as error:
        raise SetupError(f"{error}; write it in yourself: {algorithm}: {digits}") from None
    return f"pinned {source.label}: {algorithm}: {digits}"


def _environment_only(name: str) -> str:
    space, reference = names.split(name)
    if space != "env":
        raise SetupError(f"it uses ${{{name}}}, which only a run can provide; write its checksum yourself")
    return names.environment_value(reference, _environment_only)
