"""The harness and its peers, each given the same suite, and how to read what each concluded."""

import hashlib
import json
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

import yaml
from measuring import HARNESS, HERE, PYTEST, Command, cmake_program
from suites import WINDOW, WINDOWS, Matrix

JOBS = "2"
PEERS = HERE / "peers"
PLAIN_PYTEST = (*PYTEST, "-p", "no:model_matrix")


@dataclass
class Side:
    name: str
    commands: Sequence[Command]
    # From its folder and its output. All sides of a row must give the same.
    findings: Callable[[Path, str], object]
    files: Mapping[str, str] = field(default_factory=dict)
    # What is needed only in a fresh folder; it is timed there.
    set_up: Sequence[Command] = ()

    @property
    def folder(self) -> str:
        return re.findall(r"\w+", self.name)[-1]


def matrix_file(matrix: Matrix) -> dict[str, str]:
    # Through JSON, so that a value used twice is written twice, and not as an alias.
    text = yaml.dump(json.loads(json.dumps(matrix)), Dumper=yaml.CSafeDumper, sort_keys=False)
    return {"matrix.yaml": text}


def suite_sides(matrix: Matrix) -> list[Side]:
    return [*ctest_sides(matrix), _pytest_by_hand(matrix)]


def ctest_sides(matrix: Matrix, *own_flags: str, both: Sequence[str] = ()) -> list[Side]:
    return [_harness(matrix, "-j", JOBS, *own_flags, *both), _ctest(_cmake_lines(matrix), *both)]


def slot_sides(matrix: Matrix) -> list[Side]:
    return [
        _harness(matrix, "-j", JOBS),
        replace(_harness(matrix, "-j", "1"), name="the harness on one slot"),
    ]


def gtest_sides(program: Path) -> list[Side]:
    matrix = {
        "version": 1,
        "tests": {"unit": {"cases": "gtest", "case_name": "$case", "command": [str(program)]}},
    }
    lines = [
        "include(GoogleTest)",
        "add_executable(unit IMPORTED)",
        f"set_target_properties(unit PROPERTIES IMPORTED_LOCATION {_quoted([program])})",
        "gtest_discover_tests(unit DISCOVERY_MODE PRE_TEST)",
    ]
    return [_harness(matrix, "-j", JOBS), _ctest(lines)]


def language_sides(matrix: Matrix, folder: Path) -> list[Side]:
    def rounded(numbers: Sequence[float]) -> object:
        return dict(zip(("fp32", "int8", "kl"), (f"{number:.3g}" for number in numbers), strict=True))

    def findings(folder: Path, _: str) -> object:
        metrics = json.loads((folder / "report.json").read_text())["tests"][0]["metrics"]
        return rounded(
            [*(metrics[it]["perplexity"] for it in ("fp32", "int8")), metrics["against"]["fp32"]["kl"]]
        )

    script = [sys.executable, PEERS / "perplexity.py", folder, str(WINDOWS), str(WINDOW)]
    return [
        replace(_harness(matrix, "-j", JOBS), findings=findings),
        Side("a script", [script], lambda _, output: rounded(json.loads(output.splitlines()[-1]))),
    ]


def _harness(matrix: Matrix, *flags: str) -> Side:
    def findings(folder: Path, _: str) -> object:
        verdicts = {}
        for test in json.loads((folder / "report.json").read_text())["tests"]:
            metrics = test["metrics"]
            targets = ["int8", *metrics["against"]] if "against" in metrics else []
            if targets and metrics["int8"]["cached"]:
                raise SystemExit(f"{test['name']}: the int8 model did not really run")
            counts = {target: metrics[target]["correct"] for target in targets}
            verdicts[test["name"]] = (test["outcome"] == "passed", _exact(counts))
        return verdicts

    command = [*HARNESS, "run", *flags, "--json", "report.json"]
    return Side("harness", [command], findings, matrix_file(matrix))


def _cmake_lines(matrix: Matrix) -> list[str]:
    lines = []
    for name, asset in matrix.get("assets", {}).items():
        lines.append(
            f"add_custom_target(get_{name} ALL COMMAND {_quoted(_cmake_fetch(name, asset))} VERBATIM)"
        )
    for name, test in matrix["tests"].items():
        keys = re.sub(r"\$(\w+)", r"assets/\1", json.dumps(test))
        command = test.get("command") or [sys.executable, PEERS / "model_test.py", name, keys]
        lines.append(f"add_test(NAME {name} COMMAND {_quoted(command)})")
        if "cost" in test:
            lines.append(f"set_tests_properties({name} PROPERTIES COST {test['cost']})")
    return lines


