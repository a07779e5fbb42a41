"""Hooks, devices, presets and the other habits of a CTest user, beside real ctest."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.cmake import INSTALLED, CMake, imported, in_ctest_words, needs_cmake, write_project
from support.project import Run

from pytest_model_matrix.cli import main

pytestmark = needs_cmake


def taken(file):
    lines = file.read_text().splitlines()
    file.unlink()
    return lines


@pytest.mark.parametrize("version", INSTALLED)
def test_the_hooks_run_once_around_the_tests_and_can_fail_the_run(project, capsys, version):
    body = """
        add_test(NAME leaks COMMAND sh -c "echo leaks >> order; touch leak")
        add_test(NAME other COMMAND sh -c "echo other >> order")
        add_test(NAME ignored COMMAND false)
        file(WRITE ${CMAKE_BINARY_DIR}/CTestCustom.cmake [[
          set(CTEST_CUSTOM_TESTS_IGNORE ignored)
          set(CTEST_CUSTOM_PRE_TEST "rm -f leak" "sh -c \\"echo pre >> order\\"")
          set(CTEST_CUSTOM_POST_TEST "sh -c \\"echo post >> order && test ! -e leak\\"")]])
    """
    build = CMake(version).configure(write_project(project, body), project.path / "build")
    text, _ = imported(capsys, project.path / "matrix.yaml", build)
    assert not (build / "order").exists()
    assert text.count("needs") == 1

    for ours, theirs in (([], []), (["--test-dir", "build"], ["-R", "other"])):
        expected = CMake(version).run("ctest", *theirs, cwd=build).returncode != 0, taken(build / "order")
        assert (project.harness("run", *ours, *theirs).code != 0, taken(build / "order")) == expected
        assert expected[0] == (not theirs)
    assert project.harness("run", "--rerun-failed").outcomes["CTEST_CUSTOM_POST_TEST"] == "failed"


def test_resource_groups_get_what_ctest_gives_them(project, capsys):
    devices = {"gpus": [{"id": "0", "slots": 2}, {"id": "big", "slots": 4}], "chips": [{"id": "c"}]}
    project.write("spec.json", json.dumps({"version": {"major": 1, "minor": 0}, "local": [devices]}))
    body = """
        set(CTEST_RESOURCE_SPEC_FILE ${CMAKE_SOURCE_DIR}/spec.json)
        function(takes name)
          add_test(NAME ${name} COMMAND sh -c "env | grep ^CTEST_RESOURCE | sort > ${name}")
          set_property(TEST ${name} PROPERTY RESOURCE_GROUPS ${ARGN})
        endfunction()
        takes(nothing)
        takes(both gpus:4,chips:1 gpus:2)
        takes(twice 2,gpus:1,gpus:2)
        takes(too_much gpus:5)
        takes(unknown tpus:1)
    """
    build = CMake().configure(write_project(project, body), project.path / "build")
    expected = CMake().verdicts(build)
    told = {name: taken(build / name) for name in ("nothing", "both")}
    imported(capsys, project.path / "matrix.yaml", build)

    for flags in ([], ["--test-dir", "build"]):
        assert in_ctest_words(project.harness("run", "-j4", *flags).outcomes) == expected
        assert {name: taken(build / name) for name in told} == told
    assert list(expected.values()) == ["passed"] * 3 + ["not run"] * 2


@pytest.fixture(scope="module")
def build(module_project):
    body = """
        set(DART_TESTING_TIMEOUT 1 CACHE STRING "")
        include(CTest)
        foreach(name one two three four)
          add_test(NAME ${name} COMMAND sh -c [[test "$GREETING" = "hello child!"]])
        endforeach()
        add_test(NAME long COMMAND sleep 1.2 CONFIGURATIONS Long)
        set_tests_properties(two three PROPERTIES LABELS "b;a" TIMEOUT 9 ENVIRONMENT A=1)
    """
    configure = {"name": "dev", "binaryDir": "${sourceDir}/out/${presetName}", "environment": {"A": "hello"}}
    base = {
        "name": "base",
        "hidden": True,
        "configurePreset": "dev",
        "filter": {"include": {"name": "^t|one"}},
    }
    child = {
        "name": "child",
        "inherits": "base",
        "environment": {"GREETING": "$env{A} ${presetName}!"},
        "filter": {"exclude": {"name": "three"}},
        "execution": {"jobs": 2},
    }
    off = {"name": "off", "inherits": "base", "condition": {"type": "equals", "lhs": "a", "rhs": "b"}}
    module_project.write("more.json", json.dumps({"version": 4, "configurePresets": [configure]}))
    presets = {"version": 4, "include": ["more.json"], "testPresets": [base, child, off]}
    module_project.write("CMakePresets.json", json.dumps(presets))
    return CMake().configure(write_project(module_project, body), module_project.path / "out/dev")


def test_a_preset_gives_the_folder_the_variables_and_the_filters(module_project, build, capsys, monkeypatch):
    monkeypatch.chdir(module_project.path)

    run = module_project.harness("run", "--preset", "child")

    assert run.outcomes == CMake().verdicts(".", "--preset", "child") == {"one": "passed", "two": "passed"}
    assert main(["run", "--list-presets"]) == 0
    assert capsys.readouterr().out.split() == CMake().run("ctest", "--list-presets").stdout.split()
    assert main(["run", "--preset", "off"]) == 2
    assert "no usable test preset 'off'" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        "--tests-from-file names.txt",
        "--exclude-from-file names.txt -E one",
        "-U -I 1,1 -R four",
        "--progress --no-label-summary --test-output-size-failed 10 --test-load 99",
    ],
)
def test_the_json_listing_is_ctests(build, capsys, monkeypatch, flags):
    def tests(text):
        properties = [
            {it["name"]: it["value"] for it in test["properties"]} for test in json.loads(text)["tests"]
        ]
        return [
            (it["name"], it["command"][1:], own)
            for it, own in zip(json.loads(text)["tests"], properties, strict=True)
        ]

    monkeypatch.chdir(build)
    (build / "names.txt").write_bytes(b"two\r\n\r\nfour\r\nabsent")
    words = ["--show-only=json-v1", *shlex.split(flags)]

    assert main(["run", *words]) == 0

    assert tests(capsys.readouterr().out) == tests(CMake().run("ctest", *words).stdout) != []


def test_an_imported_matrix_takes_any_spelling_of_a_configuration_and_a_longer_timeout(
    module_project, build, capsys
):
    imported(capsys, module_project.path / "matrix.yaml", build, "-C", "Short", "-C", "Long")
    flags = ("-C", "LONG", "-R", "long", "--timeout", "60")

    assert (
        module_project.harness("run", *flags).outcomes
        == CMake().verdicts(build, *flags)
        == {"long": "passed"}
    )


@pytest.mark.parametrize("action", ["error", "ignore"])
def test_the_environment_says_what_no_tests_means(build, monkeypatch, action):
    monkeypatch.setenv("CTEST_NO_TESTS_ACTION", action)
    flags = ["--test-dir", str(build), "-R", "nothing"]
    assert bool(main(["run", *flags])) == bool(CMake().run("ctest", *flags).returncode) == (action == "error")


def test_reruns_follow_the_build_as_it_changes(project):
    def register(*lines):
        project.write("build/CTestTestfile.cmake", "\n".join(f"add_test({line})" for line in lines))

    register("a[1] false", "old false")
    out = project.harness("run", "--test-dir", "build").out
    CMake().verdicts(project.path / "build")
    register("a[1] true", "renamed false")

    line = next(it for it in out.splitlines() if "rerun: " in it and "a\\[1" in it).partition(
        "rerun: harness "
    )[2]
    assert project.harness(*shlex.split(line)).outcomes == {"a[1]": "passed"}
    again = project.harness("run", "--test-dir", "build", "--rerun-failed")
    assert (
        again.outcomes["renamed"]
        == CMake().verdicts(project.path / "build", "--rerun-failed")["renamed"]
        == "failed"
    )


def test_the_command_that_is_shown_can_be_pasted(project, capsys):
    project.write(
        "build/CTestTestfile.cmake",
        """
        add_test(t sh -c [[echo "$PWD|$A|$0"]] "it's")
        set_tests_properties(t PROPERTIES ENVIRONMENT "A=x y")
        """,
    )
    build = project.path / "build"
    [printed] = re.findall(r"^1: (.*\|it's)$", CMake().run("ctest", "-V", cwd=build).stdout, re.MULTILINE)
    for command in (["run", "-N", "-V"], ["show", "t"]):
        assert main([*command, "--test-dir", str(build)]) == 0
        line = "cd " + capsys.readouterr().out.split(" cd ")[1].splitlines()[0]
        assert subprocess.check_output(line, shell=True, text=True) == f"{printed}\n" == f"{build}|x y|it's\n"


FIXTURES = """
    add_test(start false)
    add_test(query true)
    add_test(stop true)
    add_test(mount true)
    add_test(unmount true)
    set_tests_properties(start PROPERTIES FIXTURES_SETUP db)
    set_tests_properties(stop PROPERTIES FIXTURES_CLEANUP db)
    set_tests_properties(mount PROPERTIES FIXTURES_SETUP disk)
    set_tests_properties(unmount PROPERTIES FIXTURES_CLEANUP disk)
    set_tests_properties(query PROPERTIES FIXTURES_REQUIRED "db;disk")
