import json
import math
import re

import pytest
from support.reports import comparison, result

from pytest_model_matrix.errors import HarnessError
from pytest_model_matrix.report.storage import read_durations, read_json, write_json
from pytest_model_matrix.results import Report, Shard


def test_a_report_is_read_back_as_it_was_written_in_a_new_folder(tmp_path):
    report = Report(tests=[result("é", "failed", reason="a\nb", labels=["x"])], shard=Shard(1, 2, "f", 3))
    path = tmp_path / "new" / "folder" / "report.json"
    write_json(report, path)
    assert read_json(path) == report
    assert list(path.parent.iterdir()) == [path]


def test_a_name_that_is_not_utf8_and_a_nan_still_give_strict_json(tmp_path):
    write_json(Report(tests=[result("caf\udce9", metrics={"error": math.nan})]), tmp_path / "report.json")
    [test] = read_json(tmp_path / "report.json").tests
    assert (test.name, test.metrics) == ("caf?", {"error": None})


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("report.json")
    write_json(Report(tests=[]), tmp_path / "link")
    assert read_json(tmp_path / "report.json").tests == []


def test_a_report_that_cannot_be_written_names_the_place(tmp_path):
    with pytest.raises(HarnessError, match=f"{re.escape(str(tmp_path))}: cannot write the report"):
        write_json(Report(tests=[]), tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "report.json: cannot be read: No such file"),
        (b"", "report.json:1:1: not JSON"),
        (b'{"tests": [\n{"name"', "report.json:2:8: not JSON"),
        (b"\x1f\x8b\x08\xff\xff", "report.json: not JSON"),
        pytest.param(b"[" * 200_000, "report.json: not JSON", id="deep"),
        (b"[]", "not a report written by --matrix-json"),
        (b'{"tests": [{"name": "a", "outcome": "fine"}]}', r"'fine' - at `\$.tests\[0\].outcome`"),
        (b'{"version": 2, "suites": []}', "a report of version 2, .* upgrade"),
    ],
)
def test_what_is_not_a_report_is_refused_with_the_cause(tmp_path, content, message):
    if content is not None:
        (tmp_path / "report.json").write_bytes(content)
    with pytest.raises(HarnessError, match=message):
        read_json(tmp_path / "report.json")


def test_durations_come_only_from_tests_that_ran(tmp_path):
    tests = [comparison("a", seconds=2), result("b", "timeout", seconds=9)]
    tests += [
        result(outcome, outcome, seconds=1) for outcome in ("skipped", "blocked", "error", "interrupted")
    ]
    tests += [result("a", nodeid="other.matrix.yaml::a", seconds=1)]
    write_json(Report(tests=tests), tmp_path / "report.json")
    assert read_durations(tmp_path / "report.json") == {
        "a": 2,
        "matrix.yaml::a": 2,
        "other.matrix.yaml::a": 1,
        "b": 9,
        "matrix.yaml::b": 9,
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_durations_may_be_a_plain_mapping_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "seconds.json").write_text('{"tests": 3,\r\n"é": 0.5}\r\n', encoding=encoding)
    assert read_durations(tmp_path / "seconds.json") == {"tests": 3, "é": 0.5}


@pytest.mark.parametrize("seconds", ["3", -1, True, None, math.nan, math.inf])
def test_a_duration_that_is_not_seconds_is_refused(tmp_path, seconds):
    (tmp_path / "seconds.json").write_text(json.dumps({"slow": seconds}))
    with pytest.raises(HarnessError, match="'slow': expected seconds"):
        read_durations(tmp_path / "seconds.json")
