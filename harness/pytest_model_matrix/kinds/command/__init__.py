"""`command` and `script`: a program of the user's, judged by its exit code and its output."""

import contextlib
import os
import re
import sys
from typing import Annotated, Literal, NamedTuple

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.keys import Duration, FilePath, KeyProblem, Keys, Regex, doc
from pytest_model_matrix.results import Outcome, Verdict

GTEST_SKIPPED = r"\[  SKIPPED \]"
CATCH2_SKIPPED = r"\ntest cases: 1 \| 1 skipped\n"
_CODES_OF_A_SKIP = {GTEST_SKIPPED: (0,), CATCH2_SKIPPED: (0, 4)}
_GTEST_RAN_NOTHING = r"\] (\x1b\[m)?0 tests from 0 test \w+ ran"
_CATCH2_UNMATCHED = r"\nNo test cases matched '"
_CATCH2_RAN_NOTHING = r"(?s)Filters: .*\nNo test cases matched ('[^\n]*')\s.*No tests ran\s*\Z"
_SHORT_BYTES = 4096


class TimeoutAfter(Keys, frozen=True, kw_only=True):
    regex: Annotated[list[Regex], doc("One of these starts the clock anew.", min_length=1)]
    timeout: Annotated[Duration, doc("The limit from then on; 0 is none.")]


class ProcessKeys(Keys, frozen=True, kw_only=True):
    args: Annotated[list[str], doc("Further arguments.")] = []
    exit_code: Annotated[int | Literal["any"], doc("The exit code that passes.")] = 0
    pass_regex: Annotated[list[Regex], doc("One of these must match the output.")] = []
    fail_regex: Annotated[list[Regex], doc("None of these may match the output.")] = []
    skip_regex: Annotated[list[Regex], doc("The test is skipped if one of these matches.")] = []
    skip_exit_code: Annotated[int | None, doc("The exit code that means skipped.")] = None
    will_fail: Annotated[bool, doc("Invert the verdict. A timeout or a crash still fails.")] = False
    required_files: Annotated[list[FilePath], doc("Files that must exist before it starts.")] = []
    timeout_after: Annotated[TimeoutAfter | None, doc("Another limit, once the output matches.")] = None


class CommandKeys(ProcessKeys, frozen=True, kw_only=True):
    command: Annotated[list[str], doc("The program and its arguments. No shell reads them.", min_length=1)]
    cases: Annotated[Literal["gtest", "catch2"] | None, doc("Make a test of each case that it lists.")] = None
    case_name: Annotated[str, doc("Their names, made of $case or $case_id. Default: NAME[$case].")] = ""
    case_filter: Annotated[str, doc("Only these cases, in the framework's own syntax.")] = ""

    def __post_init__(self) -> None:
        for key in ("case_name", "case_filter"):
            if getattr(self, key) and not self.cases:
                raise KeyProblem(key, f"{key!r} needs 'cases: gtest' or 'cases: catch2'")


class ScriptKeys(ProcessKeys, frozen=True, kw_only=True):
    script: Annotated[FilePath, doc("A Python file, run by a fresh copy of this interpreter.")]


class Log(NamedTuple):
    path: str
    contents: bytes | None = None  # if they are at hand

    def size(self) -> int:
        return os.path.getsize(self.path) if self.contents is None else len(self.contents)

    def text(self, most_bytes: int) -> str:
        contents = self.contents
        if contents is None:
            with open(self.path, "rb") as file:
                contents = file.read(most_bytes)
        return contents.decode(errors="replace").replace("\r\n", "\n")


def command_line(keys: object) -> list[str] | None:
    """None for a kind that is a function."""
    if isinstance(keys, CommandKeys):
        return [*keys.command, *keys.args]
    if isinstance(keys, ScriptKeys):
        return [sys.executable, "-u", keys.script, *keys.args]
    return None


def missing_files(keys: ProcessKeys) -> Verdict | None:
    """The verdict of a command that must not start, or None if it may."""
    # Python's own exit code for a missing script is one that `will_fail` would excuse.
    required = [*keys.required_files, keys.script] if isinstance(keys, ScriptKeys) else keys.required_files
    missing = [file for file in required if not os.path.exists(file)]
    return Verdict(Outcome.ERROR, f"required file not found: {', '.join(missing)}") if missing else None


