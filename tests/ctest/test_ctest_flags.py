"""The same flags given to real ctest and to `harness run --test-dir`."""

import shlex
from xml.etree import ElementTree

import pytest
from support.cmake import CMake, in_ctest_words, needs_cmake, write_project

pytestmark = needs_cmake

SUITE = """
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
logged(own_limit "sleep 0.4" TIMEOUT 60 LABELS slow)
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


@pytest.mark.parametrize(
    "flags",
    [
        "-LE slow",
        r"-R 'unit_\d|^query' -E clean",
        "-L unit -L gpu",
        "-LE unit -LE gpu -E 'hangs|limit'",
        "-I 2,8,3,1",
        "-I 2,,2 -R 'unit|query|time'",
        "-I 1,2 -L gpu",
        "-R 'time|broken' --repeat until-pass:3",
        "-R 'first_time|unit_a' --repeat until-fail:3",
        "-R 'broken|hangs|limit' --timeout 0.2 --repeat after-timeout:2",
        "-LE slow --stop-on-failure",
    ],
)
def test_flags_run_the_same_tests_in_the_same_order_with_the_same_verdicts(build, ours, flags):
    expected = CMake().verdicts(build, *shlex.split(flags))
    order = started(build)

    run = ours(flags)

    assert started(build) == order
    assert in_ctest_words(run.outcomes) == expected
    assert bool(run.code) == ("failed" in expected.values())


def test_rerun_failed_runs_only_the_last_failures(build, ours):
    ours("-R 'unit|broken|second' -j 2")
    started(build)

    ours("--rerun-failed")

    assert started(build) == ["broken", "second_time"]


def test_listings_run_nothing_and_name_what_ctest_names(build, ours):
    def lines(text):
        return [" ".join(line.split()) for line in text.splitlines() if line.startswith(("  ", "Total"))]

    for flags in ("-N -R query|broken", "--print-labels"):
        theirs = CMake().run("ctest", *flags.split(), cwd=build).stdout
        assert lines(ours(flags).out) == lines(theirs) != []
    assert started(build) == []


def test_output_is_shown_as_the_flags_ask(build, ours, tmp_path):
    failures = ours(f"-R 'unit_a|broken' --output-on-failure --output-junit {tmp_path / 'junit.xml'}").out
    assert "said by broken" in failures
    assert "said by unit_a" not in failures
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is None for case in cases} == {
        "unit_a": True,
        "broken": False,
    }

    assert "said by unit_a" in ours("-R unit_a -V").out
    quiet = ours("-R broken -Q")
    assert (quiet.out, bool(quiet.code)) == ("", True)


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_no_tests_decides_what_an_empty_selection_means(build, ours, action):
    flags = f"-R nothing --no-tests={action}"
    assert bool(ours(flags).code) == bool(CMake().run("ctest", *flags.split(), cwd=build).returncode)
