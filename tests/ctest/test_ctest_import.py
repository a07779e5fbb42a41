"""`harness import`: what it writes, for one build and for several, and what it refuses."""

import random
import shutil

import pytest
from support.cmake import INSTALLED, CMake, imported, needs_cmake, running, write_project

from pytest_model_matrix.cli import main
from pytest_model_matrix.ctest.round_trip import differences
from pytest_model_matrix.ctest.variants import read_variants
from pytest_model_matrix.matrix.loader import load_matrix
from pytest_model_matrix.matrix.names import as_written, bind

pytestmark = needs_cmake

AWKWARD = [
    *(
        "a",
        "b",
        "ab",
        "1",
        "10",
        "010",
        "1.20",
        "1e3",
        "-1",
        "no",
        "null",
        "~",
        "é",
        "\U0001f600",
        "a b",
        " ",
    ),
    *(
        "$",
        "$$",
        "$a",
        "${a}",
        "$root",
        "::",
        ": ",
        " #",
        "'",
        '"',
        "\\",
        ",",
        "[",
        "{",
        "}",
        "*",
        "?",
        "-",
        "&",
    ),
]


def handwritten(folder, lines):
    folder.mkdir(exist_ok=True)
    (folder / "CTestTestfile.cmake").write_text("\n".join(lines), encoding="utf-8")
    return folder


def add_test(*words):
    return f"add_test({' '.join(f'[==[{word}]==]' for word in words)})"


@pytest.mark.parametrize("seed", range(12))
def test_folding_keeps_any_names_arguments_and_order(tmp_path, capsys, seed):
    chance = random.Random(seed)

    def text():
        return "".join(chance.choices(AWKWARD, k=chance.randint(1, 2)))

    expected = {}
    for _ in range(8):
        stem, flag = chance.choice(["t", "t", text()]), text()
        sizes, modes = (
            [text() for _ in range(chance.randint(1, 4))],
            [text() for _ in range(chance.randint(1, 3))],
        )
        for size in sizes:
            for mode in modes:
                if chance.random() < 0.95:
                    arguments = [
                        "--a-rather-long-flag",
                        size,
                        f"{flag}/{mode}",
                        chance.choice([""] * 9 + ["\n\t"]),
                    ]
                    expected.setdefault(f"{stem}_{size}.{mode}", ["true", *arguments])
    # A newline that opens a bracket argument is not part of it.
    lines = [add_test(name, *(f"\n{word}" for word in command)) for name, command in expected.items()]

    imported(capsys, tmp_path / "matrix.yaml", handwritten(tmp_path / "build", lines))

    tests = running(tmp_path / "matrix.yaml")
    assert [(name, bind(test.keys.command, as_written)) for name, test in tests.items()] == [
        *expected.items()
    ]
    assert len({test.family for test in tests.values()}) < len(tests)


def test_shared_settings_become_defaults_and_templates_and_the_project_can_move(project, capsys):
    source = write_project(
        project,
        """
        foreach(model resnet vgg bert)
          add_test(NAME accuracy_${model} COMMAND python3 ${CMAKE_SOURCE_DIR}/accuracy.py --model ${model})
        endforeach()
        add_test(NAME soak COMMAND sh ${CMAKE_SOURCE_DIR}/soak.sh -I${CMAKE_BINARY_DIR}/include)
        add_test(NAME stress COMMAND sh ${CMAKE_BINARY_DIR}-other/stress.sh)
        get_property(all DIRECTORY PROPERTY TESTS)
        set_tests_properties(${all} PROPERTIES TIMEOUT 60 ENVIRONMENT LEVEL=2)
        set_tests_properties(soak stress PROPERTIES TIMEOUT 900 LABELS nightly)
        """,
    )
    text, _ = imported(capsys, source / "matrix.yaml", CMake().configure(source, source / "build"))

    assert "options:\n  build: $root/build\n  source: $root\n" in text
    assert "defaults:\n  cwd: $build\n" in text
    assert "  accuracy_$model:\n" in text
    assert "matrix: {model: [resnet, vgg, bert]}" in text
    assert "[sh, $source/soak.sh, -I$build/include]" in text
    assert "[sh, $source/build-other/stress.sh]" in text
    assert text.count("extends: nightly") == 2
    assert text.count("LEVEL") == 1
    assert str(source) not in text


