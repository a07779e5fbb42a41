"""The cases of a GoogleTest or Catch2 program: listing them, and the arguments that run one."""

import mmap
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct, structs

from pytest_model_matrix.display import printable
from pytest_model_matrix.errors import HarnessError, SetupError
from pytest_model_matrix.kinds.command import CATCH2_SKIPPED, GTEST_SKIPPED
from pytest_model_matrix.store.cache import Cache, remember
from pytest_model_matrix.store.files import describe_os_error, stamp_of

LONGEST_LISTING = 120  # seconds
_GTEST_SUITE = re.compile(r"(\S.*?)\.(?: +# TypeParam = (.*))?")
_GTEST_CASE = re.compile(r"  (\S.*?)(?: +# GetParam\(\) = (.*))?")
_NO_CASE = "no_such_case"
_ADDRESS = re.compile(r"-byte object <|0x[0-9a-f]{6}|[0-9A-F]{8} pointing to")
# These would make a listing, or the one case that is asked for, a part of itself.
NARROWING_VARIABLES = {"GTEST_FILTER", "GTEST_TOTAL_SHARDS", "GTEST_SHARD_INDEX"}


class ListingError(HarnessError):
    """The program did not say which cases it has."""


class ListedCase(Struct, frozen=True):
    id: str  # the framework's own name for it
    name: str  # as CMake calls it
    arguments: list[str]  # those that run it alone
    labels: tuple[str, ...] = ()
    is_disabled: bool = False
    skip_regex: str | None = None  # what it prints if it skips itself


class CaseProgram(Struct, frozen=True):
    framework: str
    command: list[str]
    cwd: str
    env: Mapping[str, str | None] = {}
    filter: str | None = None

    def cases(self, cache: Cache | None = None) -> list[ListedCase]:
        """With a cache, the program is asked again only when it or one of its libraries has changed."""
        if cache is not None:
            try:
                return self._remembered(cache)
            except (SetupError, OSError):
                pass  # the cache only saves time
        return self._list()

    def _remembered(self, cache: Cache) -> list[ListedCase]:
        program = shutil.which(self.command[0], path=self._environment().get("PATH"))
        named = [os.path.join(self.cwd, word) for word in (*self.command, program or "")]
        files = list(dict.fromkeys(filter(os.path.isfile, named)))
        search_path = self._environment().get("LD_LIBRARY_PATH")
        key = [self, search_path, [cache.digest(file) for file in files]]
        libraries = remember(cache, "cases", key, lambda: self._libraries(files), list[str])
        if not libraries:
            return self._list()
        # The program's too: linking it again is how CMake's users pick up cases that are made from data.
        stamps = [stamp_of(file, os.stat(file)) for file in libraries]
        return remember(cache, "cases", [key, stamps], self._list, list[ListedCase])

    def _libraries(self, files: list[str]) -> list[str]:
        """The files that hold the cases; none if that cannot be told, as behind a wrapper script."""
        if not (ldd := shutil.which("ldd")):
            return []
        said = os.fsdecode(self._run([ldd, *files]).stdout)
        found = [*files, *re.findall(r"=> (/.*) \(0x", said)]
        is_known = "not found" not in said and any(mentions(it, b"list_tests", b"list-test") for it in found)
        return found if is_known else []

    def _list(self) -> list[ListedCase]:
        cases = list(self._gtest() if self.framework == "gtest" else self._catch2())
        if not cases:
            matching = f" that match {self.filter!r}" if self.filter else ""
            raise ListingError(f"{self.command[0]} lists no {self.framework} cases{matching}")
        names = Counter(case.name for case in cases)
        return [case if names[case.name] == 1 else structs.replace(case, name=case.id) for case in cases]

    def _gtest(self) -> list[ListedCase]:
        narrowing = [f"--gtest_filter={self.filter}"] if self.filter else []
        done = self._run([*self.command, "--gtest_list_tests", *narrowing])
        if done.returncode:
            raise self._failure(done)
        lines = _lines(done.stdout)
        cases = list(_gtest_cases(lines))
        if not any(" " in case.id for case in cases):
            return cases
        # A name with a space is that of a case made at run time, or else a part of a banner.
        empty = [*self.command, "--gtest_list_tests", f"--gtest_filter={_NO_CASE}"]
        return list(_gtest_cases(self._without_banner(lines, empty)))

    def _catch2(self) -> Iterator[ListedCase]:
        command = [*self.command, *([self.filter] if self.filter else []), "--order", "decl"]
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "cases.xml")
            done = self._run([*command, "--list-tests", "--reporter", "xml", "--out", str(file)])
            listing = file.read_bytes() if file.exists() else b""
        if b"<MatchingTests" in listing and not done.returncode:
            from xml.etree import ElementTree

            for case in ElementTree.fromstring(listing):
                name, tags = case.findtext("Name", ""), re.findall(r"\[(.*?)\]", case.findtext("Tags", ""))
                yield ListedCase(name, name, [_catch2_spec(name)], tuple(tags), skip_regex=CATCH2_SKIPPED)
            return
        # Version 2 lists only as text. It exits with the number of cases, if the program's main() lets it.
        done = self._run([*command, "--list-test-names-only"])
        lines, count = _lines(done.stdout), done.returncode
        if not 0 <= count <= len(lines):
            raise self._failure(done)
        if count != len(lines):
            lines = self._without_banner(lines, [*self.command, _NO_CASE, "--list-test-names-only"])
        for line in lines:
            name = line[1:-1] if line.startswith('"#') else line
            yield ListedCase(name, name, [_catch2_spec(name)])

    def _without_banner(self, lines: list[str], empty_listing: list[str]) -> list[str]:
        """Drop what the program prints even when it lists no case, whatever times and seeds are in it."""
        banner = {re.sub(r"\d+", "0", line) for line in _lines(self._run(empty_listing).stdout)}
        return [line for line in lines if re.sub(r"\d+", "0", line) not in banner]

    def _environment(self) -> dict[str, str]:
        changed = {**os.environ, **dict.fromkeys(NARROWING_VARIABLES), **self.env}
        return {name: value for name, value in changed.items() if value is not None}

    def _run(self, command: list[str]) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(
                command,
                cwd=self.cwd,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=LONGEST_LISTING,
            )
        except OSError as error:
            cause = f"{describe_os_error(error)}; is it built?"
        except subprocess.TimeoutExpired:
            cause = f"it took over {LONGEST_LISTING} s"
        raise ListingError(f"the cases of {self.command[0]} could not be listed: {cause}")

    def _failure(self, done: subprocess.CompletedProcess[bytes]) -> ListingError:
        said = map(printable, _lines(done.stdout + done.stderr)[-20:])
        headline = f"the cases of {self.command[0]} could not be listed: it ended with {done.returncode}"
        return ListingError("\n  ".join([headline, *said]))