def judge_output(keys: ProcessKeys, code: int | None, log: Log, timeout: float) -> Verdict:
    if isinstance(keys, CommandKeys) and (nothing := _ran_no_case(keys, log, timeout)):
        return nothing
    if code == keys.skip_exit_code:
        return Verdict(Outcome.SKIPPED, f"exited with code {code}, its skip_exit_code")
    # A case may print its framework's words for a skip and still fail, as under a sanitizer.
    skip_regex = [it for it in keys.skip_regex if code in _CODES_OF_A_SKIP.get(it, [code])]
    if found := _find(skip_regex, log, timeout):
        return Verdict(Outcome.SKIPPED, f"skip_regex {found}")

    faults = []
    if keys.exit_code not in ("any", code):
        expected = f"; {keys.exit_code} is expected" if keys.exit_code else ""
        faults.append(f"exited with code {code}{expected}")
    if found := _find(keys.fail_regex, log, timeout):
        faults.append(f"fail_regex {found}")
    if keys.pass_regex and not _find(keys.pass_regex, log, timeout):
        patterns = " or ".join(f"'{pattern}'" for pattern in keys.pass_regex)
        faults.append(f"the output does not match pass_regex {patterns}")

    if bool(faults) == keys.will_fail:
        if isinstance(keys, ScriptKeys) and not faults:
            from pytest_model_matrix.kinds.command.scripts import check_runs_its_tests

            check_runs_its_tests(keys.script, judged_by_output=bool(keys.pass_regex or keys.fail_regex))
        is_excused = code and keys.exit_code == "any" and keys.pass_regex and not keys.will_fail
        remark = f"it exited with code {code}, and passes only because pass_regex matched"
        return Verdict(Outcome.PASSED, notes=[remark] if is_excused else [])
    return Verdict(Outcome.FAILED, "\n".join(faults) or "it succeeded, but will_fail says that it must fail")


def _ran_no_case(keys: CommandKeys, log: Log, timeout: float) -> Verdict | None:
    """Both frameworks exit with 0 when a filter matches nothing."""
    words = [*keys.command, *keys.args][1:]
    filters = [word for word in words if word.startswith("--gtest_filter=")]
    must_run = filters and (keys.cases or "GTEST_TOTAL_SHARDS" not in os.environ)  # a shard may get no case
    if must_run and _find([_GTEST_RAN_NOTHING], log, timeout):
        return Verdict(Outcome.FAILED, f"{filters[-1]} ran no case; was the case renamed or removed?")
    if keys.cases == "catch2" and _find([_CATCH2_UNMATCHED], log, timeout):
        return Verdict(Outcome.FAILED, "it ran no case; was the case renamed or removed?")
    # Nothing marks a command as Catch2's, but its whole output is then short.
    said = _short_output(log) if words and not (keys.pass_regex or keys.exit_code) else ""
    if said and (found := re.search(_CATCH2_RAN_NOTHING, said)):
        return Verdict(Outcome.FAILED, f"{found[1]} ran no case; was the case renamed or removed?")
    return None


def _short_output(log: Log) -> str:
    with contextlib.suppress(OSError):
        if log.size() < _SHORT_BYTES:
            return log.text(_SHORT_BYTES).replace("\r", "\n")
    return ""


def late_fault(keys: ProcessKeys, log: str) -> Verdict | None:
    """Search again the log of a test that passed, to which its servers have added since."""
    try:
        found = not keys.will_fail and _find(keys.fail_regex, Log(log), timeout=0)
    except SetupError as error:
        return Verdict(Outcome.ERROR, str(error))
    return Verdict(Outcome.FAILED, f"fail_regex {found}") if found else None


def _find(patterns: list[str], log: Log, timeout: float) -> str | None:
    if not patterns:
        return None
    from pytest_model_matrix.kinds.command.patterns import first_match

    found = first_match(patterns, log, timeout)
    return f"'{found[0]}' matched: {found[1]}" if found else None
