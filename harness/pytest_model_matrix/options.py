"""The options of a run. One table gives pytest's flags, the harness command's flags and the settings.

A field `exclude_label` is `--matrix-exclude-label` to pytest. Every pytest run imports this module.
"""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_model_matrix.errors import HarnessError

if TYPE_CHECKING:
    from pytest_model_matrix.results import Result

DEFAULT_TIMEOUT = 1500.0


class Flag(NamedTuple):
    group: str  # a subcommand takes the groups that concern it
    help: str
    metavar: str | None = None  # None for a switch
    harness: str = ""  # its spellings for the harness command, if that takes it
    parse: Callable[[Any], Any] | None = None
    repeats: bool = False
    whole_run: bool = False  # it acts on ordinary tests too, and so even in a run without a matrix
    hidden: bool = False  # from pytest's help: it only carries what the harness command was told

    def for_argparse(self) -> dict[str, Any]:
        if self.metavar is None:
            return {"action": "store_true", "help": self.help}
        return {"action": "append" if self.repeats else "store", "metavar": self.metavar, "help": self.help}


def _flag(*arguments: Any, **keywords: Any) -> Any:
    flag = Flag(*arguments, **keywords)
    default = () if flag.repeats else None if flag.metavar else False
    return field(default=default, metadata={"flag": flag})


