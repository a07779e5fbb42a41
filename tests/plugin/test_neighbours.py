"""Living beside a project's own modules, other tools' files and other plugins."""

import pytest

from pytest_model_matrix.matrix.documents import is_foreign

ORDINARY = "def test_ordinary(): ..."
THEIRS = {
    "github": "include:\n  - {os: ubuntu, python: '3.12'}",
    "axes": "os: [linux, macos]\nmodels: [resnet, bert]\ntests:\n  - unit",
    "zoo": "models:\n  - {name: resnet, batch: 1}\ndatasets:\n  - {name: coco}",
    "list": "- {os: ubuntu, version: 3}",
    "compose": "services:\n  synapse: {image: synapse, command: run}",
    "kubernetes": "apiVersion: v1\nkind: Service\n---\napiVersion: v1\nkind: Pod",
    "template": "name: {{ .Values.name }}\n{{- if .Values.on }}",
}
OURS = {
    "misspelt_section": "test:\n  t: {comand: ['false']}",
    "capitals": "TESTS: {t: {timeout: 5}}",
    "no_section": "t: {command: ['false']}",
    "unknown_section": "checks:\n  t: {kind: quant, quant_model: m.onnx, batch_size: 1}",
    "tests_as_a_list": "tests:\n  - name: t\n    run: x",
    "bad_syntax": "tests: {t: {command: [}",
    "missing_colon": "tests\n  t:\n    command: x",
    "only_includes": "include: [missing.yaml]",
    "blank_section": "tests:",
    "empty": "# nothing yet",
}


@pytest.mark.parametrize("name", [*THEIRS, *OURS])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_matrix_with_a_mistake_is_not_taken_for_another_tools(tmp_path, name, encoding):
    file = tmp_path / "matrix.yaml"
    file.write_text((THEIRS | OURS)[name] + "\n", encoding=encoding, newline="\r\n")
    assert is_foreign(file) == (name in THEIRS)


@pytest.mark.parametrize("flags", [(), ("-n", "1")])
def test_another_tools_matrix_is_left_alone_unless_it_is_named(project, flags):
    project.write("ci/matrix.yaml", THEIRS["github"])
    project.write("test_it.py", ORDINARY)
    run = project.pytest(*flags)
    assert (run.code, run.outcomes) == (0, {"test_it.py::test_ordinary": "passed"}), run.out
    assert flags or "left ci/matrix.yaml alone" in run.out
    named = project.pytest("ci/matrix.yaml", *flags)
    assert named.code != 0
    assert "ci/matrix.yaml:2:5" in named.out


def test_a_project_may_have_its_own_module_named_harness(project):
    project.write("harness/__init__.py", "MINE = 1")
    project.write("test_it.py", "from harness import MINE\n" + ORDINARY)
    project.write("matrix.yaml", "tests: {t: {command: ['true']}}")
    assert project.pytest().outcomes == {"test_it.py::test_ordinary": "passed", "t": "passed"}


def test_fetch_selects_as_pytest_does(project):
    project.write("pytest.ini", "[pytest]\naddopts = -m nightly")
    project.write(
        "matrix.yaml",
        """
        opt_in: [nightly]
        assets:
          by_day: {command: ['false']}
          by_night: {command: [touch, $out/file]}
        tests:
          quick: {command: [ls, $by_day]}
          slow: {command: [ls, $by_night], labels: nightly}
        """,
    )
    run = project.harness("fetch")
    assert run.code == 0
    assert "1 of 1 assets are ready" in run.out


def test_a_plugin_that_calls_runtest_itself_gets_each_verdict(project):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.hookimpl(wrapper=True)
        def pytest_runtestloop(session):
            for item in session.items:
                call = pytest.CallInfo.from_call(item.runtest, "call")
                print("called", item.name, call.excinfo and call.excinfo.typename)
            pytest.exit("done")
            yield
        """,
    )
    project.write(
        "matrix.yaml",
        "tests: {green: {command: ['true']}, red: {command: ['false']}, off: {command: ['true'], skip: why}}",
    )
    out = project.pytest("-s").out
    assert "called green None\ncalled red Failed\ncalled off Skipped" in out


def test_runxfail_takes_the_excuse_away(project):
    project.write("matrix.yaml", "tests: {known: {command: ['false'], xfail: a known fault}}")
    assert project.pytest().outcomes == {"known": "xfailed"}
    run = project.pytest("--runxfail")
    assert (run.code, run.outcomes) == (1, {"known": "failed"})


def test_a_worker_tears_down_the_fixtures_that_were_left_up_for_a_matrix_test(project):
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.fixture(scope="session")
        def server():
            yield
            raise OSError("it would not stop")

        def test_ordinary(server): ...
        """,
    )
    project.write("matrix.yaml", "tests: {t: {command: ['true']}}")
    run = project.pytest("-n", "1")
    assert (run.code, run.outcomes["t"]) == (1, "error")
    assert "it would not stop" in run.tests["t"]["reason"]
