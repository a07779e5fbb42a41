"""Real ctest beside the imported matrix, on a project that uses every test property."""

import re
from pathlib import Path

import pytest
from support.cmake import INSTALLED, CMake, imported, in_ctest_words, needs_cmake

from pytest_model_matrix.matrix.loader import load_matrix

pytestmark = needs_cmake

SUITE = Path(__file__).with_name("suite")
ENV = {"INHERITED": "mid", "GONE": "here", "LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
NOT_CARRIED = {
    *("ATTACHED_FILES", "ATTACHED_FILES_ON_FAIL", "MEASUREMENT", "PROCESSOR_AFFINITY", "FIXTURE_REPEAT_MODE"),
    *("GENERATED_RESOURCE_SPEC_FILE", "OUR_OWN_PROPERTY"),
    *("TIMEOUT_SIGNAL_GRACE_PERIOD", "TIMEOUT_SIGNAL_NAME"),
}


@pytest.mark.parametrize("version", INSTALLED)
def test_the_imported_matrix_gives_ctests_verdicts(project, capsys, version):
    cmake = CMake(version)
    build = cmake.configure(SUITE, project.path / "build dir")
    expected = cmake.verdicts(build, env=ENV)
    assert expected == {name: name.partition(".")[0].replace("_", " ") for name in expected}

    _, warnings = imported(capsys, project.path / "matrix.yaml", build)
    run = project.pytest("matrix.yaml", env=ENV)

    assert in_ctest_words(run.outcomes) == expected
    assert run.code == 1
    assert set(re.findall(r"warning: (\w+) is not carried over", warnings)) == NOT_CARRIED
    assert "CONFIGURATIONS" in warnings
    assert "RESOURCE_GROUPS has no effect" in warnings
    assert "exited with code 9" in run.tests["passed.pattern_beats_code"]["notes"][0]
    assert "DEPENDS on 'no_such_test'" in warnings
    assert "not there yet; build it before running (not_run.program)" in warnings


def test_a_build_tree_runs_with_no_matrix_file(project):
    cmake = CMake()
    build = cmake.configure(SUITE, project.path / "build")
    flags = ("-C", "Long", "-E", "^timeout")

    run = project.harness("run", "--test-dir", "build", *flags, env=ENV)

    assert in_ctest_words(run.outcomes) == cmake.verdicts(build, *flags, env=ENV)
    assert run.outcomes["passed.other_configuration"] == "passed"


def test_properties_that_do_not_change_a_verdict_are_carried_too(project, capsys):
    build = CMake().configure(SUITE, project.path / "build")
    text, _ = imported(capsys, project.path / "matrix.yaml", build)
    matrix = load_matrix(project.path / "matrix.yaml")

    plain = matrix.tests["passed.plain"]
    assert (set(plain.labels), plain.cost, plain.threads) == ({"quick", "RUN_TYPE=NIGHTLY"}, 2.5, 2)
    assert matrix.tests["failed.plain"].serial
    assert matrix.tests["passed.no_limit"].timeout == 0
    assert matrix.tests["passed.user"].locks == ("db",)
    assert matrix.tests["passed.in_subfolder"].labels == ("from_folder",)
    assert matrix.jobs == 1
    assert "matrix: {size: [1, 8, 64], mode: [fast, exact]}" in text


def test_the_suite_uses_every_property_that_cmake_documents():
    documented = CMake().run("cmake", "--help-manual", "cmake-properties").stdout
    section = documented.split("\nProperties on Tests\n")[1].split("\nProperties on ")[0]
    properties = re.findall(r"^([A-Z_]+)\n-+$", section, re.MULTILINE)
    used = set(re.findall(r"\w+", (SUITE / "CMakeLists.txt").read_text(encoding="utf-8")))

    assert len(properties) > 20
    assert set(properties) <= used
