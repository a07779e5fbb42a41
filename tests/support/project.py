"""A user's project in a temporary folder, driven through real processes."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


@dataclass
class Run:
    code: int
    out: str
    report: dict | None

    @property
    def tests(self):
        assert self.report is not None, self.out
        return {test["name"]: test for test in self.report["tests"]}

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.tests.items()}


class Project:
    def __init__(self, folder):
        self.path = folder / "project"
        self.cache = folder / "cache"
        self.report_file = folder / "report.json"
        self.path.mkdir(parents=True)
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
            process.stdout.close()

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def pytest(self, *args, env=None):
        return self.finish(self.start(*args, env=env))

    def harness(self, *args, env=None):
        if args[:1] == ("run",) and "--json" not in args:
            args = ("run", "--json", self.report_file, *args[1:])
        return self.finish(self.spawn("pytest_model_matrix", args, env))

    def start(self, *args, env=None):
        # Hypothesis's plugin is only here for our own tests, and slows every start.
        options = ("-p", "no:hypothesispytest", "-p", "no:anyio", f"--matrix-json={self.report_file}")
        return self.spawn("pytest", (*options, *args), env)

    def finish(self, process):
        out, _ = process.communicate(timeout=150)
        report = json.loads(self.report_file.read_bytes()) if self.report_file.exists() else None
        return Run(process.returncode, out, report)

    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        return {**inherited, "HARNESS_CACHE": str(self.cache), "COLUMNS": "160"}

    def spawn(self, module, args, env):
        self.report_file.unlink(missing_ok=True)
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, args)],
            cwd=self.path,
            env={**self.environment(), **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        self._started.append(process)
        return process
