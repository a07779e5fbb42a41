"""What a run says while its tests are still running, and what it gives someone who debugs one."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from pytest_model_matrix.run.debugging import wrapper_fault

WAITS = '[sh, -c, "echo step one $$API_TOKEN; until [ -e go ]; do sleep 0.05; done; printf end"]'
CHATTY = '[sh, -c, "seq 300; echo $$PWD/unit.cc:12: Failure; echo 50% off; seq 300; exit 1"]'


def read_until(stream, *texts):
    said = ""
    while not all(text in said for text in texts):
        piece = os.read(stream, 4096)
        assert piece, said
        said += piece.decode()
    return said


def test_a_log_has_the_failure_and_the_slow_tests_name_before_the_run_ends(project):
    project.write("unit.cc", "")
    project.write("matrix.yaml", f'tests: {{"a::b": {{command: {CHATTY}}}, hangs: {{command: {WAITS}}}}}')
    env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.path)}
    process = project.start("-q", "--junitxml=junit.xml", env=env)

    read_until(process.stdout.fileno(), "unit.cc:12: Failure", "command: cd ", " s: hangs")
    project.write("go", "")
    out = project.finish(process).out

    assert "::error file=unit.cc,line=12,title=a%3A%3Ab%3A failed::exited with code 1%0A" in out
    assert "50%25 off" in out
    case = ElementTree.parse(project.path / "junit.xml").find(".//testcase[failure]")
    assert (case.get("classname"), case.get("name")) == ("matrix.yaml", "a::b")
    assert "unit.cc:12: Failure\n50% off" in case.findtext("failure")


def test_verbose_streams_all_output_without_secrets(project):
    project.write("matrix.yaml", f"tests: {{waits: {{command: {WAITS}}}, long: {{command: [seq, 9000]}}}}")
    words = ("run", "-V", "-O", "all.log")
    process = project.spawn("pytest_model_matrix", words, {"API_TOKEN": "hunter2hunter2"})

    out = read_until(process.stdout.fileno(), "waits: step one ***\n")
    project.write("go", "")
    out += project.finish(process).out

    assert [int(line[6:]) for line in out.splitlines() if line[6:].isdigit()] == list(range(1, 9001))
    assert "waits: end\n" in out
    log = (project.path / "all.log").read_text()
    assert "\n4500\n" in log
    assert "hunter2" not in out + log


def test_a_wrappers_finding_is_not_excused(project):
    project.write("checker", '#!/bin/sh\nshift; "$@" && exit 9').chmod(0o755)
    project.write("matrix.yaml", "tests: {a: {command: [echo, OK], pass_regex: OK, exit_code: any}}")

    run = project.harness("run", "--wrap", "./checker --error-exitcode=9")

    assert run.tests["a"]["reason"] == "checker found errors: exit code 9"
    assert "checker --error-exitcode=9 echo OK" in run.out


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_what_runs_and_is_lent_to_a_debugger(project):
    project.write("gdb", '#!/bin/sh\nprintf "(gdb) "; read answer; echo "got $answer for $2"').chmod(0o755)
    project.write("matrix.yaml", f"tests: {{setup: {{command: {WAITS}}}, a: {{command: x, needs: setup}}}}")
    words = ["run", "--wrap", "./gdb --args", "--json", "report.json"]
    assert "a debugger needs a terminal" in project.harness(*words).out

    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = project.environment() | {"TERM": "xterm"}
    command = [sys.executable, "-m", "pytest_model_matrix", *words]
    with subprocess.Popen(command, cwd=project.path, env=env, **streams) as process:
        os.close(theirs)
        try:
            read_until(ours, "running: setup (")
            project.write("go", "")
            read_until(ours, "(gdb) ")
            os.write(ours, b"run\n")
            read_until(ours, "got run for x", "1 skipped")
            process.wait()
        finally:
            process.kill()
            os.close(ours)

    tests = json.loads((project.path / "report.json").read_text())["tests"]
    assert [it["outcome"] for it in tests] == ["passed", "skipped"]


def test_a_debugger_in_batch_mode_passes_nothing_whose_exit_code_it_hides():
    assert wrapper_fault(["/bin/gdb", "-batch", "-ex", "run", "--args"], 0).outcome == "skipped"
    assert wrapper_fault(["/bin/gdb", "-batch", "-return-child-result", "-ex", "run", "--args"], 0) is None


@pytest.mark.parametrize(
    ("wrap", "code", "outcome"),
    [
        ("compute-sanitizer --error-exitcode 9", 9, "failed"),
        ("time", 128 + 11, "crashed"),
        ("gdb -batch -return-child-result -ex run --args", 255, "crashed"),
    ],
)
def test_no_key_excuses_what_a_wrapper_turns_into_an_exit_code(wrap, code, outcome):
    assert wrapper_fault(wrap.split(), code).outcome == outcome