def test_several_builds_give_guards_and_overrides(project, capsys):
    source = write_project(
        project,
        """
        option(WITH_INT8 "" ON)
        set(DEVICE cpu CACHE STRING "")
        add_test(NAME always COMMAND echo ${DEVICE})
        if(WITH_INT8)
          add_test(NAME int8 COMMAND true)
          set_tests_properties(always PROPERTIES LABELS int8 ENVIRONMENT INT8=1)
        else()
          add_test(NAME float COMMAND true)
        endif()
        if(WITH_INT8 AND DEVICE STREQUAL gpu)
          add_test(NAME int8_gpu COMMAND true)
        endif()
        """,
    )
    choices = [[], ["-DWITH_INT8=OFF"], ["-DDEVICE=gpu"], ["-DWITH_INT8=OFF", "-DDEVICE=gpu"]]
    builds = [CMake().configure(source, source / f"b{index}", *it) for index, it in enumerate(choices)]
    file = source / "matrix.yaml"

    text, _ = imported(capsys, file, *builds)

    assert "when: device == 'gpu' and with_int8\n" in text
    assert "when: not with_int8\n" in text
    assert list(running(file)) == ["always", "int8"]
    assert list(running(file, device="gpu")) == ["always", "int8", "int8_gpu"]
    with_int8, without = running(file)["always"], running(file, with_int8="OFF", device="gpu")["always"]
    assert (with_int8.labels, with_int8.env, with_int8.keys.command) == (
        ("int8",),
        {"INT8": "1"},
        ["echo", "cpu"],
    )
    assert (without.labels, without.env, without.keys.command) == ((), {}, ["echo", "gpu"])


def test_builds_with_equal_caches_are_told_apart_by_folder(tmp_path, capsys):
    old = handwritten(tmp_path / "old", [add_test("a", "true")])
    new = handwritten(tmp_path / "new", [add_test("a", "true"), add_test("b", "true")])

    imported(capsys, tmp_path / "matrix.yaml", old, new)

    assert list(running(tmp_path / "matrix.yaml")) == ["a"]
    assert list(running(tmp_path / "matrix.yaml", variant="new")) == ["a", "b"]


@pytest.mark.skipif(not (shutil.which("ninja") and shutil.which("cc")), reason="needs Ninja and a compiler")
def test_a_multi_config_build_is_imported_before_it_is_built(project, capsys):
    project.write("tool.c", "int main(void) { return 0; }")
    source = write_project(
        project,
        """
        enable_language(C)
        add_executable(tool tool.c)
        add_test(NAME tool COMMAND tool "two words")
        add_test(NAME speed COMMAND tool CONFIGURATIONS Release)
        """,
    )
    options = ("-GNinja Multi-Config", "-DCMAKE_CONFIGURATION_TYPES=Debug;Release")
    build = CMake().configure(source, source / "build", *options)
    file = source / "matrix.yaml"

    text, warnings = imported(capsys, file, build)

    assert "[$build/$config/tool, 'two words']" in text
    assert "not there yet" in warnings
    assert list(running(file)) == ["tool"]
    assert running(file, config="Release")["speed"].keys.command == [f"{build}/Release/tool"]
    assert main(["import", str(build), "-C", "Fast", "-o", str(source / "other.yaml")]) == 2
    assert "no configuration 'Fast'; it has Debug, Release" in capsys.readouterr().err


@pytest.mark.parametrize("version", INSTALLED)
def test_ctests_own_settings_are_honoured_or_named(project, capsys, version):
    project.write("sub/CMakeLists.txt", "add_test(NAME twin COMMAND echo second)")
    source = write_project(
        project,
        """
        set(DART_TESTING_TIMEOUT 40 CACHE STRING "")
        include(CTest)
        file(WRITE ${CMAKE_BINARY_DIR}/CTestCustom.cmake
          "set(CTEST_CUSTOM_TESTS_IGNORE ignored)\\nset(CTEST_CUSTOM_PRE_TEST true)\\nmessage(STATUS {)")
        add_test(NAME ignored COMMAND false)
        add_test(NAME twin COMMAND echo first)
        add_subdirectory(sub)
        """,
    )
    _, warnings = imported(capsys, source / "matrix.yaml", CMake(version).configure(source, source / "build"))

    matrix = load_matrix(source / "matrix.yaml")
    found = {name: it.keys.command[-1] for name, it in matrix.tests.items()}
    assert found == {"twin": "first", "twin #2": "second", "CTEST_CUSTOM_PRE_TEST": "true"}
    assert matrix.timeout == 40
    assert "several tests have is numbered (twin #2)" in warnings


