"""A configured CMake build folder: its cache, its programs and its CTest settings."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_model_matrix.errors import HarnessError

_CACHE_LINE = re.compile(r'^(?!#|//)"?([^"\n]+?)"?:([A-Z]+)=(.*)$', re.MULTILINE)


@dataclass(frozen=True)
class CacheEntry:
    type: str
    value: str


@dataclass(frozen=True)
class BuildTree:
    test_folder: Path  # where ctest starts: the build folder, or one under it
    cache: Mapping[str, CacheEntry]

    @classmethod
    def open(cls, folder: Path) -> "BuildTree":
        folder = Path(os.path.abspath(folder))
        if not (folder / "CTestTestfile.cmake").is_file():
            raise HarnessError(f"{folder}: {_why_no_tests(folder)}")
        candidates = (level / "CMakeCache.txt" for level in (folder, *folder.parents))
        text = next((read_text(file) for file in candidates if file.is_file()), "")
        return cls(folder, {name: CacheEntry(kind, value) for name, kind, value in _CACHE_LINE.findall(text)})

    def setting(self, name: str) -> str:
        return self.cache[name].value if name in self.cache else ""

    @property
    def build(self) -> str:
        return self.setting("CMAKE_CACHEFILE_DIR") or self.test_folder.as_posix()

    @property
    def source(self) -> str:
        return self.setting("CMAKE_HOME_DIRECTORY")

    @property
    def configurations(self) -> list[str]:
        """Empty unless the generator builds several configurations in one folder."""
        generator = self.setting("CMAKE_GENERATOR")
        if not re.search("Multi-Config|Visual Studio|Xcode", generator):
            return []
        return [name for name in self.setting("CMAKE_CONFIGURATION_TYPES").split(";") if name]

    def configuration(self, given: str) -> str:
        """As the build spells it. CTest takes any letter case."""
        spellings = {name.lower(): name for name in self.configurations}
        if spellings and given.lower() not in spellings:
            choices = ", ".join(self.configurations)
            raise HarnessError(f"{self.test_folder}: no configuration {given!r}; it has {choices}")
        return spellings.get(given.lower(), given)

    @property
    def default_timeout(self) -> float | None:
        """The limit that `include(CTest)` gives to tests without one."""
        for name in ("CTestConfiguration.ini", "DartConfiguration.tcl"):
            if found := re.search(r"^TimeOut: *(\d+)", read_text(self.test_folder / name), re.MULTILINE):
                return float(found[1])
        return None

    def run(
        self, program: str, arguments: Sequence[str], cwd: Path, env: Mapping[str, str] = {}
    ) -> subprocess.CompletedProcess[str]:
        """Run `cmake` or `ctest`, in the version that configured this folder if that is still there."""
        recorded = self.setting("CMAKE_CTEST_COMMAND" if program == "ctest" else "CMAKE_COMMAND")
        path = shutil.which(recorded) or shutil.which(program)
        if path is None:
            raise HarnessError(f"{self.test_folder}: {program} is needed to read this, and is not on PATH")
        return subprocess.run(
            [path, *arguments],
            cwd=cwd,
            env={**os.environ, "PWD": str(cwd), **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )


def read_text(file: Path) -> str:
    """The text of a file that CMake may or may not have written."""
    return file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""


def _why_no_tests(folder: Path) -> str:
    if not folder.is_dir():
        return "no such folder"
    if (folder / "CMakeCache.txt").is_file():
        return "this build has no CTestTestfile.cmake; the top CMakeLists.txt must call enable_testing()"
    if (folder / "CMakeLists.txt").is_file():
        return "this is a source folder; configure it (cmake -S . -B build) and name the build folder"
    return "not a CMake build folder: it has no CTestTestfile.cmake"
