"""What pytest's command line asks of the plugin, and which files are matrices. Every run imports this."""

import fnmatch
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from pytest_model_matrix.options import Options, read_options

_OPTIONS = pytest.StashKey[Options]()


def options_of(config: pytest.Config) -> Options:
    if _OPTIONS not in config.stash:
        config.stash[_OPTIONS] = read_options(config.option, config.invocation_params.dir)
    return config.stash[_OPTIONS]


def retire_reports(options: Options, junit: str | None) -> None:
    from pytest_model_matrix.report.storage import retire

    junit_file = Path(os.path.expanduser(os.path.expandvars(junit))) if junit else None  # as pytest reads it
    retire({"JSON": options.json, "HTML": options.html, "JUnit": junit_file})


def runs_tests(arguments: object) -> bool:
    """Whether pytest's arguments ask for a run, and so for its reports."""
    others = (
        "collectonly",
        "setuponly",
        "setupplan",
        "help",
        "version",
        "markers",
        "showfixtures",
        "cacheshow",
    )
    return not any(getattr(arguments, name, None) for name in (*others, "show_fixtures_per_test"))


def has_matrix_name(path: Path) -> bool:
    return f".{path.name}".endswith((".matrix.yaml", ".matrix.yml"))


def is_matrix_file(path: Path, config: pytest.Config) -> bool:
    return has_matrix_name(path) or path == options_of(config).file


def is_to_be_read(path: Path, config: pytest.Config) -> bool:
    """Other tools also have a matrix.yaml. One that the command line names is read whatever it holds."""
    from pytest_model_matrix.matrix.documents import is_foreign

    return any(named_path(argument, config) == path for argument in config.args) or not is_foreign(path)


def id_of(path: Path, config: pytest.Config) -> str:
    """Unlike pytest's own, it tells apart two files of one name outside the root folder."""
    root = config.rootpath
    return Path(os.path.relpath(path, root) if path.drive == root.drive else path).as_posix()


def named_path(argument: str, config: pytest.Config) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / argument.partition("::")[0]))


def matrix_files(config: pytest.Config) -> Iterator[Path]:
    """Those that the arguments reach, for what must be decided before pytest gets to them."""
    ignored = config.getini("norecursedirs")
    for argument in config.args:
        path = named_path(argument, config)
        if is_matrix_file(path, config):
            yield path
        for folder, inner, names in os.walk(path):
            files = (Path(folder, name) for name in names if name.endswith((".yaml", ".yml")))
            yield from (it for it in files if is_matrix_file(it, config) and is_to_be_read(it, config))
            inner[:] = [name for name in inner if not any(fnmatch.fnmatch(name, it) for it in ignored)]
