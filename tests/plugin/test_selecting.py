import json

import pytest

MATRIX = """
    opt_in: [NIGHTLY, RUN_TYPE=WEEKLY]
    defaults: {command: ["true"]}
    tests:
      plain: {labels: [smoke, skip]}
      night: {labels: NIGHTLY, needs: setup}
      week: {labels: RUN_TYPE=WEEKLY}
      setup: {labels: NIGHTLY}
      tidy: {labels: NIGHTLY, cleans_up: setup}
      "a::b.c[1]": {}
"""
USUAL = {"plain", "a::b.c[1]"}
NIGHT = {"night", "setup", "tidy"}


@pytest.fixture(scope="module")
def labelled(module_project):
    module_project.write("matrix.yaml", MATRIX)
    return module_project


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-m", "not NIGHTLY"], USUAL),
        (["-m", "NIGHTLY", "-k", "not setup", "--strict-markers"], NIGHT),
        (["--matrix-label", "RUN_TYPE=WEEKLY", "--matrix-label", "smoke"], {"week", "plain"}),
        (["--matrix-with", "NIGHTLY", "--matrix-exclude-label", "smoke"], NIGHT | {"a::b.c[1]"}),
        (["matrix.yaml::night", "matrix.yaml::a::b.c[1]"], NIGHT | {"a::b.c[1]"}),
    ],
)
def test_selection_runs_exactly_these(labelled, arguments, expected):
    run = labelled.pytest(*arguments)
    assert run.outcomes == dict.fromkeys(expected, "passed")
    assert run.code == 0


def test_opt_in_tests_are_withheld_and_counted(labelled):
    run = labelled.pytest()
    assert run.outcomes == dict.fromkeys(USUAL, "passed")
    assert set(run.report["withheld"]) == NIGHT | {"week"}
    assert "3 opt-in tests withheld; to run them too, add --matrix-with NIGHTLY" in run.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--matrix-label", "NIGHTY"], "no test has the label 'NIGHTY' (did you mean 'NIGHTLY'?)"),
        (["--matrix-define", "linx=true"], "no such option (did you mean 'linux'?)"),
        (["--matrix-shard", "0/2"], "expected I/N"),
        (["--matrix-html=page.html", "--matrix-baseline=lost.json"], "lost.json: cannot be read"),
    ],
)
def test_a_misspelt_selection_is_an_error(labelled, arguments, message):
    run = labelled.pytest(*arguments)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert message in run.out
    assert run.report["problems"] or set(run.outcomes.values()) == {"interrupted"}


def test_a_run_in_which_nothing_executed_fails(project):
    project.write("matrix.yaml", "tests: {a: {command: x, when: windows}, b: {command: ls, cleans_up: a}}")
    run = project.pytest()
    assert (run.code, run.outcomes) == (1, {"a": "skipped", "b": "passed"})
    assert "a: skipped: when: windows" in run.out
    assert "no test executed" in run.out


def test_last_failed_reruns_a_blocked_consumer_and_what_it_needs(project):
    project.write(
        "matrix.yaml",
        """
        tests:
          base: {command: ["true"]}
          make[1]: {command: [cp, fixed, $out], needs: base}
          use: {command: [cat, "${tests.make[1]}/fixed"]}
          other: {command: ["true"]}
        """,
    )
    assert project.pytest().outcomes["use"] == "blocked"
    project.write("fixed", "")
    assert "no such option" in project.pytest("matrix.yaml", "--lf", "--matrix-define=typo=1").out
    assert project.pytest("--lf").outcomes == dict.fromkeys(["base", "make[1]", "use"], "passed")


def test_plans_and_marks_start_nothing(project):
    project.write("matrix.yaml", "tests: {a: {command: [touch, ran]}, b: {command: [sleep, 60]}}")
    assert "<MatrixItem a>" in project.pytest("--co").out
    assert project.pytest("--setup-plan").code == 0
    project.write(
        "conftest.py",
        """
        import pytest
        def pytest_collection_modifyitems(items):
            items[0].add_marker(pytest.mark.skipif(True, reason="marked"))
            items[1].add_marker(pytest.mark.timeout(0.1))
        """,
    )
    assert project.pytest().outcomes == {"a": "skipped", "b": "timeout"}
    assert not (project.path / "ran").exists()


