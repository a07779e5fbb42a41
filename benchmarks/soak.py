"""Kill runs at random moments; check that nothing is left, nothing damaged is used and no verdict is wrong.

docs/internals/soak.md describes the method. Linux only.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import ThreadingHTTPServer
from pathlib import Path

import psutil
from soak_project import EXPECTED, make_archive, slow_handler, write_matrix

from pytest_model_matrix.store.files import remove


@dataclass(frozen=True)
class Phase:
    sign: str  # the files in the cache that show it is under way
    sections: tuple[str, ...]  # of the cache, to empty so that it happens
    seconds: float  # about how long it lasts


PHASES = {
    "downloading": Phase("downloads/*.harness-part", ("downloads", "unpacked"), 0.15),
    "unpacking": Phase("unpacked/*.harness-drafts", ("unpacked",), 0.06),
    "quantizing": Phase("models/*.harness-drafts", ("models", "calibrations"), 0.1),
    "running": Phase("", ("predictions", "kernels"), 0.3),
}
RUNNER_SIGNALS = {"pytest KILL": signal.SIGKILL, "pytest TERM": signal.SIGTERM, "pytest INT": signal.SIGINT}
VICTIMS = {"pytest KILL": 5, "pytest TERM": 1, "pytest INT": 1, "test": 3, "warm parent": 1, "supervisor": 1}
COLD_SHARE = 0.1
RUN_LIMIT = 120
CLEAR_UP_LIMIT = 5  # for supervisors to notice that pytest was killed
FAULTS = ("hang", "process left", "damaged entry used", "wrong verdict")


@dataclass
class Trial:
    number: int
    phase: str = "(too late)"  # the one that the signal really hit
    victim: str = "(none)"
    faults: list[tuple[str, str]] = field(default_factory=list)


class Lane:
    """A project and a cache, on which trials follow one another."""

    def __init__(self, folder: Path, url: str, archive: bytes) -> None:
        self.folder = folder
        self.cache = folder / "cache"
        self.report = folder / "report.json"
        self.output = folder / "output.txt"
        folder.mkdir()
        write_matrix(folder, url, archive)
        self.start().wait(RUN_LIMIT)
        self.clean = self.results()
        if {name: outcome for name, (outcome, _) in self.clean.items()} != EXPECTED:
            sys.exit(f"the undisturbed run is wrong:\n{self.output.read_text()}")

    def start(self) -> psutil.Popen:
        self.report.unlink(missing_ok=True)
        options = ["--matrix-jobs=2", f"--matrix-cache={self.cache}", f"--matrix-json={self.report}"]
        with self.output.open("w") as output:
            return psutil.Popen(
                [sys.executable, "-m", "pytest", "-p", "pytest_model_matrix.plugin", "matrix.yaml", *options],
                cwd=self.folder,
                env={**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def results(self) -> dict[str, tuple[str, list[int]]]:
        """Each test's outcome and its counts of correct samples."""
        tests = json.loads(self.report.read_bytes())["tests"] if self.report.exists() else []
        return {test["name"]: (test["outcome"], _counts(test["metrics"])) for test in tests}

    def trial(self, number: int, seed: int) -> Trial:
        choice = random.Random(f"{seed} {number}")
        phase = list(PHASES)[number % len(PHASES)]
        [victim] = choice.choices(list(VICTIMS), list(VICTIMS.values()))
        for section in ("",) if choice.random() < COLD_SHARE else PHASES[phase].sections:
            remove(self.cache / section)

        trial = Trial(number)
        runner = self.start()
        self._disturb(trial, runner, phase, victim, choice)
        self._finish(trial, runner)
        self._check_disturbed(trial, runner.returncode)

        self._finish(trial, self.start())
        if (results := self.results()) != self.clean:
            is_intact = results.get("intact") == self.clean["intact"]
            fault = "wrong verdict" if is_intact else "damaged entry used"
            self._fault(trial, fault, f"the next run gave {results}")
        return trial

    def _disturb(
        self, trial: Trial, runner: psutil.Popen, phase: str, victim: str, choice: random.Random
    ) -> None:
        while runner.poll() is None and self._phase(runner) != phase:
            time.sleep(0.005)
        time.sleep(choice.uniform(0, PHASES[phase].seconds))
        # Tests are short, so one may have to be waited for.
        while (candidates := _processes_by_role(runner).get(victim)) == [] and self._phase(runner) == phase:
            time.sleep(0.005)
        if runner.poll() is not None:
            return
        trial.phase = self._phase(runner)
        with suppress(psutil.NoSuchProcess):
            if candidates:
                choice.choice(candidates).kill()
                trial.victim = victim
            else:
                trial.victim = victim if victim in RUNNER_SIGNALS else "pytest KILL"
                runner.send_signal(RUNNER_SIGNALS[trial.victim])

    def _phase(self, runner: psutil.Popen) -> str:
        for name, phase in PHASES.items():
            if phase.sign and any(self.cache.glob(phase.sign)):
                return name
        return "running" if _children(runner) else "(between phases)"

    def _finish(self, trial: Trial, runner: psutil.Popen) -> None:
        try:
            runner.wait(RUN_LIMIT)
        except psutil.TimeoutExpired:
            self._fault(trial, "hang", f"still running after {RUN_LIMIT} s")
            runner.kill()
            runner.wait()
        deadline = time.monotonic() + (CLEAR_UP_LIMIT if runner.returncode < 0 else 0)
        while (left := self._processes()) and time.monotonic() < deadline:
            time.sleep(0.02)
        for process in left:
            self._fault(trial, "process left", str(process))
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def _processes(self) -> list[psutil.Process]:
        """Found by their working folder, which owes nothing to the product's own ways of finding them."""
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if Path(os.readlink(f"/proc/{pid}/cwd")).is_relative_to(self.folder):
                    found.append(psutil.Process(pid))
        return found

    def _check_disturbed(self, trial: Trial, exit_code: int) -> None:
        results = self.results()
        changed = [
            outcome for name, (outcome, counts) in results.items() if (outcome, counts) != self.clean[name]
        ]
        if trial.victim in RUNNER_SIGNALS:
            is_explained = set(changed) <= {"interrupted"}
            is_reported = bool(results) or trial.victim == "pytest KILL"
        else:
            # One test may die, or else the quantizer, whose model both comparisons need.
            # One that dies in a used worker runs again.
            is_explained = changed in ([], ["crashed"], ["flaky"], ["error", "error"])
            is_reported = results.keys() == EXPECTED.keys()
        if exit_code == 0 or not is_explained or not is_reported:
            self._fault(trial, "wrong verdict", f"exit code {exit_code} with {results}")

    def _fault(self, trial: Trial, fault: str, details: str) -> None:
        trial.faults.append((fault, details))
        print(f"run {trial.number} ({trial.victim}, {trial.phase}): {fault}: {details}", flush=True)
        shutil.copy(self.output, self.folder.parent / f"run-{trial.number}.txt")


