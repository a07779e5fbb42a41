"""The same flags given to real ctest and to `harness run --test-dir`."""

import shlex
import shutil
from xml.etree import ElementTree

import pytest
from support.cmake import CMake, imported, in_ctest_words, needs_cmake, write_project

from pytest_model_matrix.cli import main

pytestmark = needs_cmake

SUITE = """
set(DART_TESTING_TIMEOUT 100 CACHE STRING "")
include(CTest)
function(logged name script)
  add_test(NAME ${name} COMMAND sh -c "echo ${name} >> ran && echo said by ${name} && ${script}")
  if(ARGN)
    set_tests_properties(${name} PROPERTIES ${ARGN})
  endif()
endfunction()

logged(unit_a true LABELS unit)
logged(unit_d true)
set_property(TEST unit_d PROPERTY LABELS unit gpu)
logged(setup true FIXTURES_SETUP db)
logged(query1 true FIXTURES_REQUIRED db LABELS gpu)
logged(cleanup true FIXTURES_CLEANUP db)
logged(broken false LABELS RUN_TYPE=NIGHTLY)
logged(second_time "test $(grep -c second_time ran) = 2")
logged(first_time "test $(grep -c first_time ran) = 1")
logged(off true DISABLED ON)
logged(hangs_once "test $(grep -c hangs_once ran) = 2 || exec sleep 60" LABELS slow)
logged(own_limit "sleep 0.5" TIMEOUT 60 LABELS slow)
"""


@pytest.fixture(scope="module")
def build(module_project):
    return CMake().configure(write_project(module_project, SUITE), module_project.path / "build")


def started(build):
    """The tests that have started since the last look, in order."""
    log = build / "ran"
    names = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return names


@pytest.fixture
def ours(module_project, build):
    started(build)
    return lambda flags: module_project.harness("run", "--test-dir", build, *shlex.split(flags))


def listed(text):
    return [line for line in text.splitlines() if line.startswith(("  ", "Total"))]


@pytest.mark.parametrize(
    "flags",
    [
        "-N",
        r"-N -R 'unit_\d|^query' -E clean",
        "-N -L unit -L gpu",
        "-N -LE unit -LE gpu -E 'own|hangs{1}'",
        "-N -I 2,8,3,1",
        "-N -I 2,,2 -R 'unit|query|time'",
        "-N -I 2,3 -L 'gpu|slow'",
        "-N -I numbers.txt",
        "--print-labels",
    ],
)
def test_selection_flags_list_what_ctest_lists(build, capsys, monkeypatch, flags):
    monkeypatch.chdir(build)
    (build / "numbers.txt").write_text("0,0,0,2,7\n")
    started(build)

    assert main(["run", *shlex.split(flags)]) == 0

    assert listed(capsys.readouterr().out) == listed(CMake().run("ctest", *shlex.split(flags)).stdout) != []
    assert started(build) == []


@pytest.mark.parametrize(
    "flags",
    [
        "-LE slow -E off --stop-on-failure",
        "-R 'time|broken' --repeat until-pass:3",
        "-R 'first_time|unit_a' --repeat until-fail:3",
        "-R 'broken|hangs|limit' --timeout 0.3 --repeat after-timeout:2",
    ],
)
def test_flags_run_the_same_tests_in_the_same_order_with_the_same_verdicts(build, ours, flags):
    expected = CMake().verdicts(build, *shlex.split(flags))
    order = started(build)

    run = ours(flags)

    assert started(build) == order
    assert in_ctest_words({name: run.outcomes[name] for name in order}) == expected
    assert run.code == 1


def test_a_failure_is_shown_reported_and_run_again(build, ours):
    shutil.rmtree(build / ".pytest_cache", ignore_errors=True)

    out = ours("-R 'unit_a|broken' -j2 --output-on-failure --output-junit junit.xml").out

    assert "said by broken" in out
    assert "said by unit_a" not in out
    cases = ElementTree.parse(build / "junit.xml").iter("testcase")
    assert {it.get("name"): it.find("failure") is None for it in cases} == {"unit_a": True, "broken": False}

    started(build)
    again = ours("--rerun-failed -Q")
    assert (started(build), again.out, again.code) == (["broken"], "", 1)


def test_verbose_shows_the_output_of_a_pass(ours):
    assert "said by unit_a" in ours("-R unit_a -V").out


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_no_tests_decides_what_an_empty_selection_means(build, action):
    flags = ["--test-dir", str(build), "-R", "nothing", f"--no-tests={action}"]
    assert bool(main(["run", *flags])) == bool(CMake().run("ctest", *flags).returncode) == (action == "error")


def test_the_configuration_flag_reaches_an_imported_matrix(project, capsys):
    source = write_project(project, "add_test(a true)\nadd_test(NAME b COMMAND true CONFIGURATIONS Long)")
    file = source / "matrix.yaml"
    imported(capsys, file, CMake().configure(source, source / "build"), "-C", "Short", "-C", "Long")

    for config, line in (("Short", "  Test #2: b (Disabled)"), ("Long", "  Test #2: b")):
        main(["run", str(file), "-N", "-C", config])
        assert line in listed(capsys.readouterr().out)


def test_a_random_order_keeps_ctests_verdicts_and_comes_again_with_its_seed(build, ours):
    flags = "-R 'unit|query|broken' --schedule-random"
    expected = CMake().verdicts(build, *shlex.split(flags))
    usual = ["unit_a", "unit_d", "setup", "query1", "cleanup", "broken"]
    started(build)

    assert ours(f"{flags} --schedule-random-seed 1").outcomes == expected
    order = started(build)
    assert order != usual
    assert [name for name in order if name in usual[2:5]] == usual[2:5]
    ours(f"{flags} --schedule-random-seed 1")
    assert started(build) == order
