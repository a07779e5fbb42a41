"""A report tells of its own run and of all of it, and takes nothing else's place."""

import json
import os
import signal
import stat
from xml.etree import ElementTree

import pytest
from support.processes import wait_until

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.report.html import write_html
from pytest_model_matrix.report.junit import write_junit
from pytest_model_matrix.report.markdown import write_markdown
from pytest_model_matrix.report.merge import is_red, merge
from pytest_model_matrix.report.storage import read_json, retire, write_json
from pytest_model_matrix.results import Outcome, Report, Result
from pytest_model_matrix.run.folder import RunFolder

GREEN = Report(tests=[Result(name="t", outcome=Outcome.PASSED)])
WRITERS = {"JSON": write_json, "HTML": write_html, "JUnit": write_junit, "Markdown": write_markdown}


@pytest.mark.parametrize("format", WRITERS)
def test_a_report_replaces_only_a_report(tmp_path, format):
    file = tmp_path / "file"
    for text in [
        "tests: {}",
        '{"version": 1, "tests": {}}',
        "<!doctype html><title>Mine",
        "## Notes",
        "<a/>",
    ]:
        file.write_text(text)
        with pytest.raises(HarnessError, match="would overwrite"):
            WRITERS[format](GREEN, file)
        with pytest.raises(HarnessError, match="would overwrite"):
            retire({format: file})
        assert file.read_text() == text
    file.write_text("")
    WRITERS[format](GREEN, file)
    WRITERS[format](GREEN, file)
    retire({format: file})
    assert is_red(read_json(file)) if format == "JSON" else not file.exists()


def test_pytests_own_junit_file_spares_the_matrix_too(project):
    matrix = project.write("matrix.yaml", "tests: {t: {command: ['true']}}")
    run = project.finish(project.spawn("pytest", ["--junitxml", "matrix.yaml"], None))
    assert (run.code, matrix.read_text()) == (4, "tests: {t: {command: ['true']}}"), run.out


def test_a_run_that_dies_at_once_leaves_no_green_report(project):
    project.write("matrix.yaml", "tests: {t: {command: ['true']}}")
    project.write("conftest.py", "import absent_module")
    write_json(GREEN, project.path / "old.json")
    write_junit(GREEN, project.path / "old.xml")
    project.pytest("--matrix-json=old.json", "--junitxml=old.xml")
    assert is_red(read_json(project.path / "old.json"))
    assert not (project.path / "old.xml").exists()


def test_tests_that_never_started_are_in_every_report(project):
    project.write(
        "matrix.yaml",
        """
        tests:
          first: {command: [sh, -c, 'touch started; sleep 60']}
          second: {command: ['true'], after: first, labels: [late]}
        """,
    )
    process = project.start("--junitxml=junit.xml")
    wait_until((project.path / "started").exists)
    process.send_signal(signal.SIGTERM)
    second = project.finish(process).tests["second"]
    assert (second["outcome"], second["kind"], second["labels"]) == ("interrupted", "command", ["late"])
    suite = ElementTree.parse(project.path / "junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("errors")) == ("2", "1")
    assert suite.find("testcase[@name='second']/error") is not None


def test_shards_merge_only_with_the_same_options_and_matrix(project):
    text = (
        "options: {n: 1}\ntests: {a: {command: ['true']}, b: {command: [sh, -c, exit 7], skip_exit_code: 7}}"
    )

    def shard(index, *flags):
        assert project.pytest(f"--matrix-shard={index}/2", *flags).code == 0
        return f"{index}.json", read_json(project.report_file)

    project.write("matrix.yaml", text)
    first = shard(1)
    assert merge([first, shard(2, "--matrix-define=n=1")]).problems == []
    project.write("matrix.yaml", text.replace("7", "8"))
    problems = merge([first, shard(2, "--matrix-define=n=2")]).problems
    assert [problem.split(" (")[0] for problem in problems] == [
        "the shards differ in the matrix's contents",
        "the shards differ in the option 'n'",
    ]
    released = json.loads(project.report_file.read_bytes())
    del released["shard"]["inputs"], released["shard"]["clean_ups"]
    project.report_file.write_text(json.dumps(released))
    assert merge([first, ("2.json", read_json(project.report_file))]).problems == []


def test_a_runs_folder_outlives_fetches_and_can_be_removed(tmp_path):
    run = RunFolder(tmp_path, "20200101-000000-00000000")
    assert run.out("m::" + "x" * 80 + "plumless") != run.out("m::" + "x" * 80 + "buckeroo")  # one CRC-32
    os.mkdir(run.out("m::t"), 0o555)
    run.close()
    for number in range(6):
        RunFolder(tmp_path, f"20200102-000000-0000000{number}", has_tests=False).close()
    assert os.stat(run.out("m::t")).st_mode & stat.S_IWUSR


@pytest.mark.parametrize("flags", [(), ("-n", "1")])
def test_a_run_that_edits_a_cached_file_is_red(project, flags):
    project.write(
        "matrix.yaml",
        """
        assets: {data: {command: [touch, $out/file]}}
        tests: {edits: {command: [sh, -c, 'chmod u+w $data/file; echo more >> $data/file']}}
        """,
    )
    run = project.pytest(*flags)
    assert (run.code, run.outcomes) == (1, {"edits": "passed"}), run.out
    assert run.report["problems"][0].startswith("cached files changed during the run")
