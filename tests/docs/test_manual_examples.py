"""The manual's examples, taken from the Markdown and run as a reader would run them.

A code block with `title="NAME"` is a file to write, or with the language `diff`, a change to that file.
In a `console` block, a line that starts with `$ ` is a command. The lines under it must be among those
that it prints, in order. Numbers are not compared there, since they vary with the CPU; the tests
check those that matter.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.project import REPOSITORY, Run

PROGRAMS = Path(sys.executable).parent


class Reader:
    """Follows a page from top to bottom, starting in a folder that stands for a clone."""

    def __init__(self, project):
        shutil.copytree(REPOSITORY / "fixtures", project.path / "fixtures")
        self.folder = project.path
        self.report_file = project.report_file
        self.environment = {
            **project.environment(),
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_ADDOPTS": f"-p no:hypothesispytest -p no:anyio '--matrix-json={self.report_file}'",
        }

    def follow(self, page):
        """Returns the runs of pytest. Every other command must succeed."""
        runs = []
        for block in MarkdownIt().parse((REPOSITORY / page).read_text(encoding="utf-8")):
            if block.info == "console":
                for step in re.split(r"^\$ ", block.content, flags=re.MULTILINE)[1:]:
                    command, *shown = step.splitlines()
                    run = self.type(command)
                    assert_prints(run.out, shown)
                    if command.startswith("pytest "):
                        runs.append(run)
                    else:
                        assert run.code == 0, run.out
            elif titled := re.fullmatch(r'(\w+) title="(.+)"', block.info):
                file = self.folder / titled[2]
                text = patched(file, block.content) if titled[1] == "diff" else block.content
                file.write_text(text, encoding="utf-8")
        return runs

    def type(self, command):
        if command.startswith("cd "):
            self.folder = (self.folder / command.removeprefix("cd ")).resolve(strict=True)
            return Run(0, "", None)
        self.report_file.unlink(missing_ok=True)
        done = subprocess.run(
            command,
            shell=True,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=150,
        )
        report = json.loads(self.report_file.read_bytes()) if self.report_file.exists() else None
        return Run(done.returncode, done.stdout, report)


def patched(file, diff):
    lines = diff.splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if not line.startswith("+"))
    after = "".join(line[1:] for line in lines if not line.startswith("-"))
    text = file.read_text(encoding="utf-8")
    assert text.count(before) == 1, text
    return text.replace(before, after)


def wording(line):
    """Without the numbers, the alignment, and the runners-up among the noisy layers."""
    line, _, _ = line.partition(", then ")
    return " ".join(re.sub(r"(?<!\w)-?\d+(\.\d+)?", "N", line).split())


def assert_prints(out, shown):
    printed = map(wording, out.splitlines())
    for line in filter(str.strip, shown):
        # `in` consumes the iterator up to its match, which checks the order.
        assert wording(line) in printed, f"the page shows\n{line}\nbut the command printed\n{out}"


@pytest.fixture
def reader(project):
    assert all(shutil.which(name, path=PROGRAMS) for name in ("harness", "pytest"))
    return Reader(project)


def test_the_readmes_matrix_is_pinned_and_passes(reader):
    [run] = reader.follow("README.md")

    assert run.code == 0, run.out
    assert run.outcomes == {"accuracy[1]": "passed", "accuracy[25]": "passed"}
    assert run.tests["accuracy[25]"]["metrics"]["fp32"]["correct"] == pytest.approx(1851, abs=2)
    assert (reader.folder / "example.matrix.yaml").read_text(encoding="utf-8").count("sha256") == 2


def test_the_tutorial_passes_then_fails_on_the_mask_and_is_mended(reader):
    starter, broken, mended = reader.follow("docs/guide/tutorial.md")

    assert (starter.code, starter.outcomes) == (0, {"transformer_int8": "passed"})

    assert (broken.code, broken.outcomes) == (1, {"accuracy": "failed"})
    failure = broken.tests["accuracy"]
    assert re.search(r"added by: layer1/attention/mask .*?, then layer2/attention/mask ", failure["reason"])
    assert failure["metrics"]["fp32"]["correct"] == pytest.approx(943, abs=2)
    # The simulation has no integer kernels, so the failure does not depend on VNNI.
    assert failure["metrics"]["quant"]["correct"] == pytest.approx(404, abs=20)
    assert failure["metrics"]["int8"]["correct"] == pytest.approx(404, abs=20)

    assert (mended.code, mended.outcomes) == (0, {"accuracy": "passed"})
    assert mended.tests["accuracy"]["metrics"]["int8"]["correct"] == pytest.approx(942, abs=5)
    assert "accuracy" in (reader.folder / "report.html").read_text(encoding="utf-8")


def test_the_extending_pages_kind_runs_a_model_and_its_fixture_finds_the_assets(reader):
    kind, fixture = reader.follow("docs/guide/extending.md")

    assert (kind.code, kind.outcomes) == (1, {"every_class[0.7]": "passed", "every_class[0.9]": "failed"})
    assert kind.tests["every_class[0.9]"]["reason"].startswith("class 6 has a recall of ")
    assert 0.7 < kind.tests["every_class[0.7]"]["metrics"]["worst_recall"] < 0.9
    assert fixture.code == 0, fixture.out