def test_a_file_is_replaced_only_when_asked(tmp_path, capsys):
    build = handwritten(tmp_path / "build", [add_test("a", "true")])
    file = tmp_path / "matrix.yaml"
    file.write_text("mine")

    assert main(["import", str(build), "-o", str(file)]) == 2
    assert "--force" in capsys.readouterr().err
    assert file.read_text() == "mine"
    imported(capsys, file, build, "--force")
    assert list(running(file)) == ["a"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "not a CMake build folder"),
        ({"CMakeLists.txt": ""}, "this is a source folder"),
        ({"CMakeCache.txt": ""}, "enable_testing()"),
        ({"CTestTestfile.cmake": ""}, "CTest finds no tests"),
        ({"CTestTestfile.cmake": "add_test(a true)\ninclude(absent.cmake)"}, "absent.cmake"),
        ({"CTestTestfile.cmake": "add_test(a true)\nadd_test(b"}, "could not list the tests"),
    ],
)
def test_a_folder_that_cannot_be_imported_says_why_and_leaves_no_file(tmp_path, capsys, files, message):
    for name, text in files.items():
        (tmp_path / name).write_text(text)

    assert main(["import", str(tmp_path), "-o", str(tmp_path / "matrix.yaml")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "matrix.yaml").exists()


def test_the_self_check_sees_each_kind_of_difference(project):
    lines = [add_test(name, "echo", name) for name in ("a", "b", "c")]
    build = handwritten(project.path / "build", [*lines, "set_tests_properties(b PROPERTIES WILL_FAIL 1)"])
    file = project.write(
        "matrix.yaml",
        """
        version: 1
        defaults: {cwd: build}
        tests:
          b: {command: [echo, b]}
          a: {command: [echo, other]}
          d: {command: [echo, d]}
        """,
    )

    found = differences(file, read_variants([build], [], print), [{}])

    assert [problem.removeprefix(f"{build}: ") for problem in found] == [
        "b: will_fail is False, and in CTest True",
        "a: command is ['echo', 'other'], and in CTest ['echo', 'a']",
        "d: would run, but CTest has no such test",
        "c: is missing",
        "the tests are not in CTest's order",
    ]


def test_a_family_folds_although_each_member_has_its_own_label(tmp_path, capsys):
    lines = [
        f"add_test(run_{model} echo compare_accuracy --model {model} --batch_size 10)\n"
        f"set_tests_properties(run_{model} PROPERTIES LABELS {model})"
        for model in ("resnet", "vgg", "bert")
    ]
    build = handwritten(tmp_path / "build", lines)
    assert main(["import", str(build), "-o", str(tmp_path / "matrix.yaml")]) == 0
    assert "3 tests in 1 entries" in capsys.readouterr().out


def test_nested_loops_over_a_set_up_and_its_user_fold_into_one_entry(project, capsys):
    source = write_project(
        project,
        """
        foreach(linking shared static)
          foreach(mode rgb gray cmyk)
            foreach(quality 50 75 95)
              set(name ${linking}-${mode}-q${quality})
              add_test(NAME encode-${name} COMMAND sh enc-${linking} -${mode} -quality ${quality} ${name}.jpg)
              add_test(NAME compare-${name} COMMAND cmp ${name}.jpg expected/${mode}_${quality}.jpg)
              set_tests_properties(encode-${name} PROPERTIES FIXTURES_SETUP ${name} LABELS ${mode})
              set_tests_properties(compare-${name} PROPERTIES FIXTURES_REQUIRED ${name} TIMEOUT 9)
            endforeach()
          endforeach()
        endforeach()
        """,
    )
    text, _ = imported(capsys, source / "matrix.yaml", CMake().configure(source, source / "build"))

    tests = running(source / "matrix.yaml")
    assert (len(tests), len({test.family for test in tests.values()})) == (36, 1)
    assert "quality: [50, 75, 95]" in text
    assert tests["compare-static-gray-q75"].needs == ("encode-static-gray-q75",)
    assert len(text.splitlines()) < 30


def test_pairs_fold_although_the_first_of_each_has_its_own_flags(tmp_path, capsys):
    lines = []
    for number in range(9):
        flags = [f"-flag{it}" for it in range(number % 4)]
        lines += [
            add_test(f"encode{number}", "echo", *flags, "-outfile", f"out{number}.jpg"),
            add_test(f"encode{number}-cmp", "true", f"{number * 7919:032x}", f"out{number}.jpg"),
            f"set_tests_properties(encode{number}-cmp PROPERTIES DEPENDS encode{number})",
        ]
    text, _ = imported(capsys, tmp_path / "matrix.yaml", handwritten(tmp_path / "build", lines))

    assert "[echo, $flags, -outfile, " in text
    assert len({test.family for test in running(tmp_path / "matrix.yaml").values()}) == 1


def test_a_loop_is_not_cut_in_the_middle_of_its_body_by_the_test_before_it(tmp_path, capsys):
    lines = [add_test("stray", "cat", "a", "b")]
    for codec in ("zstd", "lz4", "gz"):
        for level in (1, 5, 9):
            lines += [
                add_test(f"pack_{codec}_{level}", "sh", "-c", f"{codec} -{level} in > {codec}{level}.z"),
                add_test(f"check_{codec}_{level}", "true", f"{codec}{level}.z"),
            ]
    text, _ = imported(capsys, tmp_path / "matrix.yaml", handwritten(tmp_path / "build", lines))

    assert ": [zstd, lz4, gz]" in text
    assert len({test.family for test in running(tmp_path / "matrix.yaml").values()}) == 2
