"""The flags that say which matrix and which of its tests, and their spelling for pytest."""

import argparse
import os
import re
import sys
from pathlib import Path

from harness.ctest.regex import to_python
from harness.errors import HarnessError
from harness.matrix.documents import matrix_in, named_entries, read_documents
from harness.matrix.nodes import Problems

_SINGLE = {
    "tests_regex": "name-regex",
    "exclude_regex": "exclude-name-regex",
    "tests_information": "positions",
    "shard": "shard",
    "durations": "durations",
}
_REPEATED = {
    "label_regex": "label-regex",
    "label_exclude": "exclude-label-regex",
    "with_labels": "with",
    "define": "define",
}


def add_matrix_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "matrix", nargs="?", type=Path, help="the matrix file or its folder (default: ./matrix.yaml)"
    )
    parser.add_argument(
        "-D", "--define", action="append", metavar="NAME=VALUE", help="set an option or a fact"
    )


def add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    add_matrix_arguments(parser)
    add = parser.add_argument_group("selection").add_argument
    add("-R", "--tests-regex", type=_regex, metavar="REGEX", help="tests whose names match")
    add("-E", "--exclude-regex", type=_regex, metavar="REGEX", help="but not those whose names match")
    add(
        "-L",
        "--label-regex",
        type=_regex,
        action="append",
        metavar="REGEX",
        help="tests with a matching label",
    )
    add(
        "-LE", "--label-exclude", type=_regex, action="append", metavar="REGEX", help="but not those with one"
    )
    add(
        "-I",
        "--tests-information",
        type=_positions,
        metavar="START,END,STRIDE,N...",
        help="tests by position, from 1; or a file that holds those numbers",
    )
    add("--with", dest="with_labels", action="append", metavar="LABEL", help="these opt-in tests as well")
    add("--rerun-failed", action="store_true", help="the tests that failed last time")
    add("--shard", metavar="I/N", help="the I-th of N balanced parts")
    add("--durations", metavar="FILE", help="balance shards by the times in this JSON report")
    add("--test-dir", type=Path, metavar="BUILD", help="a CMake build folder, in place of a matrix")
    add(
        "-C", "--build-config", metavar="CONFIG", help="the build's configuration; a matrix's `config` option"
    )


def add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cache", metavar="DIR", help="default: $HARNESS_CACHE, else the user's cache folder"
    )
    parser.add_argument("--offline", action="store_true", help="use only the cache and local files")
    parser.add_argument(
        "--fresh", action="store_true", help="build and predict again, reusing only downloads"
    )


def pytest_arguments(arguments: argparse.Namespace) -> list[str]:
    given = vars(arguments)
    words = _matrix_words(arguments)
    words += [f"--matrix-{flag}={given[key]}" for key, flag in _SINGLE.items() if given.get(key) is not None]
    words += [f"--matrix-{flag}={value}" for key, flag in _REPEATED.items() for value in given.get(key) or ()]
    words += [f"--matrix-{flag}" for flag in ("offline", "fresh") if given.get(flag)]
    if given.get("cache"):
        words.append(f"--matrix-cache={arguments.cache}")
    if given.get("rerun_failed"):
        words.append("--last-failed")
    return words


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
    from harness.ctest.build_tree import BuildTree
    from harness.ctest.importer import matrix_for_build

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