def test_an_included_file_is_not_collected_alone(project):
    project.write("matrix.yaml", "include: [a/a.matrix.yaml]\ntemplates: {t: {command: ['true']}}")
    project.write("a/a.matrix.yaml", "tests: {a: {extends: t}}")
    project.write("sub/b.matrix.yml", "tests: {b: {command: ['true']}}")
    run = project.pytest()
    assert {test["nodeid"] for test in run.report["tests"]} == {"matrix.yaml::a", "sub/b.matrix.yml::b"}
    assert run.code == 0


def test_a_broken_matrix_shows_its_mistakes_without_a_traceback(project):
    project.write("matrix.yaml", "tests:\n  a: {command: x, timout: 1}")
    run = project.pytest()
    assert "matrix.yaml:2:19: tests.a: unknown key 'timout'" in run.out
    assert "pytest_model_matrix/" not in run.out
    assert run.code != 0
    assert run.report["problems"]


def test_every_test_is_in_one_shard_whatever_the_seed_history_and_guards(project):
    project.write("test_ordinary.py", "def test_a(): assert 1\ndef test_b(): assert 2")
    project.write(
        "matrix.yaml",
        """
        defaults: {command: ["true"], cost: 1}
        tests:
          long: {cost: 400}
          guarded: {when: linux, needs: base}
          base: {}
        """,
    )
    shards = []
    for index in range(1, 6):
        project.write(".harness/history.json", json.dumps({"matrix.yaml::base": 1000 * index}))
        guard = f"--matrix-define=linux={index % 2}"
        shards.append(project.pytest(f"--matrix-shard={index}/5", guard, env={"PYTHONHASHSEED": str(index)}))
    assert [run.code for run in shards] == [0] * 5
    assert sorted(sorted(run.tests) for run in shards) == [
        [],
        ["base", "guarded"],
        ["long"],
        ["test_ordinary.py::test_a"],
        ["test_ordinary.py::test_b"],
    ]
    assert len({run.report["shard"]["fingerprint"] for run in shards}) == 1
    assert "it is empty" in shards[-1].out


def test_files_that_include_each_other_do_not_hide_each_other(project):
    project.write("a.matrix.yaml", "include: b.matrix.yaml")
    project.write("b.matrix.yaml", "include: a.matrix.yaml")
    assert "a cycle in include" in project.pytest().out


def test_matrices_outside_the_root_folder_keep_their_tests_apart(project):
    project.write("settings/pytest.ini", "[pytest]")
    for folder in "xy":
        project.write(f"{folder}/matrix.yaml", "tests: {a: {command: [mkdir, $out/once]}}")
    run = project.pytest("-c", "settings/pytest.ini", "x", "y")
    assert [test["outcome"] for test in run.report["tests"]] == ["passed", "passed"]


def test_a_path_among_the_options_moves_neither_the_run_folder_nor_the_plan(project):
    project.write("matrix.yaml", "tests: {$n: {command: ['true'], matrix: {n: [a, b]}}}")
    first = project.pytest("matrix.yaml", "--matrix-shard=1/2")
    project.cache.mkdir(exist_ok=True)
    second = project.pytest("matrix.yaml", "--matrix-shard=2/2", "--matrix-cache", project.cache)
    assert second.tests["b"]["nodeid"] == "project/matrix.yaml::b"
    assert second.tests["b"]["log"].startswith(str(project.path / ".harness"))
    assert first.report["shard"]["fingerprint"] == second.report["shard"]["fingerprint"]


def test_a_shard_whose_tests_all_follow_a_false_guard_is_idle_and_not_red(project):
    project.write(
        "matrix.yaml",
        """
        defaults: {command: ["true"], cost: 1}
        tests:
          producer: {when: linux and windows}
          consumer: {command: [ls, "${tests.producer}"]}
          other: {}
        """,
    )
    run = project.pytest("--matrix-shard=1/2")
    assert (run.code, run.outcomes) == (0, {"producer": "skipped", "consumer": "skipped"})
    assert project.pytest("--matrix-shard=1/2", "-k", "consumer").code == 1
