from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.reports import HOSTILE, comparison, result

from pytest_model_matrix.report.comparisons import comparison_table
from pytest_model_matrix.report.junit import properties, write_junit
from pytest_model_matrix.report.markdown import write_markdown
from pytest_model_matrix.results import Outcome, Report


def test_the_table_has_a_row_for_each_reference_and_marks_cached_timings():
    results = [comparison("b", "failed", int8=869, cached=True), comparison("a", quant=899), result("other")]
    assert comparison_table(results) == [
        "comparison  samples    int8  against   top-1   loss  allowed  agreement  speed-up  outcome",
        "a              1000  90.00%  fp32     90.30%   0.30     1.00     98.70%     2.50x",
        "                             quant    89.90%  -0.10     1.00     98.70%     2.50x",
        "b              1000  86.90%  fp32     90.30%   3.40     1.00     98.70%    2.50x*  failed",
        "(loss and allowed are points of top-1; * against a timing from the cache)",
    ]


def test_a_comparison_without_labels_shows_its_cosine():
    metrics = {"fp32": {"samples": 8}, "int8": {"samples": 8}, "against": {"fp32": {"cosine": 0.99123}}}
    assert [line.split() for line in comparison_table([result("embed", metrics=metrics)])] == [
        ["comparison", "samples", "against", "cosine"],
        ["embed", "8", "fp32", "0.9912"],
    ]


def test_there_is_no_table_without_comparisons():
    assert comparison_table([result("a"), result("own", metrics={"int8": 1, "against": "x"})]) == []


def test_properties_hold_labels_and_flattened_metrics():
    metrics = {"int8": {"top1": 0.5, "cached": False, "top5": None}, "nodes": ["a"], "path": "x\x00"}
    assert properties(result("a", "flaky", labels=["RUN_TYPE=NIGHTLY", "b"], metrics=metrics)) == [
        ("outcome", "flaky"),
        ("label", "RUN_TYPE=NIGHTLY"),
        ("label", "b"),
        ("int8.top1", "0.5"),
        ("int8.cached", "false"),
        ("nodes", '["a"]'),
        ("path", r"x\x00"),
    ]


def test_junit_is_red_for_every_red_outcome_and_for_a_problem(tmp_path):
    report = Report(tests=[result(outcome.value, outcome) for outcome in Outcome], problems=["a gap"])
    write_junit(report, tmp_path / "junit.xml")

    suite = ElementTree.parse(tmp_path / "junit.xml").find("testsuite")
    red = {case.get("name") for case in suite if {"failure", "error"} & {child.tag for child in case}}
    assert red == {"problem 1", *(outcome.value for outcome in Outcome if outcome.is_red)}
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["11", "3", "4", "2"]


def test_users_text_stays_text_in_junit(tmp_path):
    test = result(HOSTILE, "failed", reason=HOSTILE, labels=[HOSTILE], output="\x1b[31mred\x00\udc80\uffff")
    write_junit(Report(tests=[test]), tmp_path / "junit.xml")

    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase")
    assert case.get("name") == case.find("failure").text == HOSTILE
    assert case.find(".//property[@name='label']").get("value") == HOSTILE
    assert case.find("system-out").text == r"red\x00\udc80\uffff"


@pytest.mark.parametrize("text", [HOSTILE, "`", "```", "a|b", r"a\|b", "# a", "<!--"])
def test_users_text_stays_text_in_markdown(tmp_path, text):
    tests = [
        comparison(text, "failed", reason=f"{text}\n```\n{text}", output=text),
        result(text, "flaky", reason=text, nodeid="flaky"),
        result("skipped", "skipped", reason=text),
    ]
    write_markdown(Report(tests=tests, problems=[text]), tmp_path / "summary.md", Report(tests=[]))

    blocks = MarkdownIt().enable("table").parse((tmp_path / "summary.md").read_text(encoding="utf-8"))
    tokens = [token for block in blocks for token in block.children or [block]]
    assert not [token for token in tokens if token.type.startswith(("html", "link", "image", "em_"))]
    assert [token.content for token in tokens if token.type == "code_inline"].count(text) == 7
    fences = [token.content for token in tokens if token.type == "fence"]
    assert fences == [f"{text}\n", f"{text}\n```\n{text}\n", f"{text}\n"]


def test_the_summary_of_a_disaster_fits_a_job_page(tmp_path):
    tests = [
        result(f"t{index}", "failed", reason="why " * 999, output="log\n" * 9999) for index in range(2000)
    ]
    write_markdown(Report(tests=tests), tmp_path / "summary.md")
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8")
    assert summary.startswith("## ❌ Failed: 2,000 failed")
    assert "the other 1,880 rows" in summary
    assert len(summary.encode()) < 2**20 / 4
