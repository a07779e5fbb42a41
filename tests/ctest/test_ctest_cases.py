"""`cases`: real GoogleTest and Catch2 programs, imported, changed afterwards, and run beside ctest."""

import shutil
from pathlib import Path

import pytest
from support.cmake import CMake, imported, in_ctest_words, needs_cmake, running, write_project

from pytest_model_matrix.cli import main
from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.kinds.command.cases import CaseProgram
from pytest_model_matrix.matrix.loader import load_matrix
from pytest_model_matrix.store.cache import Cache

HEADERS = ("/usr/include/gtest/gtest.h", "/usr/include/catch2/catch.hpp")
pytestmark = [
    needs_cmake,
    pytest.mark.skipif(
        not (shutil.which("c++") and all(Path(it).exists() for it in HEADERS)),
        reason="needs a compiler, GoogleTest and Catch2",
    ),
]

# Compiling is slow, so both programs take their cases from a file: a line is a name and how the case ends.
READER = """
#include <fstream>
#include <string>
template <class Add> int each_case(const char *file, Add add) {
  std::ifstream lines(std::string(FOLDER "/") + file);
  for (std::string end, name; lines >> end && std::getline(lines >> std::ws, name);) add(name, end);
  return 0;
}
"""
GTEST = """
#include <gtest/gtest.h>
struct Listed : testing::Test {
  std::string end;
  explicit Listed(std::string end) : end(end) {}
  void TestBody() override {
    if (end == "skip") GTEST_SKIP();
    if (end == "noisy") puts("[  SKIPPED ] a step");
    EXPECT_TRUE(end == "pass");
  }
};
int added = each_case("gtest.txt", [](std::string name, std::string end) {
  testing::RegisterTest("Listed", name.c_str(), NULL, NULL, __FILE__, 1, [=] { return new Listed(end); });
});
struct Sizes : testing::TestWithParam<int> {};
TEST_P(Sizes, Even) { EXPECT_TRUE(GetParam() % 2 == 0); }
INSTANTIATE_TEST_SUITE_P(Some, Sizes, testing::Values(8, 13));
template <class T> struct Typed : testing::Test {};
TYPED_TEST_SUITE(Typed, testing::Types<int>);
TYPED_TEST(Typed, Works) {}
TEST(Other, Narrow) {}
"""
CATCH2 = """
#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_FAST_COMPILE
#define CATCH_CONFIG_DISABLE_MATCHERS
#include <catch2/catch.hpp>
int added = each_case("catch2.txt", [](std::string name, std::string end) {
  void (*passes)() = [] {}, (*fails)() = [] { FAIL(); };
  Catch::AutoReg(Catch::makeTestInvoker(end == "pass" ? passes : fails), {__FILE__, 1}, "", {name, ""});
});
"""
PROJECT = """
enable_language(CXX)
find_package(GTest REQUIRED)
find_package(Catch2 REQUIRED)
include(GoogleTest)
include(Catch)
add_compile_definitions(FOLDER="${CMAKE_SOURCE_DIR}")
add_executable(unit unit.cc)
target_link_libraries(unit GTest::gtest_main)
gtest_discover_tests(unit DISCOVERY_TIMEOUT 60 TEST_FILTER -Other.* PROPERTIES LABELS quick)
gtest_discover_tests(unit DISCOVERY_TIMEOUT 60 TEST_FILTER Other.* TEST_PREFIX narrow: EXTRA_ARGS --seed=1)
add_executable(spec spec.cc)
catch_discover_tests(spec)
"""


def build_with(project, gtest, catch2):
    project.write("gtest.txt", "\n".join(gtest))
    project.write("catch2.txt", "\n".join(catch2))
    build = project.path / "build"
    for program in ("unit", "spec"):  # linking again has CMake list the cases again
        (build / program).unlink(missing_ok=True)
    done = CMake().run("cmake", "--build", build)
    assert done.returncode == 0, done.stdout
    return build


@pytest.fixture(scope="module")
def build(module_project):
    module_project.write("unit.cc", READER + GTEST)
    module_project.write("spec.cc", READER + CATCH2)
    CMake().configure(write_project(module_project, PROJECT), module_project.path / "build")
    return build_with(module_project, ["pass Old"], ["pass an old case"])


def test_an_imported_matrix_follows_its_programs(module_project, build, capsys, monkeypatch):
    monkeypatch.chdir(module_project.path)
    monkeypatch.setenv("HARNESS_CACHE", str(module_project.cache))
    text, warnings = imported(capsys, module_project.path / "matrix.yaml", build)
    imported(capsys, module_project.path / "frozen.matrix.yaml", build, "--flat")
    assert (text.count("cases: gtest"), text.count("cases: catch2"), warnings) == (2, 1, "")
    assert "Old" not in text
    assert main(["check"]) == 0  # which remembers the listings

    gtest = ["fail Renamed", "pass New", "skip Skips", "fail DISABLED_Off"]
    build_with(module_project, gtest, ["pass a, [b] and $c", "fail a new case"])
    run = module_project.harness("run")

    assert in_ctest_words(run.outcomes) == CMake().verdicts(build)
    assert [name for name, outcome in run.outcomes.items() if outcome == "failed"] == [
        *("Listed.Renamed", "Some/Sizes.Even/13", "a new case")
    ]
    frozen = module_project.harness("run", "frozen.matrix.yaml", "-R", "Old|old")
    assert ["ran no case" in it["reason"] for it in frozen.tests.values()] == [True, True]
    assert main(["check", "frozen.matrix.yaml", "--test-dir", "build"]) == 1
    said = capsys.readouterr().out
    assert "Listed.Old: would run, but CTest has no such test" in said
    assert "a new case: is missing" in said
    assert main(["check", "--test-dir", "build"]) == 0


