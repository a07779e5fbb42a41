"""Tests that misbehave and runners that are stopped, through real pytest runs."""

import os
import shutil
import signal
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from support.jobs import KINDS
from support.processes import STUBBORN_TREE, living, read_pids, wait_until

CONFTEST = """
from unruly_kinds import Steps, act

from pytest_model_matrix.kinds import Kind

def pytest_matrix_kinds():
    return [Kind("unruly", Steps, act, preload=("numpy", "onnxruntime"))]
"""

# In protobuf's text format, which needs no slow `import onnx`.
ENDLESS_MODEL = """
ir_version: 8 opset_import {version: 17}
graph {
  name: "endless"
  initializer {name: "trips" data_type: 7 int64_data: 9000000000000000000}
  initializer {name: "start" data_type: 1 float_data: 0}
  node {
    op_type: "Loop" input: ["trips", "", "start"] output: "end"
    attribute {name: "body" type: GRAPH g {
      name: "body"
      node {op_type: "Identity" input: "go" output: "go_on"}
      node {op_type: "Neg" input: "x" output: "y"}
      input [{name: "trip" type {tensor_type {elem_type: 7 shape {}}}}, {name: "go" BOOL}, {name: "x" FLOAT}]
      output [{name: "go_on" BOOL}, {name: "y" FLOAT}]
    }}
  }
  output {name: "end" FLOAT}
}
"""

STUCK = """
version: 1
tests:
  onnx_loop: {kind: unruly, steps: [loop_in_onnxruntime], timeout: 0.5}
  holds_the_gil: {script: stuck.py, timeout: 2}
  fine: {kind: unruly}
"""

UNRULY = r"""
  stubborn: {command: [sh, stubborn.sh], timeout: 0.5, cost: 9}
  leftover: {command: [sh, -c, "sleep 600 & echo $! > leftover"]}
  segfault: {kind: unruly, steps: [segfault]}
  killed: {kind: unruly, steps: [get_killed]}
  silent: {kind: unruly, steps: [vanish]}
  garbage: {command: [sh, -c, 'cat; printf "a\377\000\033[2J\007z"; exit 1'], fail_regex: z}
  flood: {script: flood.py, pass_regex: first.*last, fail_regex: "NEEDLE", cost: 9}
"""

# FLOOD_MB=2000 tries it at full size, which takes a slow disk 20 s.
FLOOD_MB = int(os.environ.get("FLOOD_MB", "400"))
FLOOD = f"""
import os
block = b"0123456789abcde\\n" * 62_500
for part in [b"first\\n", *[block] * {FLOOD_MB // 2}, b"NEEDLE\\n", *[block] * {FLOOD_MB // 2}, b"last\\n"]:
    os.write(1, part)
"""

MEMORY_REPORT = """
def pytest_unconfigure():
    status = open("/proc/self/status").read()
    open("peak", "w").write(status.partition("VmHWM:")[2].split()[0])
"""


def write_stuck_project(project, more_tests=""):
    from google.protobuf import text_format

    from pytest_model_matrix.models.proto import ModelProto

    text = ENDLESS_MODEL
    for name, number in {"BOOL": 9, "FLOAT": 1}.items():
        text = text.replace(name, f"type {{tensor_type {{elem_type: {number} shape {{}}}}}}")
    (project.path / "endless.onnx").write_bytes(text_format.Parse(text, ModelProto()).SerializeToString())
    shutil.copy(KINDS, project.path)
    project.write("conftest.py", CONFTEST + MEMORY_REPORT)
    project.write("stuck.py", "sum(range(10**15))")
    project.write("matrix.yaml", STUCK + more_tests)


def check_stuck_tests(run):
    loop, script = run.tests["onnx_loop"], run.tests["holds_the_gil"]
    assert (loop["outcome"], script["outcome"], run.outcomes["fine"]) == ("timeout", "timeout", "passed")
    assert loop["reason"].startswith("timed out after 0.5 s, in the stage 'loop_in_onnxruntime'")
    assert "in loop_in_onnxruntime" in loop["reason"]
    assert 'stuck.py", line 1' in script["reason"]
    assert run.code == 1


@pytest.fixture(scope="module")
def unruly(module_project):
    write_stuck_project(module_project, UNRULY)
    module_project.write("stubborn.sh", STUBBORN_TREE)
    module_project.write("flood.py", FLOOD)
    run = module_project.pytest("--matrix-jobs=3", "--junitxml=junit.xml")
    # Removed at once, or writing it to disk would slow the tests that follow.
    flood = run.tests["flood"]
    flood["log_size"] = os.path.getsize(flood["log"])
    os.remove(flood["log"])
    return run


def test_a_test_stuck_in_native_code_costs_that_one_test(unruly):
    check_stuck_tests(unruly)


