"""The keys of `command` and `script` tests."""

from typing import Annotated, Literal

from harness.matrix.fields import FilePath, Keys, Regex, doc


class ProcessKeys(Keys, frozen=True, kw_only=True):
    args: Annotated[list[str], doc("Further arguments.")] = []
    exit_code: Annotated[int | Literal["any"], doc("The exit code that passes.")] = 0
    pass_regex: Annotated[list[Regex], doc("One of these must match the output.")] = []
    fail_regex: Annotated[list[Regex], doc("None of these may match the output.")] = []
    skip_regex: Annotated[list[Regex], doc("The test is skipped if one of these matches.")] = []
    skip_exit_code: Annotated[int | None, doc("The exit code that means skipped.")] = None
    will_fail: Annotated[bool, doc("Invert the verdict. A timeout or a crash still fails.")] = False
    required_files: Annotated[list[FilePath], doc("Files that must exist before it starts.")] = []


class CommandKeys(ProcessKeys, frozen=True, kw_only=True):
    command: Annotated[list[str], doc("The program and its arguments. No shell reads them.", min_length=1)]


class ScriptKeys(ProcessKeys, frozen=True, kw_only=True):
    script: Annotated[FilePath, doc("A Python file, run by a fresh copy of this interpreter.")]