def _ctest(lines: Sequence[str], *flags: str) -> Side:
    cmake = cmake_program("cmake")
    lines = ["cmake_minimum_required(VERSION 3.25)", "project(suite NONE)", "enable_testing()", *lines]
    set_up = [[cmake, "-S", ".", "-B", "build", *(["-G", "Ninja"] if shutil.which("ninja") else [])]]
    if any(line.startswith("add_custom_target") for line in lines):
        set_up.append([cmake, "--build", "build", "-j", JOBS])
    run = [
        cmake_program("ctest"),
        "--test-dir",
        "build",
        "-j",
        JOBS,
        *flags,
        "--output-junit",
        "../junit.xml",
    ]
    return Side("CMake + CTest", [run], _junit_findings, {"CMakeLists.txt": "\n".join(lines)}, set_up)


def _pytest_by_hand(matrix: Matrix) -> Side:
    files = {name: (PEERS / name).read_text() for name in ("by_hand.py", "fetch.py", "model_test.py")}
    files["suite.json"] = json.dumps(matrix)
    # Long tests are best handed out one at a time, and short ones in xdist's usual chunks.
    chunks = ["--maxschedchunk=1"] if "assets" in matrix else []
    report = ["--junitxml=junit.xml", "-o", "junit_logging=system-out"]
    command = [*PLAIN_PYTEST, "by_hand.py", "-n", JOBS, *chunks, *report]
    return Side(
        "pytest + xdist" + (" + pooch" if "assets" in matrix else ""), [command], _junit_findings, files
    )


def _exact(counts: Mapping[str, int]) -> dict[str, int]:
    """The simulation's depends on the order of its float sums."""
    return {target: count for target, count in counts.items() if target != "quant"}


def _junit_findings(folder: Path, _: str) -> object:
    verdicts = {}
    for case in ElementTree.parse(folder / "junit.xml").iter("testcase"):
        name = case.get("name", "").removeprefix("test[").removesuffix("]")
        passed = not {"failure", "error", "skipped"} & {child.tag for child in case}
        counts = re.search(r"counts (\{.*\})", case.findtext("system-out", ""))
        verdicts[name] = (passed, _exact(json.loads(counts[1])) if counts else {})
    return verdicts


def fetch_sides(matrix: Matrix) -> list[Side]:
    def findings(folder: Path, _: str) -> object:
        return {
            file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in folder.rglob("weights*.bin")
        }

    [(name, asset)] = matrix["assets"].items()
    return [
        Side("harness", [[*HARNESS, "fetch"]], findings, matrix_file(matrix)),
        Side("CMake", [_cmake_fetch(name, asset)], findings),
        Side("pooch", [[sys.executable, PEERS / "fetch.py", name, asset["url"], asset["sha256"]]], findings),
    ]


def collection_sides(matrix: Matrix, hundreds: int) -> list[Side]:
    def findings(_: Path, output: str) -> object:
        return {"collected": sum("::" in line for line in output.splitlines())}

    source = (
        "import pytest\n"
        f"@pytest.mark.parametrize('a', range({hundreds}))\n"
        "@pytest.mark.parametrize('b', range(100))\n"
        "def test(a, b): pass\n"
    )
    return [
        Side("harness", [[*PYTEST, "--co", "matrix.yaml"]], findings, matrix_file(matrix)),
        Side("`parametrize`", [[*PLAIN_PYTEST, "--co", "test_many.py"]], findings, {"test_many.py": source}),
    ]


def start_up_sides() -> list[Side]:
    def findings(_: Path, output: str) -> object:
        return dict.fromkeys(re.findall(r"\d+ passed", output))

    files = {"test_one.py": "def test(): pass\n"}
    return [Side("harness", [PYTEST], findings, files), Side("pytest alone", [PLAIN_PYTEST], findings, files)]


def _cmake_fetch(name: str, asset: Mapping[str, str]) -> Command:
    settings = [f"-DNAME={name}", f"-DURL={asset['url']}", f"-DSHA256={asset['sha256']}"]
    return [cmake_program("cmake"), *settings, "-P", PEERS / "fetch.cmake"]


def _quoted(command: Command) -> str:
    return " ".join(f"[==[{word}]==]" for word in command)