def _jobs(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise HarnessError(f"the number of jobs must be at least 1, not {text}")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise HarnessError(f"shard {text!r}: expected I/N with I from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


def _repeat(text: str) -> tuple[str, int]:
    mode, _, count = text.partition(":")
    if mode not in ("until-fail", "until-pass", "after-timeout") or not count.isdecimal() or int(count) < 1:
        raise HarnessError(f"--repeat {text}: expected until-fail:N, until-pass:N or after-timeout:N")
    return mode, int(count)


def _wrapper(text: str) -> list[str]:
    try:
        words = shlex.split(text, posix=os.name != "nt")
    except ValueError as error:
        raise HarnessError(f"--wrap {text}: {error}") from None
    if words and not (found := shutil.which(os.path.expanduser(words[0]))):
        raise HarnessError(f"--wrap: there is no program {words[0]!r}")
    return [os.path.abspath(found), *words[1:]] if words and found else []


def _patterns(given: list[str]) -> list[str]:
    """As in CTest, an empty pattern, such as an unset variable gives, filters nothing."""
    return list(filter(None, given))


def parse_defines(given: Iterable[str]) -> dict[str, str]:
    defines = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not equals:
            shown = re.sub(r"([:\s]).+", r"\1...", text)  # what follows the wrong sign may be a secret
            raise HarnessError(f"-D {shown}: expected name=value")
        defines[name] = value
    return defines


@dataclass(frozen=True, kw_only=True)
class Options:
    # fmt: off
    file: Path | None = _flag(
        "matrix", "a matrix of any name", "FILE", parse=Path, whole_run=True, hidden=True)
    define: Sequence[str] = _flag(
        "matrix", "set an option or a fact", "NAME=VALUE", "-D --define", repeats=True, whole_run=True)
    resource_spec: Path | None = _flag(
        "matrix", "take the devices from this file, in CTest's format", "FILE", "--resource-spec-file", Path)
    origin: Sequence[str] = _flag(
        "matrix", "the flags that write the matrix of a build folder", "FLAG", repeats=True, hidden=True)

    label: Sequence[str] = _flag(
        "selection", "tests with this label, or any of several", "LABEL", repeats=True, whole_run=True)
    exclude_label: Sequence[str] = _flag(
        "selection", "leave out the tests with this label", "LABEL", repeats=True, whole_run=True)
    with_: Sequence[str] = _flag(
        "selection", "these opt-in tests as well", "LABEL", "--with", repeats=True, whole_run=True)
    name_regex: str | None = _flag(
        "selection", "tests whose names match", "REGEX", "-R --tests-regex", hidden=True)
    exclude_name_regex: str | None = _flag(
        "selection", "but not those whose names match", "REGEX", "-E --exclude-regex", hidden=True)
    label_regex: Sequence[str] = _flag(
        "selection", "tests with a matching label", "REGEX", "-L --label-regex", _patterns,
        repeats=True, hidden=True)
    exclude_label_regex: Sequence[str] = _flag(
        "selection", "but not those with one", "REGEX", "-LE --label-exclude", _patterns,
        repeats=True, hidden=True)
    positions: str | None = _flag(
        "selection", "tests by position, from 1; or a file that holds those numbers", "START,END,STRIDE,N...",
        "-I --tests-information", hidden=True)
    union: bool = _flag("selection", "those of -I as well as those of -R", harness="-U --union", hidden=True)
    names_file: Path | None = _flag(
        "selection", "only the tests named in this file, one a line", "FILE", "--tests-from-file", Path,
        hidden=True)
    exclude_names_file: Path | None = _flag(
        "selection", "but not those named in this one", "FILE", "--exclude-from-file", Path, hidden=True)
    any_fixture_regex: str | None = _flag(
        "selection", "do not pull in the set-ups and clean-ups of these fixtures", "REGEX",
        "-FA --fixture-exclude-any", hidden=True)
    setup_regex: str | None = _flag(
        "selection", "the same for set-ups alone", "REGEX", "-FS --fixture-exclude-setup", hidden=True)
    clean_up_regex: str | None = _flag(
        "selection", "the same for clean-ups alone", "REGEX", "-FC --fixture-exclude-cleanup", hidden=True)
    shard: tuple[int, int] | None = _flag(
        "selection", "the I-th of N balanced parts", "I/N", "--shard", _shard, whole_run=True)
    durations: Path | None = _flag(
        "selection", "balance shards by the times in this JSON report", "FILE", "--durations", Path)

    cache: Path | None = _flag(
        "cache", "default: $HARNESS_CACHE, else the user's cache folder", "DIR", "--cache", Path)
    offline: bool = _flag("fetching", "use only the cache and local files", harness="--offline")
    fresh: bool = _flag("fetching", "build and predict again, reusing only downloads", harness="--fresh")

    jobs: int | None = _flag(
        "running", "slots (default: the matrix's `jobs`, else the usable cores)", "N", "-j --parallel", _jobs)
    repeat: tuple[str, int] | None = _flag(
        "running", "until-fail:N, until-pass:N or after-timeout:N", "MODE:N", "--repeat", _repeat,
        hidden=True)
    random_seed: str | None = _flag(
        "running", "start tests in the random order of this seed", "SEED", "--schedule-random-seed",
        hidden=True)
    wrap: Sequence[str] | None = _flag(
        "running", "run each command under this one, such as valgrind or 'gdb --args'", "COMMAND", "--wrap",
        _wrapper)
    interactive: bool = _flag(
        "running", "give each command the terminal, as for a debugger", harness="--interactive")
    reuse: bool = _flag(
        "running", "do not run a built-in kind that has passed with the same inputs", harness="--reuse")
    allow_none: bool = _flag("running", "pass although no test executes", hidden=True)
    record: bool = _flag("running", "write the files that golden tests expect", harness="--record")

    stream: bool = _flag("output", "print each test's command and output as it runs")
    whole_output: bool = _flag(
        "output", "print more of a failure's output, up to 1 MB", harness="--output-on-failure", hidden=True)
    json: Path | None = _flag("output", "write a JSON report", "FILE", "--json", Path, whole_run=True)
    html: Path | None = _flag("output", "write an HTML page", "FILE", "--html", Path, whole_run=True)
    baseline: Path | None = _flag(
        "output", "an earlier JSON report: show what changed, and check max_drift", "FILE",
        "--baseline", Path, whole_run=True)
    # fmt: on

    # Values that cannot be used. They end the run only once it can leave a red report behind.
    mistakes: Sequence[str] = ()


FLAGS: dict[str, Flag] = {it.name: it.metadata["flag"] for it in fields(Options) if it.metadata}


def flag_for_pytest(name: str) -> str:
    return f"--matrix-{name.strip('_').replace('_', '-')}"


def read_options(arguments: object, folder: Path) -> Options:
    """From either command line, where argparse stores a field as `matrix_NAME`. Paths start at `folder`."""
    values: dict[str, Any] = {}
    mistakes = []
    for name, flag in FLAGS.items():
        given = getattr(arguments, f"matrix_{name}", None)
        if flag.parse is Path:
            values[name] = folder / os.path.expanduser(given) if given else None
        elif given is not None:
            try:
                values[name] = flag.parse(given) if flag.parse else given
            except HarnessError as error:
                mistakes.append(str(error))
    return Options(**values, mistakes=mistakes)


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    """The options, and what pytest and the matrices settle beyond them."""

    options: Options
    project: Path  # holds .harness/
    run_name: str
    jobs: int
    timeout: float | None = None  # for tests that give none
    review: "Callable[[Result], None] | None" = None  # may fail a test that has just passed
    worker: str | None = None  # under xdist
    shared_locks: Path | None = None  # under xdist: the folder of this machine's locks
