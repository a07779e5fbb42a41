"""The arguments that several subcommands take, and their spelling for pytest."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytest_model_matrix.ctest.regex import to_python
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.machine import usable_cores
from pytest_model_matrix.matrix.documents import matrix_in, named_entries, read_documents
from pytest_model_matrix.matrix.nodes import Problems
from pytest_model_matrix.options import FLAGS, flag_for_pytest


def add_flags(parser: argparse.ArgumentParser, *groups: str, title: str = "") -> Callable[..., object]:
    """Add the options of these groups, and return the way to add more under the same title."""
    add = parser.add_argument_group(title).add_argument if title else parser.add_argument
    for name, flag in FLAGS.items():
        if flag.harness and flag.group in groups:
            add(*flag.harness.split(), dest=f"matrix_{name}", **flag.for_argparse() | _as_in_ctest(name))
    return add


def add_matrix_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix", nargs="?", type=Path, help="the matrix file or its folder (default: ./matrix.yaml)"
    )
    add_flags(parser, "matrix")


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)
    add = add_flags(parser, "selection", title="selection")
    add("--rerun-failed", action="store_true", help="the tests that failed last time")
    add("--test-dir", type=Path, metavar="BUILD", help="a CMake build folder, in place of a matrix")
    add(
        "-C", "--build-config", metavar="CONFIG", help="the build's configuration; a matrix's `config` option"
    )


def pytest_arguments(arguments: argparse.Namespace) -> list[str]:
    words = _matrix_words(arguments)
    for name, flag in FLAGS.items():
        given = getattr(arguments, f"matrix_{name}", None)
        if given is True:
            words.append(flag_for_pytest(name))
        elif flag.metavar and given is not None:
            words += [f"{flag_for_pytest(name)}={value}" for value in (given if flag.repeats else [given])]
    if getattr(arguments, "rerun_failed", False):
        words.append("--last-failed")
    return words


def _as_in_ctest(name: str) -> dict[str, Any]:
    """Where CTest's flag takes its value in another form than pytest's does."""
    if name == "jobs":
        default = os.environ.get("CTEST_PARALLEL_LEVEL") or None
        return {"nargs": "?", "const": "0", "type": _jobs, "default": default}
    if name == "positions":
        return {"type": _positions}
    return {"type": _regex} if name.endswith("regex") else {}


def _matrix_words(arguments: argparse.Namespace) -> list[str]:
    build: Path | None = getattr(arguments, "test_dir", None)
    is_build_here = (
        arguments.matrix is None and not matrix_in(Path()) and Path("CTestTestfile.cmake").is_file()
    )
    if build is None and not (is_build_here and hasattr(arguments, "test_dir")):
        path = matrix_file(arguments.matrix)
        return [
            str(path),
            f"--matrix-file={path}",
            *_config_words(path, getattr(arguments, "build_config", None)),
        ]
    if arguments.matrix is not None:
        raise HarnessError("give a matrix or --test-dir, not both")
    from pytest_model_matrix.ctest.build_tree import BuildTree
    from pytest_model_matrix.ctest.draft import matrix_for_build

    build = Path(os.path.abspath(build or "."))
    path = matrix_for_build(build, arguments.build_config)
    # CTest would not read the pytest settings of the project around the build folder.
    words = [str(path), f"--matrix-file={path}", f"--rootdir={build}", "--noconftest", "-c", os.devnull]
    timeout = BuildTree.open(build).default_timeout
    return words if timeout is None else [*words, f"--override-ini=timeout={timeout}"]


def _config_words(matrix: Path, config: str | None) -> list[str]:
    """As for a build with one configuration, -C means nothing to a matrix without the option."""
    if not config:
        return []
    problems = Problems()  # the run reports them
    options = named_entries(read_documents(matrix, problems), "options", problems)
    return [f"--matrix-define=config={config}" for option in options if option.name == "config"]


def matrix_file(given: Path | None) -> Path:
    path = given or Path()
    found = matrix_in(path) if path.is_dir() else path
    if found is None:
        raise HarnessError(f"there is no matrix.yaml in {os.path.abspath(path)}; `harness init` writes one")
    if not found.is_file():
        raise HarnessError(f"{found}: no such file")
    return Path(os.path.abspath(found))


def _regex(text: str) -> str:
    """These flags are CTest's, and so is their dialect."""
    if shorthand := re.search(r"(?<!\\)\\([bdsw])", text, re.IGNORECASE):
        print(
            f"warning: as in CTest, {shorthand[0]} is the letter {shorthand[1]}; use a set such as [0-9]",
            file=sys.stderr,
        )
    try:
        return to_python(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a CTest regular expression: {error}") from None


def _positions(text: str) -> str:
    return Path(text).read_text(errors="replace").partition("\n")[0] if os.path.isfile(text) else text


def _jobs(text: str) -> str:
    try:
        return str(int(text) or usable_cores())
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of jobs") from None
