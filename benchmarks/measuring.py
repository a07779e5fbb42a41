"""Timing whole commands, and printing what was found."""

import argparse
import os
import re
import shutil
import stat
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil

from pytest_model_matrix import machine

HERE = Path(__file__).resolve().parent
HARNESS = (sys.executable, "-m", "pytest_model_matrix")
PYTEST = (sys.executable, "-m", "pytest", "-q")

Command = Sequence[str | Path]


@dataclass
class Measurement:
    seconds: float
    peak_memory: int  # 0 unless it was watched
    peak_without_files: int  # the system can drop the pages of mapped files, as it does those of read ones
    bytes_read: int
    code: int
    output: str


def measure(commands: Sequence[Command], folder: Path, *, watch_every: float | None = None) -> Measurement:
    """Run the commands in `folder`, one after the other, until one fails.

    Memory is the proportional set size of all their processes together, so shared pages count once.
    """
    log = folder / "output.log"
    samples = [(0, 0)]
    done = threading.Event()

    def watch() -> None:
        while watch_every and not done.wait(watch_every):
            samples.append(_memory_of_descendants())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    with log.open("wb") as output:
        read_before = _bytes_read()
        start = time.perf_counter()
        for command in commands:
            if code := subprocess.call(
                command, cwd=folder, env=_environment(folder), stdout=output, **streams
            ):
                break
        seconds = time.perf_counter() - start
        bytes_read = _bytes_read() - read_before
    done.set()
    watcher.join()
    peak, without_files = map(max, zip(*samples, strict=True))
    return Measurement(seconds, peak, without_files, bytes_read, code, log.read_text(errors="replace"))


def _environment(folder: Path) -> dict[str, str]:
    return {
        **os.environ,
        "HARNESS_CACHE": str(folder / "cache"),
        "ORT_DISABLE_TELEMETRY": "1",
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        # Plugins that come with the development tools, and would slow every start on every side.
        "PYTEST_ADDOPTS": "-p no:hypothesispytest -p no:anyio",
    }


def _memory_of_descendants() -> tuple[int, int]:
    """With the pages of mapped files, and without. psutil does not tell them apart."""
    sizes: Counter[str] = Counter()
    for process in psutil.Process().children(recursive=True):
        with suppress(OSError):
            summary = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            sizes.update({name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", summary)})
    return sizes["Pss"], sizes["Pss"] - sizes["Pss_File"]


def _bytes_read() -> int:
    """By this process, and by every descendant that has been waited for."""
    return psutil.Process().io_counters().read_chars


def prepared(work: Path, script: str, *arguments: str) -> Path:
    """The folder of inputs that `script` makes. It is made once, and kept."""
    folder = work / "inputs" / "-".join([Path(script).stem, *arguments])
    if not folder.exists():
        progress(f"preparing {folder}")
        partial = emptied(folder.with_suffix(".partial"))
        command = [sys.executable, HERE / script, *arguments]
        subprocess.run(command, cwd=partial, env=_environment(work), stdout=sys.stderr, check=True)
        partial.rename(folder)
    return folder


def emptied(folder: Path) -> Path:
    if folder.exists():
        for inner, _, _ in os.walk(folder):  # the cache's entries are read-only
            os.chmod(inner, stat.S_IRWXU)
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    return folder


def cmake_program(name: str) -> Path:
    """`cmake` or `ctest` from the PyPI package, without the Python launcher in front of it."""
    import cmake

    return Path(cmake.CMAKE_BIN_DIR, name)


def parse_arguments(description: str, names: Sequence[str], *, repeats: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", action="append", choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=repeats, metavar="N", help=f"default: {repeats}")
    work = platformdirs.user_cache_path("pytest-model-matrix-benchmarks")
    parser.add_argument("--work", type=Path, default=work, metavar="FOLDER", help=f"default: {work}")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats is at least 1")
    arguments.only = [name for name in names if name in (arguments.only or names)]
    arguments.work = arguments.work.resolve()
    return arguments


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f} MB"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], method: str) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |")
    facts = machine.describe()
    print(f"\n{facts['cpu']}, {facts['cores']} cores, Python {facts['python']}. {method}")