def _counts(metrics: dict) -> list[int]:
    return [metrics[target]["correct"] for target in ("fp32", "quant", "int8") if metrics.get(target)]


def _children(process: psutil.Process) -> list[psutil.Process]:
    """As `process.children()`, but quick enough to poll."""
    found = []
    for file in Path(f"/proc/{process.pid}/task").glob("*/children"):
        with suppress(OSError, psutil.Error):
            found += [psutil.Process(int(pid)) for pid in file.read_text().split()]
    return found


def _processes_by_role(runner: psutil.Process) -> dict[str, list[psutil.Process]]:
    roles: dict[str, list[psutil.Process]] = {"supervisor": [], "warm parent": [], "test": []}
    with suppress(psutil.Error, OSError):
        for guard in _children(runner):
            for supervisor in _children(guard):
                roles["supervisor"].append(supervisor)
                for child in _children(supervisor):
                    is_warm = "supervisor.warm" in " ".join(child.cmdline())
                    roles["warm parent" if is_warm else "test"].append(child)
                    roles["test"] += _children(child) if is_warm else []
    return roles


def soak(folder: Path, runs: int, seed: int, lanes: int) -> list[Trial]:
    archive = make_archive(folder / "originals")
    with ThreadingHTTPServer(("127.0.0.1", 0), slow_handler(archive)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/files.tar.bz2"

        def work(index: int) -> list[Trial]:
            lane = Lane(folder / f"lane{index}", url, archive)
            share = range(runs * index // lanes, runs * (index + 1) // lanes)
            return [lane.trial(number, seed) for number in share]

        with ThreadPoolExecutor(lanes) as pool:
            trials = [trial for share in pool.map(work, range(lanes)) for trial in share]
        server.shutdown()
    return trials


def print_figures(trials: list[Trial]) -> None:
    hits = Counter((trial.phase, trial.victim) for trial in trials)
    phases = [*PHASES, *sorted({trial.phase for trial in trials} - PHASES.keys())]
    victims = [*VICTIMS, *sorted({trial.victim for trial in trials} - VICTIMS.keys())]
    print(f"{'phase hit':18}" + "".join(f"{victim:>13}" for victim in [*victims, "all"]))
    for phase in phases:
        row = [hits[phase, victim] for victim in victims]
        print(f"{phase:18}" + "".join(f"{count:13}" for count in [*row, sum(row)]))
    faults = Counter(fault for trial in trials for fault, _ in trial.faults)
    print("\n" + ", ".join(f"{fault}: {faults[fault]}" for fault in FAULTS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=200, help="disturbed runs; an undisturbed one follows each"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--lanes", type=int, default=2, help="projects to soak at once")
    arguments = parser.parse_args()

    started = time.monotonic()
    folder = Path(tempfile.mkdtemp(prefix="soak-")).resolve()
    trials = soak(folder, arguments.runs, arguments.seed, arguments.lanes)
    print(f"{len(trials)} runs, seed {arguments.seed}, {time.monotonic() - started:.0f} s\n")
    print_figures(trials)
    if any(trial.faults for trial in trials):
        print(f"the output of those runs is in {folder}")
        return 1
    remove(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
