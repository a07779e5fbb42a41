"""harness import: write a matrix from CMake build folders."""

import argparse
import functools
import os
import tempfile
from pathlib import Path

from harness.ctest.checking import differences
from harness.ctest.drafting import draft
from harness.ctest.importer import print_warning
from harness.ctest.variants import read_variants
from harness.errors import HarnessError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "builds",
        nargs="+",
        type=Path,
        metavar="BUILD_DIR",
        help="configured builds of one project; the first gives the options' defaults",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("matrix.yaml"), metavar="FILE")
    parser.add_argument(
        "-C",
        "--build-config",
        action="append",
        default=[],
        metavar="CONFIG",
        help="as for ctest; may be repeated. A multi-config build gives all of them by default",
    )
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument("--flat", action="store_true", help="one entry for each test, with no axes")
    parser.add_argument("--no-assets", action="store_true", help="leave downloads to the CMake build")


def run(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    if output.is_dir():
        raise HarnessError(f"{output} is a folder; name a file, such as {output / 'matrix.yaml'}")
    if os.path.lexists(output) and not arguments.force:
        raise HarnessError(f"{output} exists; choose another file with -o, or replace it with --force")

    warn = functools.cache(print_warning)  # several builds repeat each other's warnings
    root = Path(os.path.abspath(output)).parent
    variants = read_variants(arguments.builds, arguments.build_config, warn)
    matrix = draft(variants, root, warn, with_assets=not arguments.no_assets, folded=not arguments.flat)
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Beside its final place, because paths are relative to the file.
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=root, prefix=".import-") as trial:
            trial.write(matrix.text)
            trial.flush()
            problems = differences(Path(trial.name), variants, matrix.defines)
        if problems:
            headline = f"{output} was not written, because it would differ from CTest's list:"
            raise HarnessError("\n  ".join([headline, *problems[:20]]))
        with output.open("w" if arguments.force else "x", encoding="utf-8") as file:
            file.write(matrix.text)
    except OSError as error:
        raise HarnessError(f"{output}: cannot be written: {error.strerror}") from None

    print(f"wrote {output}: {matrix.tests} tests in {matrix.entries} entries, {matrix.assets} assets")
    print("checked: expanded again, it has the same tests as CTest's list")
    if not (output.stem == "matrix" or output.stem.endswith(".matrix")):
        warn("pytest collects a matrix only if it is named matrix.yaml or *.matrix.yaml")
    return 0
