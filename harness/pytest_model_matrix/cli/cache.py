"""harness cache: list, verify or prune."""

import argparse
import math
import re
import time
from collections.abc import Mapping
from pathlib import Path

from pytest_model_matrix.cli.arguments import add_flags
from pytest_model_matrix.display import counted, some_of
from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.options import read_options
from pytest_model_matrix.store import upkeep
from pytest_model_matrix.store.cache import default_root
from pytest_model_matrix.store.files import describe_os_error, format_size
from pytest_model_matrix.store.locks import leased_entries

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_BYTES = {"b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_DEFAULT_AGE = 30 * _SECONDS["d"]
DAMAGE_FOUND = 1


def add_cache_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", default="list", choices=["list", "verify", "prune", "dir"])
    add_flags(parser, "cache")
    pruning = parser.add_argument_group("prune", "By default, what has not been used for 30 days goes.")
    pruning.add_argument("--older-than", type=_age, metavar="AGE", help="unused for this long: 12h, 7d, 2w")
    pruning.add_argument(
        "--max-size", type=_size, metavar="SIZE", help="the longest unused, down to 500MB, 20GB"
    )
    pruning.add_argument("--all", action="store_true", help="everything that no run is using")
    pruning.add_argument("--dry-run", action="store_true", help="only say what would go")


def cache_command(arguments: argparse.Namespace) -> int:
    root = (read_options(arguments, Path.cwd()).cache or default_root()).resolve()
    limits = arguments.older_than is not None or arguments.max_size is not None
    if arguments.action != "prune" and (limits or arguments.all or arguments.dry_run):
        raise HarnessError("--older-than, --max-size, --all and --dry-run go with `harness cache prune`")
    try:
        match arguments.action:
            case "dir":
                print(root)
            case "list":
                _list(root)
            case "verify":
                return _verify(root)
            case "prune":
                age = 0 if arguments.all else arguments.older_than if limits else _DEFAULT_AGE
                _prune(root, age, arguments.max_size, dry_run=arguments.dry_run)
    except OSError as error:
        raise HarnessError(
            f"cannot {arguments.action} the cache in {root}: {describe_os_error(error)}"
        ) from None
    return 0


def _list(root: Path) -> None:
    items = upkeep.inventory(root)
    in_use = leased_entries(root)
    for item in reversed(items):
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(item.last_used))
        state = "  (in use)" if item.entry.name in in_use else ""
        print(f"{format_size(item.size):>9}  {used}  {_title(item)}{state}")
    print(f"{_total(items)} in {root}")


def _verify(root: Path) -> int:
    items = [item for item in upkeep.inventory(root) if item.finished]
    damaged = 0
    for item in items:
        if problems := upkeep.verify(item.entry):
            damaged += 1
            print(f"damaged: {_title(item)}: {some_of(problems, 3)}")
    verdict = f"{damaged} damaged, which the next run repairs" if damaged else "all intact"
    print(f"read {_total(items)}: {verdict}")
    return DAMAGE_FOUND if damaged else 0


def _prune(root: Path, age: float | None, max_size: float | None, *, dry_run: bool) -> None:
    items = upkeep.inventory(root)
    in_use = leased_entries(root)
    cutoff = -math.inf if age is None else time.time() - age
    size = sum(item.size for item in items)
    verb = "would remove" if dry_run else "removed"
    removed = []
    for item in items:
        too_big = max_size is not None and size > max_size
        if item.finished and item.last_used > cutoff and not too_big:
            continue
        if upkeep.is_another_users(item.entry):
            print(f"kept {_title(item)}: it is another user's")
            continue
        goes = item.entry.name not in in_use if dry_run else upkeep.prune(item.entry)
        print(f"{verb} {_title(item)}" if goes else f"kept {_title(item)}: a run is using it")
        if goes:
            size -= item.size
            removed.append(item)
    if not dry_run:
        upkeep.forget_memos(root, before=cutoff)
    print(f"{verb} {_total(removed)}, leaving {format_size(size)} in {root}")


def _title(item: upkeep.Holding) -> str:
    label = item.label if item.finished else "(unfinished)"
    return f"{item.entry.section}/{item.entry.id[:8]} {label}".rstrip()


def _total(items: list[upkeep.Holding]) -> str:
    return f"{counted(len(items), 'entry', 'entries')} ({format_size(sum(item.size for item in items))})"


def _age(text: str) -> float:
    return _quantity(text, _SECONDS, "12h or 30d")


def _size(text: str) -> float:
    return _quantity(text, _BYTES, "500MB or 20GB")


def _quantity(text: str, units: Mapping[str, int], examples: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text.lower())
    if not found or found[2] not in units:
        raise argparse.ArgumentTypeError(f"expected a number with a unit, such as {examples}, not {text!r}")
    return float(found[1]) * units[found[2]]
