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

# What the option is given or compared with: as its default, in a guard, or in the header of an import.
_CONFIG_VALUE = re.compile(r"""(?<![\w${])config *(?:[=!]?=|:|(?:not )?in\b) *(\[.*?\]|\{.*?\}|\S+)""")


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
    add("--preset", metavar="NAME", help="take the build folder and flags from a CMake test preset")
    add_build_arguments(parser)


def add_build_arguments(parser: argparse.ArgumentParser, purpose: str = "in place of a matrix") -> None:
    add = parser.add_argument_group("CMake").add_argument
    add("--test-dir", "--build-dir", type=Path, metavar="BUILD", help=f"a CMake build folder, {purpose}")
    add(
        "-C", "--build-config", metavar="CONFIG", help="the build's configuration; a matrix's `config` option"
    )


def apply_preset(arguments: argparse.Namespace) -> list[str]:
    """Set its variables, and give its flags. With a matrix, the matrix runs and not the build's own tests."""
    from pytest_model_matrix.ctest.presets import Presets

    preset = Presets(Path.cwd()).test_preset(arguments.preset)
    os.environ.update(preset.env)
    if arguments.matrix:
        return [
            *preset.flags,
            *_define_words(matrix_file(arguments.matrix), "build", str(preset.build), "--define"),
        ]
    return [f"--test-dir={preset.build}", *preset.flags]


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
    if name == "whole_output":
        return {"default": os.environ.get("CTEST_OUTPUT_ON_FAILURE", "0") not in ("", "0")}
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
        config = getattr(arguments, "build_config", None)
        defines = _define_words(path, "config", _as_spelled(config, path)) if config else []
        return [str(path), f"--matrix-file={path}", *defines]
    if arguments.matrix is not None:
        raise HarnessError("give a matrix or --test-dir, not both")
    from pytest_model_matrix.ctest.draft import matrix_for_build

    build = Path(os.path.abspath(build or "."))
    if spec := arguments.matrix_resource_spec:  # ctest changes into the build folder first
        arguments.matrix_resource_spec = spec = (
            build / spec if (build / spec).exists() else Path(spec).absolute()
        )
    path = matrix_for_build(build, arguments.build_config, spec)
    if any(getattr(arguments, f"matrix_{it}_regex", None) for it in ("any_fixture", "setup", "clean_up")):
        _name_tests_for_fixtures(arguments, build)
    origin = {
        "--test-dir": build,
        "--build-config": arguments.build_config,
        "--resource-spec-file": spec,
        "--preset": getattr(arguments, "preset", None),
    }
    words = [f"{flag_for_pytest('origin')}={flag}={value}" for flag, value in origin.items() if value]
    # CTest would not read the pytest settings of the project around the build folder.
    return [
        str(path),
        f"--matrix-file={path}",
        f"--rootdir={build}",
        "--noconftest",
        "-c",
        os.devnull,
        *words,
    ]


def _name_tests_for_fixtures(arguments: argparse.Namespace, build: Path) -> None:
    """-FA, -FS and -FC name a build's fixtures, but a matrix has only the tests that serve them."""
    from pytest_model_matrix.ctest.build_tree import BuildTree
    from pytest_model_matrix.ctest.listing import list_tests

    tree, config = BuildTree.open(build), arguments.build_config
    tests = list_tests(tree, config, lambda warning: None, thorough=False, has_hooks=True)

    def serving_only(role: str, own: str | None) -> str | None:
        pattern = "|".join(filter(None, [arguments.matrix_any_fixture_regex, own]))
        served = {test.name: test.properties[role] for test in tests if pattern and role in test.properties}
        names = (name for name, fixtures in served.items() if all(re.search(pattern, it) for it in fixtures))
        return "|".join(f"^{re.escape(name)}$" for name in names) or None

    arguments.matrix_setup_regex = serving_only("FIXTURES_SETUP", arguments.matrix_setup_regex)
    arguments.matrix_clean_up_regex = serving_only("FIXTURES_CLEANUP", arguments.matrix_clean_up_regex)
    arguments.matrix_any_fixture_regex = None


def _define_words(matrix: Path, name: str, value: str, flag: str = "--matrix-define") -> list[str]:
    """As for a build with one configuration, -C means nothing to a matrix without the option."""
    return [f"{flag}={name}={value}"] if has_option(matrix, name) else []


def has_option(matrix: Path, name: str) -> bool:
    problems = Problems()  # the run reports them
    return any(it.name == name for it in named_entries(read_documents(matrix, problems), "options", problems))


def _as_spelled(config: str, matrix: Path) -> str:
    """CTest takes it in any letter case, but a guard or a path does not."""
    files = (document.path for document in read_documents(matrix, Problems()).flattened())
    text = "\n".join(file.read_text("utf-8", "replace") for file in files)
    words = re.findall(r"[\w-]+", " ".join(_CONFIG_VALUE.findall(text)))
    return config if config in words else next((it for it in words if it.lower() == config.lower()), config)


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
