"""pytest's command line."""

from argparse import SUPPRESS
from pathlib import Path

import pytest

_SUFFIXES = (".matrix.yaml", ".matrix.yml")
# These also act on ordinary tests, so they apply even to a run without a matrix.
_WHOLE_RUN_OPTIONS = ("label", "exclude_label", "with", "define", "shard", "json", "html", "file")


def has_matrix_name(path: Path) -> bool:
    return f".{path.name}".endswith(_SUFFIXES)


def is_matrix_file(path: Path, config: pytest.Config) -> bool:
    return has_matrix_name(path) or str(path) == config.option.matrix_file


def is_asked_for(config: pytest.Config) -> bool:
    return any(getattr(config.option, f"matrix_{name}") for name in _WHOLE_RUN_OPTIONS)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("matrix", "model matrix").addoption

    def repeatable(name: str, metavar: str, help: str) -> None:
        add(name, action="append", default=[], metavar=metavar, help=help)

    repeatable("--matrix-label", "LABEL", "Run only the tests with this label, or with any of several")
    repeatable("--matrix-exclude-label", "LABEL", "Leave out the tests with this label")
    repeatable("--matrix-with", "LABEL", "Run the opt-in tests with this label as well")
    repeatable("--matrix-define", "NAME=VALUE", "Set an option of the matrix, or override a fact")
    add("--matrix-jobs", type=int, metavar="N", help="Parallel slots. Default: 'jobs', else the usable cores")
    add("--matrix-shard", metavar="I/N", help="Run the I-th of N balanced parts of the selection")
    add("--matrix-durations", metavar="FILE", help="Balance shards by the times in this JSON report")
    add("--matrix-offline", action="store_true", help="Use only the cache and local files")
    add("--matrix-fresh", action="store_true", help="Build and predict again, reusing only downloads")
    add("--matrix-record", action="store_true", help="Write the files that golden tests expect")
    add("--matrix-cache", metavar="DIR", help="Default: $HARNESS_CACHE, else the user's cache folder")
    add("--matrix-json", metavar="FILE", help="Write a JSON report")
    add("--matrix-html", metavar="FILE", help="Write a self-contained HTML report")
    add("--matrix-baseline", metavar="FILE", help="An earlier JSON report for the HTML one to compare with")

    # How `harness run` passes on CTest's flags.
    for name in ("file", "name-regex", "exclude-name-regex", "positions", "repeat"):
        add(f"--matrix-{name}", help=SUPPRESS)
    repeatable("--matrix-label-regex", "REGEX", SUPPRESS)
    repeatable("--matrix-exclude-label-regex", "REGEX", SUPPRESS)
    add("--matrix-allow-none", action="store_true", help=SUPPRESS)
