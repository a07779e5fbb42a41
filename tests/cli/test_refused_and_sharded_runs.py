"""Neither a run that never starts nor shards that differ may end in a green report."""

import pytest

from pytest_model_matrix.matrix.loader import load_matrix
from pytest_model_matrix.plan.shard_inputs import shard_inputs
from pytest_model_matrix.report.junit import write_junit
from pytest_model_matrix.report.merge import is_red
from pytest_model_matrix.report.storage import read_json, write_json
from pytest_model_matrix.results import Outcome, Report, Result

GREEN = Report(tests=[Result(name="t", outcome=Outcome.PASSED)])


@pytest.mark.parametrize("mistake", ["--paralel=2", "--timeout=soon"])
def test_a_refused_command_line_leaves_no_green_report(project, mistake):
    write_json(GREEN, project.path / "old.json")
    write_junit(GREEN, project.path / "old.xml")
    assert project.harness("run", mistake, "--json=old.json", "--output-junit=old.xml").code == 2
    assert is_red(read_json(project.path / "old.json"))
    assert not (project.path / "old.xml").exists()


@pytest.mark.parametrize(
    ("name", "first", "second", "alike"),
    [
        ("url", "http://h/m?v=1", "http://h/m?v=2", False),
        ("url", "http://me:a@h/m?v=1&token=a", "http://me:b@h/m?v=1&token=b", True),
        ("eos_token", "<one of ours>", "<one of theirs>", False),
        ("api_key", "the-first-one", "the-second-one", True),
    ],
)
def test_shards_may_differ_in_credentials_alone(project, name, first, second, alike):
    file = project.write("matrix.yaml", f"options: {{{name}: x}}\ntests: {{t: {{command: [ls]}}}}")
    one, other = (
        shard_inputs([load_matrix(file, defines={name: it})], {}, project.path) for it in (first, second)
    )
    assert (one == other) == alike


def test_an_output_log_replaces_only_a_log(project):
    matrix = project.write("matrix.yaml", "tests: {t: {command: [ls]}}")
    project.write("all.log", "== t: passed\n")
    assert [project.harness("run", "-O", it).code for it in ("matrix.yaml", "all.log")] == [2, 0]
    assert matrix.read_text() == "tests: {t: {command: [ls]}}"
