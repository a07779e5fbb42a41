"""`harness history`, and a report that the first release wrote."""

import json
from pathlib import Path

import pytest
from support.reports import comparison, night, result

from pytest_model_matrix.cli import main
from pytest_model_matrix.report.storage import write_json

VERSION_1 = Path(__file__).with_name("version_1.json")  # as that release wrote it; never edit it


@pytest.fixture
def harness(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def harness(*arguments):
        return main(list(map(str, arguments))), "".join(capsys.readouterr())

    return harness


@pytest.fixture
def history(harness):
    def history(nights):
        for number, report in enumerate(nights):
            write_json(report, Path(f"{number}.json"))
        code, out = harness("history", *(f"{it}.json" for it in reversed(range(len(nights)))), "0.json")
        assert code == 0
        return out.replace(" 00:00 UTC", "").splitlines()

    return history


def test_the_first_move_and_the_largest_have_each_their_night_and_cause(history):
    values = [(900, "1.30"), (900, "1.30"), (899, "1.31"), (None, "1.31"), (880, "1.32"), (880, "1.32")]
    nights = [
        night(day, comparison("a", int8=int8) if int8 else result("a", "skipped"), onnxruntime=version)
        for day, (int8, version) in enumerate(values)
    ]
    assert history(nights) == [
        "worse: a: top-1 of int8 90.00% → 88.00%",
        "    first on 1970-01-03, with onnxruntime 1.30 to 1.31",
        "    most on 1970-01-05, with onnxruntime 1.31 to 1.32",
        "6 nights, 1970-01-01 to 1970-01-06: 1 of 1 test moved, 0 flaky",
    ]


def test_one_busy_night_is_no_finding_but_a_lasting_slowdown_is(history):
    seconds = {"busy": [2, 2, 9, 2, 2, 2, 2, 9], "slow": [2, 9, 2, 2, 2, 6, 7, 6]}
    nights = [
        night(day, *(result(name, seconds=it[day]) for name, it in seconds.items())) for day in range(8)
    ]
    assert history(nights)[:-1] == ["slower: slow: duration 2.00 s → 6.00 s", "    first on 1970-01-06"]


def test_flaky_tests_are_told_from_faults_that_were_mended(history):
    outcomes = {"p": "passed", "F": "failed", "r": "flaky", "B": "blocked"}
    tests = {"twice": "pFpFpp", "retried": "prpppp", "mended": "pFFppp", "same": "ppppFp", "held": "pBpBpp"}
    nights = [
        night(day, *(result(name, outcomes[it[day]]) for name, it in tests.items()), commit=commit)
        for day, commit in enumerate("abcdee")
    ]
    assert history(nights)[:-1] == [
        "flaky: retried: passed only on a retry on 1 night",
        "flaky: same: red on 1 of 6 nights, and green again with nothing changed",
        "flaky: twice: red on 2 of 6 nights, and green again 2 times",
    ]


def test_tests_that_broke_vanished_came_back_or_changed_their_file(history):
    def tests(day):
        yield result("broke", "failed" if day else "passed")
        yield result("moved", nodeid=f"{day}.yaml::moved", metrics={"size": day % 2})
        yield result("blind", metrics={"size": None if day else 1})
        yield from [result("born red", "crashed")] if day else []
        yield from [result("gone")] if day < 2 else []

    assert history([night(day, *tests(day)) for day in range(3)])[:-1] == [
        *("newly red: born red: crashed, and has never passed", "    first on 1970-01-02"),
        *("newly red: broke: passed → failed", "    first on 1970-01-02"),
        *("not in this run: gone: was passed", "    first on 1970-01-03"),
        *("no longer measured: blind: size", "    first on 1970-01-02"),
        *("changed: moved: size left 0, and came back", "    first on 1970-01-02"),
    ]


def test_the_page_replaces_only_a_page_of_history(harness):
    assert harness("merge", VERSION_1, "--html=run.html", "--json=run.json")[0] == 1
    assert [harness("history", "run.json", "--html=nights.html")[0] for _ in range(2)] == [0, 0]

    for arguments in (("history", "run.html"), ("history", "run.json"), ("merge", "nights.html")):
        kept = Path(arguments[1]).read_bytes()
        code, out = harness(arguments[0], "run.json", "--html", arguments[1])
        assert (code, Path(arguments[1]).read_bytes()) == (2, kept)
        assert "would overwrite this file" in out
    assert harness("history", "run.html") == (2, "run.html:1:1: not JSON: Expecting value\n")


def test_a_report_of_the_first_release_opens_whole_everywhere(harness):
    old = json.loads(VERSION_1.read_bytes())

    assert harness("merge", VERSION_1, "--json=merged.json", "--html=page.html")[0] == 1

    merged, page = json.loads(Path("merged.json").read_bytes()), Path("page.html").read_text("utf-8")
    assert {key: merged[key] for key in old} == old | {"tests": merged["tests"]}
    for before, now in zip(old["tests"], merged["tests"], strict=True):
        assert now == now | before
        assert before["nodeid"] in page
    assert "98.00%" in page

    unlabelled = next(test for test in merged["tests"] if test["name"] == "unlabelled")
    unlabelled["metrics"]["against"]["fp32"]["cosine"] = 0.91
    Path("later.json").write_text(json.dumps(merged))
    worse = "unlabelled: cosine against fp32 0.9363 → 0.9100"
    assert f"worse  {worse}" in harness("merge", "later.json", "--baseline", VERSION_1)[1]
    code, out = harness("history", VERSION_1, "later.json", "--html=nights.html")
    assert code == 0
    assert f"worse: {worse}" in out
    assert all(test["nodeid"] in Path("nights.html").read_text("utf-8") for test in old["tests"])


def test_an_early_gain_does_not_make_a_later_fall_better(history):
    nights = [night(day, comparison("a", int8=it)) for day, it in enumerate([800, 900, 900, 810])]
    assert history(nights)[:2] == ["worse: a: top-1 of int8 90.00% → 81.00%", "    first on 1970-01-04"]


def test_a_reused_pass_is_named_by_the_history_and_by_a_merge(history, harness):
    lines = history([night(0, comparison("a")), night(1, comparison("a", reused=True))])
    assert lines[0] == "passes were reused, and not measured, on 1970-01-02"
    _, out = harness("merge", "1.json", "--markdown", "summary.md")
    assert out.splitlines()[1].endswith("reused")
    assert "### Reused\n\n| test |\n| :-- |\n| `a` |" in Path("summary.md").read_text(encoding="utf-8")