def test_the_same_holds_under_xdist(project):
    write_stuck_project(project)
    check_stuck_tests(project.pytest("-n2"))


def test_nothing_survives_a_timeout_or_a_pass(unruly, module_project):
    assert (unruly.outcomes["stubborn"], unruly.outcomes["leftover"]) == ("timeout", "passed")
    assert (
        living(read_pids(module_project.path / "pids", 4) + read_pids(module_project.path / "leftover")) == []
    )
    assert "killed 1 leftover process: sleep" in unruly.out


def test_each_way_of_dying_is_reported_as_itself(unruly):
    for name, words in {
        "segfault": "SIGSEGV",
        "killed": "SIGKILL",
        "silent": "before giving a result",
    }.items():
        assert unruly.outcomes[name] == "crashed"
        assert words in unruly.tests[name]["reason"]


def test_a_flood_of_output_is_searched_whole_in_flat_memory(unruly, module_project):
    flood = unruly.tests["flood"]
    assert (flood["outcome"], flood["reason"]) == ("failed", "fail_regex 'NEEDLE' matched: NEEDLE")
    assert flood["log_size"] > FLOOD_MB * 10**6
    assert (flood["output"][:6], flood["output"][-5:]) == ("first\n", "last\n")
    assert os.path.basename(flood["log"]) in unruly.out
    assert int((module_project.path / "peak").read_text()) < 250_000  # kB
    assert flood["peak_memory"] < 50 * 10**6


def test_any_bytes_leave_the_terminal_and_the_junit_file_sound(unruly, module_project):
    assert unruly.tests["garbage"]["output"] == r"a\xff\x00\x1b[2J\x07z"
    assert not {"\0", "\a", "\x1b"} & set(unruly.out)
    cases = ElementTree.parse(module_project.path / "junit.xml").findall(".//testcase")
    assert len(cases) == len(unruly.tests) == 10


LONG_RUN = """
version: 1
tests:
  long: {command: [sh, long.sh]}
  queued: {command: ["true"], after: long}
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name)
def test_a_stopped_runner_leaves_nothing_running_and_nothing_reads_as_passed(project, number):
    project.write("long.sh", "trap 'exit 0' TERM; (setsid sleep 600 & echo $! $$ > pids); sleep 600 & wait")
    project.write("matrix.yaml", LONG_RUN)
    runner = project.start("--junitxml=junit.xml")
    pids = read_pids(project.path / "pids", 2) + [it.pid for it in psutil.Process(runner.pid).children(True)]
    os.killpg(runner.pid, number)  # as a terminal does
    run = project.finish(runner)
    assert run.code != 0
    if number == signal.SIGKILL:
        wait_until(lambda: not living(pids))
        return
    assert living(pids) == []
    assert run.outcomes["long"] == "interrupted"
    assert "passed" not in run.outcomes.values()
    cases = ElementTree.parse(project.path / "junit.xml").findall(".//testcase")
    assert cases
    assert all({"failure", "error", "skipped"} & {child.tag for child in case} for case in cases)


SERVER = """
version: 1
tests:
  start: {command: [sh, -c, "setsid sleep 600 & echo $! > pid"]}
  first: {command: [sh, alive.sh], needs: start}
  second: {command: [sh, -c, "sh alive.sh && exit 7"], needs: start, after: first}
  third: {command: ["true"], needs: start, after: second}
  stop: {command: [sh, -c, "sh alive.sh && kill $(cat pid)"], cleans_up: start}
"""


def test_a_server_lives_until_its_clean_up_although_a_user_fails_under_x(project):
    project.write("alive.sh", "grep -q 'State:.[RSD]' /proc/$(cat pid)/status")
    project.write("matrix.yaml", SERVER)
    run = project.pytest("-x")
    assert [run.outcomes[name] for name in ("start", "first", "stop")] == ["passed"] * 3
    assert run.tests["second"]["reason"] == "exited with code 7"
    assert living(read_pids(project.path / "pid")) == []


ODD_NAMES = """
version: 1
tests:
  "a::b/../c[1]": {command: [sh, meet.sh, $out]}
  "a::b/../c(1)": {command: [sh, meet.sh, $out]}
"""


def test_odd_names_and_simultaneous_runs_each_get_their_own_out(project):
    project.write("meet.sh", 'echo "$1" >> outs; while [ $(wc -l < outs) -lt 4 ]; do sleep 0.01; done')
    project.write("matrix.yaml", ODD_NAMES)
    runners = [project.start("--matrix-jobs=2") for _ in range(2)]
    assert [project.finish(runner).code for runner in runners] == [0, 0]
    outs = {Path(line).resolve() for line in (project.path / "outs").read_text().splitlines()}
    assert len(outs) == 4
    assert all(out.is_dir() and out.is_relative_to(project.path / ".harness") for out in outs)