def test_no_name_and_no_output_hides_a_failing_case(project, module_project, build):
    gtest = ["pass net", "fail net-50", "fail two words", "fail a:b", "noisy noisy"]
    module_project.write("gtest.txt", "\n".join(gtest))
    module_project.write("catch2.txt", "fail first\nfail second\npass last")
    # As a main() of the project's own does.
    project.write("main", 'echo "Loading run $$."; echo "  from a folder"; "$@" || exit 1; echo Done.')
    project.write(
        "matrix.yaml",
        f"""
        defaults: {{case_name: $case}}
        tests:
          unit: {{cases: gtest, case_filter: Listed.*, command: [sh, main, {build}/unit]}}
          spec: {{cases: catch2, command: [sh, main, {build}/spec]}}
          none: {{cases: catch2, case_filter: last, case_name: no $case, command: [sh, main, {build}/spec],
                 args: "[absent]"}}
        """,
    )
    failing = [
        "no last",
        "Listed.net-50",
        "Listed.two words",
        "Listed.a:b",
        "Listed.noisy",
        "first",
        "second",
    ]

    outcomes = project.pytest().outcomes

    assert outcomes == {"Listed.net": "passed", "last": "passed", **dict.fromkeys(failing, "failed")}


def test_a_tie_finds_the_cases_of_a_row_and_misses_a_case_that_is_gone(project, build):
    text = f"""
        tests:
          unit: {{cases: gtest, case_filter: Other.*, command: {build}/unit, matrix: {{n: [1]}}, args: $n}}
          guarded: {{cases: gtest, command: ./absent, when: "false"}}
          last: {{command: "true", needs: "NAME"}}
    """
    file = project.write("matrix.yaml", text.replace("NAME", "unit[1]"))
    assert running(file)["last"].needs == ("unit[1][Other.Narrow]",)

    with pytest.raises(MatrixError, match="no test is named"):
        load_matrix(project.write("matrix.yaml", text.replace("NAME", "unit[1][Other.Gone]")))


def test_overrides_and_ties_reach_the_cases(project, build):
    file = project.write(
        "matrix.yaml",
        f"""
        tests:
          unit: {{cases: gtest, case_filter: Some/*, command: {build}/unit, env: {{ID: $case_id}}}}
          last: {{command: "true", needs: unit}}
        overrides:
          - {{match: unit, set: {{timeout: 5, labels: all}}}}
          - {{match: "unit[*/13]", set: {{timeout: 9}}}}
        """,
    )
    tests = running(file)

    assert tests.pop("last").needs == tuple(tests)
    assert {name: (it.timeout, it.labels, it.env["ID"]) for name, it in tests.items()} == {
        "unit[Some/Sizes.Even/8]": (5, ("all",), "Some/Sizes.Even/0"),
        "unit[Some/Sizes.Even/13]": (9, ("all",), "Some/Sizes.Even/1"),
    }


def test_a_program_that_gives_no_cases_is_one_red_test(project, build):
    project.write(
        "matrix.yaml",
        f"""
        tests:
          unbuilt: {{cases: gtest, command: ./absent, will_fail: true}}
          crashes: {{cases: catch2, command: [sh, -c, "echo why; kill -SEGV $$$$"]}}
          filtered: {{cases: gtest, command: {build}/unit, case_filter: Nothing.*}}
          guarded: {{cases: gtest, command: ./absent, when: "false"}}
          user: {{command: "true", needs: "unbuilt[A.b]"}}
        overrides: [{{match: "unbuilt[A.b]", set: {{timeout: 1}}}}]
        """,
    )
    run = project.pytest()

    errors = dict.fromkeys(["unbuilt", "crashes", "filtered"], "error")
    assert run.outcomes == {**errors, "guarded": "skipped", "user": "blocked"}
    assert "is it built?" in run.tests["unbuilt"]["reason"]
    assert "why" in run.tests["crashes"]["reason"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("cases: gtest, command: $out/unit", "put the rest in 'args'"),
        ("cases: gtest, command: unit, case_name: same", "must use $case"),
        ("cases: gtest, command: unit, args: --gtest_filter=A.b", "put it in 'case_filter'"),
        ("command: unit, case_filter: A.*", "needs 'cases: gtest'"),
    ],
)
def test_mistakes_are_named(project, keys, message):
    with pytest.raises(MatrixError) as caught:
        load_matrix(project.write("matrix.yaml", f"tests: {{unit: {{{keys}}}}}"))
    assert message in str(caught.value)


def test_a_program_is_asked_again_only_when_it_is_written_again(tmp_path):
    def listed(script, case=None):
        if case:
            (tmp_path / "unit").write_text(
                f'[ "$1" = --gtest_list_tests ] && echo >> asked && printf "A.\\n  {case}\\n"'
            )
        cases = CaseProgram("gtest", ["sh", script], str(tmp_path)).cases(Cache(tmp_path / "cache"))
        return [it.name for it in cases], len((tmp_path / "asked").read_text())

    (tmp_path / "wrapper").write_text('exec sh unit "$@"')

    assert listed("unit", "one") == listed("unit") == (["A.one"], 1)
    assert listed("unit", "two") == (["A.two"], 2)
    assert listed("wrapper", "three") == (["A.three"], 3)
    assert listed("wrapper", "four") == (["A.four"], 4)


def test_a_carriage_return_in_a_value_loses_no_later_case(tmp_path):
    (tmp_path / "unit").write_text(
        r"printf 'A.\r\n  b/0  # GetParam() = x\ry\r\n  b/1  # GetParam() = z\r\n'"
    )

    cases = CaseProgram("gtest", ["sh", "unit"], str(tmp_path)).cases()

    assert [case.name for case in cases] == ["A.b/0", "A.b/z"]
