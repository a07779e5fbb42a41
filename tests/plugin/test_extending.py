import json

import pytest

CONFTEST = """
    import os, time
    from typing import Annotated
    import pytest_model_matrix as pmm

    class SizeKeys(pmm.Keys, frozen=True, kw_only=True):
        model: pmm.ModelPath
        max_bytes: Annotated[int, pmm.doc("The most that it may weigh.", ge=1)]
        hang: bool = False

    def check_size(keys, context):
        context.stage("weighing")
        time.sleep(600 if keys.hang else 0)
        context.metrics.update(bytes=os.path.getsize(keys.model), pid=os.getpid())
        if context.metrics["bytes"] > keys.max_bytes:
            raise pmm.Failure(f"over {keys.max_bytes} bytes")

    def pytest_matrix_kinds():
        return [pmm.Kind("size", SizeKeys, check_size)]
"""


def test_a_users_kind_is_validated_isolated_and_reported(project):
    project.write("conftest.py", CONFTEST)
    project.write("m.onnx", "12345")
    matrix = """
        models: {m: m.onnx}
        defaults: {kind: size, model: m}
        tests:
          fits: {max_bytes: 5}
          heavy: {max_bytes: 4}
          stuck: {max_bytes: 5, hang: true, timeout: 1.5}
    """
    project.write("matrix.yaml", matrix)
    run = project.pytest()
    assert run.outcomes == {"fits": "passed", "heavy": "failed", "stuck": "timeout"}
    assert (run.tests["heavy"]["reason"], run.tests["heavy"]["metrics"]["bytes"]) == ("over 4 bytes", 5)
    assert run.tests["fits"]["metrics"]["pid"] != run.tests["heavy"]["metrics"]["pid"]
    assert "weighing" in run.tests["stuck"]["reason"]

    project.write("matrix.yaml", matrix.replace("max_bytes: 4", "max_bytes: 0"))
    assert "matrix.yaml:5:22: tests.heavy: 'max_bytes' must be at least 1" in project.harness("check").out
    schema = json.loads(project.harness("schema").out)
    assert schema["definitions"]["settings"]["properties"]["max_bytes"] == {
        "description": "The most that it may weigh."
    }


@pytest.mark.parametrize("engine", [[], ["-n", "1"]], ids=["slots", "xdist"])
def test_ordinary_tests_get_assets_and_models_and_keep_their_fixtures(project, engine):
    project.write(
        "matrix.yaml",
        """
        assets: {made: {command: [sh, -c, "echo hello > $out/m.onnx"]}}
        models: {m: $made/m.onnx}
        tests: {between: {command: [cat, "${models.m}"]}}
        """,
    )
    project.write(
        "unit/test_it.py",
        """
        import pytest

        @pytest.fixture(scope="session")
        def once(request):
            (request.config.rootpath / "set-up").touch(exist_ok=False)
            yield
            (request.config.rootpath / "torn-down").touch()

        def test_paths(model_matrix, once):
            assert model_matrix.model("m") == model_matrix.asset("made") / "m.onnx"
            assert model_matrix.model("m").read_text() == "hello\\n"

        def test_typo(model_matrix, once):
            model_matrix.asset("maed")
        """,
    )
    run = project.pytest(*engine)
    assert run.outcomes == {
        "between": "passed",
        "unit/test_it.py::test_paths": "passed",
        "unit/test_it.py::test_typo": "failed",
    }
    assert "did you mean 'made'?" in run.out
    assert (project.path / "torn-down").exists()


HEAVY = "{'numpy', 'onnx', 'onnxruntime', 'requests'}"


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(["test_it.py"], f"{HEAVY} | {{'yaml', 'msgspec'}}"), ([], HEAVY)]
)
def test_the_pytest_process_imports_nothing_heavy(project, arguments, unwanted):
    project.write("matrix.yaml", "tests: {a: {command: ['true'], when: \"'x' not in providers\"}}")
    project.write(
        "test_it.py", "def test_it(request): assert request.config.pluginmanager.has_plugin('model_matrix')"
    )
    project.write(
        "conftest.py",
        f"import sys\ndef pytest_unconfigure(): print('found', ({unwanted}) & set(sys.modules))",
    )
    run = project.finish(project.spawn("pytest", arguments, env=None))
    assert run.code == 0
    assert "found set()" in run.out
