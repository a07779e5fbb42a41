"""The root matrix gives the same verdicts and counts however it is run."""

import contextlib
import json
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from support.project import REPOSITORY, Project
from support.server import Server

ARCHIVES = sorted(
    path for path in (REPOSITORY / "fixtures").iterdir() if path.suffix in (".gz", ".xz", ".zip")
)
pytestmark = pytest.mark.xdist_group("showcase")

SOCKET_SERVER = """
import os
from execnet.gateway_base import get_execmodel
from execnet.script import socketserver
socketserver.execmodel = get_execmodel("thread")
listener = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
print("port", listener.getsockname()[1], flush=True)
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
socketserver.startserver(listener, loop=False)
"""


def check_out(project):
    shutil.copy(REPOSITORY / "matrix.yaml", project.path)
    for folder in ("fixtures", "examples"):
        (project.path / folder).symlink_to(REPOSITORY / folder)
    return project


def verdicts(report):
    def counts(metrics):
        return {it: metrics[it].get("correct") for it in ("fp32", "quant", "int8") if it in metrics}

    assert len({test["name"] for test in report["tests"]}) == len(report["tests"])
    return {test["name"]: (test["outcome"], counts(test["metrics"])) for test in report["tests"]}


@pytest.fixture(scope="module")
def showcase(module_project):
    return check_out(module_project)


@pytest.fixture(scope="module")
def first_run(showcase):
    run = showcase.pytest("matrix.yaml", "--matrix-offline", "--matrix-jobs=2")
    assert run.code == 0, run.out
    return run


def test_it_passes_offline_and_prints_one_table_for_each_task(first_run):
    comparisons = [test for test in first_run.report["tests"] if "against" in test["metrics"]]
    assert len(comparisons) >= 9
    assert {test["kind"] for test in comparisons} == {"quant", "quant2", "nlp"}
    assert all(
        0.75 < it["metrics"]["int8"]["top1"] < 1 for it in comparisons if "top1" in it["metrics"]["int8"]
    )
    assert first_run.outcomes["golden[cuda]"] == "skipped"
    assert first_run.out.count("speed-up") == len({it["metrics"]["task"] for it in comparisons}) == 4


@pytest.mark.parametrize("engine", ["--matrix-jobs=1", "-n2"])
def test_another_engine_agrees(showcase, first_run, engine):
    assert verdicts(showcase.pytest("matrix.yaml", engine).report) == verdicts(first_run.report)


def test_three_merged_shards_agree(showcase, first_run):
    reports = [f"shard-{index}.json" for index in (1, 2, 3)]
    for index, report in enumerate(reports, start=1):
        assert showcase.harness("run", "--shard", f"{index}/3", "--json", report).code == 0
    assert showcase.harness("merge", *reports, "--json", "merged.json").code == 0
    assert verdicts(json.loads((showcase.path / "merged.json").read_text())) == verdicts(first_run.report)
    assert showcase.harness("merge", *reports[:2]).code != 0


@contextlib.contextmanager
def machine(project, mirror):
    environment = {**project.environment(), "MODEL_MIRROR": mirror}
    command = [sys.executable, "-c", SOCKET_SERVER]
    with subprocess.Popen(
        command, cwd=project.path, env=environment, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            port = next(line for line in server.stdout if line.startswith("port")).split()[1]
            yield f"socket=127.0.0.1:{port}//chdir={project.path}"
        finally:
            server.kill()


def test_two_machines_agree_and_each_fetches_an_archive_at_most_once(showcase, first_run, tmp_path):
    with contextlib.ExitStack() as stack:
        web = stack.enter_context(Server())
        specifications = []
        for name in ("a", "b"):
            for archive in ARCHIVES:
                web.serve(f"/{name}/{archive.name}", archive.read_bytes())
            project = check_out(Project(tmp_path / name))
            specifications += ["--tx", stack.enter_context(machine(project, f"{web.url}/{name}"))]
        run = showcase.pytest("--dist=load", "-o", "testpaths=matrix.yaml", *specifications)
        assert verdicts(run.report) == verdicts(first_run.report), run.out
        assert {test["slot"] for test in run.report["tests"]} >= {"gw0", "gw1"}
        fetched = Counter(request.path for request in web.requests)
        assert set(fetched.values()) == {1}
        assert {path.split("/")[1] for path in fetched} == {"a", "b"}


def test_a_worker_that_dies_loses_no_result_silently(project):
    project.write(
        "conftest.py",
        """
        import os
        def pytest_runtest_logstart(nodeid):
            is_worker = "PYTEST_XDIST_WORKER" in os.environ
            if is_worker and nodeid.endswith(("fatal", "lone")):
                os._exit(1)
        """,
    )
    project.write(
        "matrix.yaml",
        """
        defaults: {command: ['true']}
        tests: {base: {}, fatal: {needs: base}, user: {needs: fatal}, lone: {}, other: {}}
        """,
    )
    run = project.pytest("-n2")
    assert run.code == 1
    assert run.outcomes == {
        **dict.fromkeys(["base", "other"], "passed"),
        **dict.fromkeys(["fatal", "lone"], "crashed"),
        "user": "blocked",
    }
    assert "2 failed, 2 passed, 1 error" in run.out  # neither is tried again on the next worker