def mentions(file: str, *words: bytes) -> bool:
    if not os.path.getsize(file):
        return False
    with open(file, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return any(contents.find(word) >= 0 for word in words)


def _lines(output: bytes) -> list[str]:
    """A lone carriage return or a form feed, as in a parameter's value, does not end one."""
    return list(filter(None, re.split(r"\r?\n", output.decode(errors="replace"))))


def _gtest_cases(lines: list[str]) -> Iterator[ListedCase]:
    suite = None
    for line in lines:
        if not line.startswith("  "):
            suite = _GTEST_SUITE.fullmatch(line)
        elif suite and (test := _GTEST_CASE.fullmatch(line)):
            id = f"{suite[1]}.{test[1]}"
            pattern = re.sub("[-:]", "?", id)  # a filter cannot quote these, and `A.b-1` would run `A.b`
            yield ListedCase(
                id,
                _gtest_name(suite[1], suite[2], test[1], test[2]),
                [f"--gtest_filter={pattern}", "--gtest_also_run_disabled_tests"],
                is_disabled=suite[1].startswith("DISABLED_") or test[1].startswith("DISABLED_"),
                skip_regex=GTEST_SKIPPED,
            )


def _gtest_name(suite: str, type_name: str | None, test: str, value: str | None) -> str:
    """With the type or value in place of its number, unless that is an address, which never comes again."""
    suite, test = suite.removeprefix("DISABLED_"), test.removeprefix("DISABLED_")
    if value and value.isprintable() and not _ADDRESS.search(value):
        test = re.sub(r"(?<=/)\d+$", lambda number: value, test)
    return f"{suite.rpartition('/')[0] or suite}.{test}<{type_name}>" if type_name else f"{suite}.{test}"


def _catch2_spec(name: str) -> str:
    return re.sub(r'[\\,\[\]"]|^[~-]', r"\\\g<0>", name)
