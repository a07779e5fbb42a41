from pathlib import Path

import pytest
from support.reports import comparison, result

from pytest_model_matrix.cli import main
from pytest_model_matrix.report.storage import read_durations, read_json, write_json
from pytest_model_matrix.results import Report, Shard


def shard(index, *tests, count=2, fingerprint="plan", selected=2, **fields):
    tests = [result(test) if isinstance(test, str) else test for test in tests]
    return Report(tests=tests, shard=Shard(index, count, fingerprint, selected), **fields)


@pytest.fixture
def merge(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def merge(*reports, flags=()):
        files = [f"{number}.json" for number in range(1, len(reports) + 1)]
        for file, report in zip(files, reports, strict=True):
            write_json(report, Path(file))
        outputs = ["--json=out/all.json", "--junit=out/all.xml", "--markdown=out/all.md", *flags]
        code = main(["merge", *files, *outputs])
        return code, "".join(capsys.readouterr())

    return merge


def test_whole_shards_give_one_green_report_in_every_format(merge):
    first = comparison("a", seconds=3, lane="1")
    code, out = merge(
        shard(3, count=3, withheld=["night"]),
        shard(2, result("b", "skipped"), count=3, machine={"cpu": "B", "cores": 2}, withheld=["night"]),
        shard(1, first, count=3, machine={"cpu": "A", "cores": 2}),
        flags=["--html=out/all.html"],
    )

    assert code == 0
    assert "90.30%" in out
    assert out.endswith("PASSED: 1 passed, 1 skipped in 3 reports\n")
    merged = read_json(Path("out/all.json"))
    assert [(test.name, test.lane) for test in merged.tests] == [("a", "shard 1: 1"), ("b", "shard 2")]
    assert (merged.shard, merged.withheld, merged.machine) == (
        None,
        ["night"],
        {"cpu": ["A", "B"], "cores": 2},
    )
    assert read_durations(Path("out/all.json"))["a"] == 3
    assert 'name="int8.correct" value="900"' in Path("out/all.xml").read_text()
    assert "90.30%" in Path("out/all.md").read_text(encoding="utf-8")
    assert "90.30%" in Path("out/all.html").read_text(encoding="utf-8")


FAULTS = {
    "gap: no report is given for shard 2/2": [shard(1, "a")],
    "gap: no report is given for shard 3/3": [shard(1, "a", count=3), shard(2, "b", count=3)],
    "overlap: shard 2/2 is given more than once: 2.json, 3.json": [shard(1, "a", "b"), shard(2), shard(2)],
    "more than one result: matrix.yaml::a (1.json, 2.json)": [shard(1, "a"), shard(2, "a", "b")],
    "different plans (2 tests in 2 shards, plan: 1.json; ": [shard(1, "a"), shard(2, "b", fingerprint="x")],
    "missing tests: 1 of the 2 selected": [shard(1, "a"), shard(2)],
    "extra tests: 3 have a result": [shard(1, "a"), shard(2, "b", "c")],
    "2.json: a worker died": [shard(1, "a"), shard(2, "b", problems=["a worker died"])],
    "2.json: not the report of a shard": [shard(1, "a", "b", count=1), Report(tests=[result("c")])],
    "no test was executed": [shard(1, result("a", "skipped")), shard(2, result("b", "skipped"))],
    "it hung": [shard(1, "a"), shard(2, result("b", "timeout", reason="it hung"))],
}


@pytest.mark.parametrize(("message", "reports"), FAULTS.items(), ids=list(FAULTS))
def test_a_fault_fails_the_merge_and_shows_in_what_it_writes(merge, message, reports):
    code, out = merge(*reports)

    assert code == 1
    assert message in out
    assert message in Path("out/all.xml").read_text()
    assert message in Path("out/all.md").read_text(encoding="utf-8")
    assert merge(read_json(Path("out/all.json")))[0] == 1


def test_one_name_in_two_matrix_files_is_no_overlap(merge):
    assert merge(shard(1, "a"), shard(2, result("a", nodeid="other.matrix.yaml::a")))[0] == 0


def test_the_merged_report_may_replace_its_own_baseline(merge):
    write_json(Report(tests=[result("a", "failed")]), Path("out/all.json"))
    assert merge(Report(tests=[result("a")]), flags=["--baseline=out/all.json"])[0] == 0
    assert "failed → passed" in Path("out/all.md").read_text(encoding="utf-8")


def test_an_unreadable_report_is_a_usage_error(project):
    run = project.harness("merge", "shards/*.json")
    assert (run.code, run.out) == (2, "shards/*.json: cannot be read: No such file or directory\n")
