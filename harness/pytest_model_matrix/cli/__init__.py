"""The harness command. A subcommand's module is imported only when it is chosen."""

import argparse
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from pytest_model_matrix.errors import HarnessError

# name: (module, help). The module has add_NAME_arguments and NAME_command.
COMMANDS = {
    "run": ("run", "run the tests; takes CTest's flags"),
    "list": ("describe", "list the tests that would run"),
    "show": ("describe", "show one test, and where each value came from"),
    "check": ("describe", "report every mistake in the matrix"),
    "fetch": ("assets", "fill the cache for a later offline run"),
    "pin": ("assets", "write the missing checksums into the matrix"),
    "cache": ("cache", "list, verify or prune the cache"),
    "import": ("drafts", "write a matrix from CMake build folders"),
    "merge": ("merge", "join the reports of shards into one"),
    "history": ("history", "show what moved over the nights, from their JSON reports"),
    "init": ("drafts", "write a starter matrix for the models found here"),
    "schema": ("describe", "print the JSON Schema of a matrix, for editors"),
}
USAGE_ERROR = 2
INTERRUPTED = 130


def console() -> NoReturn:
    """Imports and tests make many objects and little garbage, so the collector is seldom worth running."""
    gc.set_threshold(1_000_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # on Windows a pipe's encoding lacks most characters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    status = main()
    gc.freeze()
    sys.exit(status)


def _parse(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    try:
        return parser.parse_args(words)
    except SystemExit as exit:
        if exit.code and words[:1] == ["run"]:
            from pytest_model_matrix.cli.run import retire_reports_named_in

            retire_reports_named_in(words[1:])
        raise


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="harness", description="Model tests from one matrix.yaml.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{module_name}")
            getattr(module, f"add_{name}_arguments")(subparser)
            subparser.set_defaults(handler=getattr(module, f"{name}_command"))
    try:
        arguments = _parse(parser, words)
        if getattr(arguments, "preset", None):  # its flags go first, so that the user's own win
            from pytest_model_matrix.cli.arguments import apply_preset

            arguments, _ = parser.parse_known_args([words[0], *apply_preset(arguments), *words[1:]])
        status = int(arguments.handler(arguments))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as in `harness list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except HarnessError as error:
        print(error, file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
