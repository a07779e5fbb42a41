"""The scripts of the workflows that users copy, run as their CI would run them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.project import REPOSITORY

MATRIX = """
    version: 1
    opt_in: [nightly]
    tests:
      quick: {command: [$python, -c, pass]}
      slow: {command: [$python, -c, pass], labels: [nightly]}
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the workflows are for Linux runners")


def bash(project, script, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = {
        **inherited,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HARNESS_CACHE": str(project.cache),
        **variables,
    }
    subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=project.path, env=environment, check=True)


def merged_outcomes(project):
    report = json.loads((project.path / "report/report.json").read_bytes())
    return {test["name"]: test["outcome"] for test in report["tests"]}


def test_the_github_workflow_keys_runs_and_merges_its_shards(project):
    jobs = yaml.safe_load((REPOSITORY / ".github/workflows/model-matrix.yml").read_bytes())["jobs"]
    scripts = {
        step.get("id", step.get("name")): step.get("run") for job in jobs.values() for step in job["steps"]
    }
    project.write("matrix.yaml", MATRIX)
    project.write("some durations.json", '{"quick": 1, "slow": 9}')
    (project.path / "shards").mkdir()
    inputs = {
        "FILE": "matrix.yaml",
        "SHARDS": "2",
        "SELECT": "--with nightly",
        "DURATIONS": "some durations.json",
    }

    bash(project, scripts["list"] + "\n" + scripts["assets"], SHARD="1", GITHUB_OUTPUT="outputs", **inputs)
    for shard in "12":
        bash(project, scripts["Fetch"] + "\n" + scripts["Run"], SHARD=shard, RUNNER_TEMP="shards", **inputs)
    bash(project, scripts["Merge"], GITHUB_STEP_SUMMARY="summary.md")
    for run in "12":
        bash(project, scripts["history"], GITHUB_RUN_ID=run, GITHUB_RUN_ATTEMPT="1")

    outputs = dict(line.split("=") for line in (project.path / "outputs").read_text().splitlines())
    assert outputs["shards"] == "[1,2]"
    assert outputs["key"]
    with_token = [step for step in jobs["shard"]["steps"] if "secrets.assets" in str(step)]
    assert [step["name"] for step in with_token] == ["Fetch"]
    assert merged_outcomes(project) == {"quick": "passed", "slow": "passed"}
    assert "History of 2 nights" in (project.path / "report/history.html").read_text(encoding="utf-8")
    assert "Passed: 2 passed" in (project.path / "summary.md").read_text(encoding="utf-8")


def test_the_gitlab_workflow_adds_the_nightly_tests_on_a_schedule(project):
    jobs = yaml.safe_load((REPOSITORY / "examples/ci/gitlab.yml").read_bytes())
    project.write("matrix.yaml", MATRIX)

    bash(project, "\n".join(jobs["shard"]["script"]), CI_PIPELINE_SOURCE="schedule", CI_NODE_TOTAL="1")
    bash(project, "\n".join(jobs["merge"]["script"]), CI_PIPELINE_SOURCE="schedule", CI_JOB_ID="1")

    assert "History of 1 night" in (project.path / "report/history.html").read_text(encoding="utf-8")
    assert (project.path / "nights/green").exists()
    assert merged_outcomes(project) == {"quick": "passed", "slow": "passed"}


def test_the_gitlab_workflow_gives_the_token_to_the_fetch_alone(project):
    jobs = yaml.safe_load((REPOSITORY / "examples/ci/gitlab.yml").read_bytes())
    fake = 'harness() { echo "$1 $ASSETS_TOKEN" >> calls; }; python() { harness install; }'
    script = [fake, *jobs[".harness"]["before_script"], *jobs["shard"]["script"]]
    bash(project, "\n".join(script), ASSETS_TOKEN="the-real-one")
    calls = dict(line.split() for line in (project.path / "calls").read_text().splitlines())
    assert [call for call, token in calls.items() if token == "the-real-one"] == ["fetch"]
    assert list(calls) == ["install", "fetch", "run"]


def test_the_gitlab_cache_outlives_the_cleaning_of_a_checkout(project):
    variables = yaml.safe_load((REPOSITORY / "examples/ci/gitlab.yml").read_bytes())[".harness"]["variables"]
    project.write("data.txt", "data")
    project.write("matrix.yaml", "assets: {data: {url: data.txt}}\ntests: {uses: {command: [cat, $data]}}")
    script = f"""
        git init -q
        export HARNESS_CACHE={variables["HARNESS_CACHE"]}
        harness pin && harness run
        git clean {variables["GIT_CLEAN_FLAGS"]}
    """
    bash(project, script, CI_PROJECT_DIR=str(project.path))
    assert sorted(os.listdir(project.path)) == [".git", ".harness-cache"]


@pytest.mark.parametrize(
    ("pipeline", "reuses"),
    [
        ({}, True),
        ({"CI_COMMIT_REF_NAME": "main"}, False),
        ({"CI_COMMIT_REF_PROTECTED": "true"}, False),
        ({"CI_COMMIT_TAG": "v1"}, False),
        ({"CI_PIPELINE_SOURCE": "schedule"}, False),
    ],
)
def test_on_gitlab_only_work_in_progress_reuses_passes(project, pipeline, reuses):
    jobs = yaml.safe_load((REPOSITORY / "examples/ci/gitlab.yml").read_bytes())
    branch = {"CI_COMMIT_REF_NAME": "topic", "CI_DEFAULT_BRANCH": "main", "CI_COMMIT_REF_PROTECTED": "false"}
    script = ['harness() { echo "$@" > last-call; }', *jobs["shard"]["script"]]
    bash(project, "\n".join(script), **branch | pipeline)
    assert ("--reuse" in (project.path / "last-call").read_text()) == reuses
