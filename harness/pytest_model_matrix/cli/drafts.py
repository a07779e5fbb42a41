"""The commands that write a new matrix: `init`, from ONNX models, and `import`, from CMake builds."""

import argparse
import functools
import json
import os
import subprocess
from pathlib import Path
from typing import Any

from pytest_model_matrix.ctest.draft import draft, print_warning
from pytest_model_matrix.ctest.round_trip import differences
from pytest_model_matrix.ctest.variants import read_variants
from pytest_model_matrix.ctest.yaml_text import render
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.machine import child_environment
from pytest_model_matrix.run.supervisor.messages import python_command

_HEADER = "A starter from `harness init`. Tighten each threshold once you have seen a run."


def add_init_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix",
        nargs="?",
        type=Path,
        default=Path("matrix.yaml"),
        help="the file to write, or its folder; models and data are looked for under that folder",
    )


def init_command(arguments: argparse.Namespace) -> int:
    file: Path = arguments.matrix / "matrix.yaml" if arguments.matrix.is_dir() else arguments.matrix
    if os.path.lexists(file):
        raise HarnessError(f"{file} exists and is left as it is; name another file, such as new.matrix.yaml")
    root = file.parent.resolve()
    document, remarks = _draft(root)
    if not document["tests"]:
        raise HarnessError(
            "\n".join([f"found no usable .onnx file under {root}; nothing was written", *remarks])
        )
    comments = [" ".join(remark.split()) for remark in remarks]
    text = render(document, [_HEADER, *(line for line in comments if line.isprintable())])
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise HarnessError(f"cannot write {file}: {error.strerror}") from None
    print(f"wrote {file} with the tests {', '.join(document['tests'])}", *comments, sep="\n  ")
    print(f"run them with: harness run {file}")
    return 0


def _draft(root: Path) -> tuple[dict[str, Any], list[str]]:
    # It loads models, which belongs in a child.
    child = subprocess.run(
        [*python_command("pytest_model_matrix.starter"), str(root)],
        env=child_environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if child.returncode:
        raise HarnessError(f"reading the models under {root} failed with exit code {child.returncode}")
    draft = json.loads(child.stdout)
    return draft["document"], draft["remarks"]


def add_import_arguments(parser: argparse.ArgumentParser) -> None:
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
    parser.add_argument(
        "--resource-spec-file", type=Path, metavar="FILE", help="as for ctest: the devices, for `resources`"
    )
    parser.add_argument("--force", action="store_true", help="replace FILE if it exists")
    parser.add_argument(
        "--flat", action="store_true", help="one entry for each test, with no axes or `cases`"
    )
    parser.add_argument("--no-assets", action="store_true", help="leave downloads to the CMake build")


def import_command(arguments: argparse.Namespace) -> int:
    output: Path = arguments.output
    if output.is_dir():
        raise HarnessError(f"{output} is a folder; name a file, such as {output / 'matrix.yaml'}")
    if os.path.lexists(output) and not arguments.force:
        raise HarnessError(f"{output} exists; choose another file with -o, or replace it with --force")

    warn = functools.cache(print_warning)  # several builds repeat each other's warnings
    root = Path(os.path.abspath(output)).parent
    spec = arguments.resource_spec_file and arguments.resource_spec_file.absolute()
    variants = read_variants(
        arguments.builds, arguments.build_config, warn, spec=spec, live=not arguments.flat
    )
    matrix = draft(variants, root, warn, with_assets=not arguments.no_assets, folded=not arguments.flat)
    try:
        root.mkdir(parents=True, exist_ok=True)
        # Beside its final place, because paths are relative to the file.
        trial = root / f".import-{os.urandom(4).hex()}"
        try:
            trial.write_text(matrix.text, encoding="utf-8")  # and closed, or Windows could not read it
            problems = differences(trial, variants, matrix.defines)
        finally:
            trial.unlink(missing_ok=True)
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