"""


@pytest.mark.parametrize("flags", ["-R query -FA db", "-R query -FS disk -FC db", "-R query|start -FA .*"])
def test_fixtures_are_left_out_as_by_ctest(project, flags):
    project.write("build/CTestTestfile.cmake", FIXTURES)

    run = project.harness("run", "--test-dir", "build", *flags.split())

    assert in_ctest_words(run.outcomes) == CMake().verdicts(project.path / "build", *flags.split())


def test_in_a_matrix_the_flags_for_fixtures_name_tests(project):
    project.write(
        "matrix.yaml",
        """
        tests:
          start: {command: "false"}
          makes: {command: "true"}
          query: {command: [test, -d, "${tests.makes}"], needs: start}
        """,
    )
    run = project.harness("run", "-R", "query", "-FS", "start|makes")

    assert run.outcomes == {"makes": "passed", "query": "passed"}


@pytest.mark.parametrize("flag", ["-V", "--output-on-failure"])
def test_output_and_junit_hold_what_ctests_do(project, flag):
    project.write(
        "build/CTestTestfile.cmake",
        """
        add_test([[ns::Suite::long[a::b]x]] sh -c "seq -f line-%g 3000; printf line-0 >&2; false")
        add_test(ns::quiet sh -c "seq -f line-%g 7001 7002")
        """,
    )
    build = project.path / "build"

    def told(out):
        cases = ElementTree.parse(build / "junit.xml").iter("testcase")
        failures = {case.get("name"): case.find("failure") is not None for case in cases}
        (build / "junit.xml").unlink()
        return list(dict.fromkeys(re.findall(r"\bline-\d+$", out, re.MULTILINE))), failures

    flags = (flag, "--output-junit", "junit.xml")
    lines, failures = told(CMake().run("ctest", *flags, cwd=build).stdout)

    assert told(project.harness("run", "--test-dir", "build", *flags).out) == (lines, failures)
    assert len(lines) > 3000


def test_shards_that_repeat_a_set_up_give_the_verdicts_of_one_ctest_run(project):
    users = [f"user{number}" for number in range(8)]
    project.write(
        "build/CTestTestfile.cmake",
        f"""
        add_test(start touch db)
        add_test(stop rm db)
        foreach(name {" ".join(users)})
          add_test(${{name}} sh -c "test -f db && test ${{name}} != user5")
          set_tests_properties(${{name}} PROPERTIES FIXTURES_REQUIRED db)
        endforeach()
        set_tests_properties(start PROPERTIES FIXTURES_SETUP db)
        set_tests_properties(stop PROPERTIES FIXTURES_CLEANUP db)
        """,
    )
    build, reports = project.path / "build", [str(project.path / f"{it}.json") for it in (1, 2, "all")]
    for number, report in enumerate(reports[:2], 1):
        project.harness("run", "--test-dir", "build", "--shard", f"{number}/2", "--json", report)

    assert main(["merge", *reports[:2], "--json", reports[2]]) == 1

    *parts, merged = (Run(0, "", json.loads(Path(report).read_bytes())).outcomes for report in reports)
    assert merged == CMake().verdicts(build)
    for part in parts:
        assert len(part) == 6
        assert part == CMake().verdicts(build, "-R", "|".join(part.keys() & users))
