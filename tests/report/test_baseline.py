"""What changed since a baseline, why, and the gate on that."""

import json
from pathlib import Path

import msgspec
import pytest
from support.reports import comparison, night, result

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.kinds.provenance import record_inputs
from pytest_model_matrix.measures import Limit, Metric
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.report.baseline import changes_since
from pytest_model_matrix.report.drift import DriftJudge
from pytest_model_matrix.report.merge import merge
from pytest_model_matrix.report.readings import readings
from pytest_model_matrix.report.storage import write_json
from pytest_model_matrix.results import Inputs, Report, Shard
from pytest_model_matrix.store.cache import Cache


def test_changes_since_a_baseline_come_most_urgent_first():
    before = [result("fixed", "crashed"), result("broke"), result("gone"), result("off"), comparison("loss")]
    before += [result("slow", seconds=2), result("noise", seconds=0.1), result("moved", nodeid="old::moved")]
    now = [result("fixed"), result("broke", "failed"), result("off", "skipped"), comparison("loss", int8=895)]
    now += [result("slow", seconds=5), result("noise", seconds=0.9), result("moved"), result("added")]

    changes = changes_since(Report(tests=now), Report(tests=before))

    assert [(change.trend, change.result.name, change.detail) for change in changes] == [
        ("newly red", "broke", "passed → failed"),
        (
            "worse",
            "loss",
            "top-1 of int8 90.00% → 89.50%; loss of top-1 against fp32 0.30 → 0.80 points",
        ),
        ("now skipped", "off", "passed → skipped"),
        ("not in this run", "gone", "was passed"),
        ("slower", "slow", "duration 2.00 s → 5.00 s"),
        ("fixed", "fixed", "crashed → passed"),
        ("new", "added", "new, passed"),
    ]


def test_a_shard_does_not_miss_the_tests_of_other_shards():
    shard = Report(tests=[result("a")], shard=Shard(1, 2, "f", 2))
    assert changes_since(shard, Report(tests=[result("a"), result("b")])) == []


def test_a_gate_of_any_sort_stands_beside_its_number():
    test = comparison("a", quant=900, seconds=2, timeout=60)
    limits = [
        Limit(metric="top1", rule="max_loss", value=0.02, relative=True, key="", target="quant"),
        Limit(metric="top1", rule="min", value=0.8, key=""),
    ]
    test.metrics |= {"gates": msgspec.to_builtins(limits), "int8_share": 1.0}
    test.metrics["bounds"] = {"int8_share": 0.9, "speedup": 1.5}

    assert {it.gauge.title: it.gate for it in readings(test).values() if it.gate} == {
        "duration": 60,
        "share in int8": 0.9,
        "top-1 of int8": 0.8,
        "loss of top-1 against fp32": 0.01,
        "loss of top-1 against quant": pytest.approx(0.018),
        "speed-up against fp32": 1.5,
    }


def moves(before, now):
    (change,) = changes_since(Report(tests=[now]), Report(tests=[before]))
    return [(move.trend, move.text) for move in change.moves]


def test_a_later_reference_is_compared_too_and_a_gain_does_not_hide_it():
    before, now = comparison("a", quant=900, seconds=9), comparison("a", quant=700, int8=901, seconds=2)
    found = moves(before, now)
    assert found[0] == ("worse", "top-1 of quant 90.00% → 70.00%")
    assert found[-1] == ("faster", "duration 9.00 s → 2.00 s")


def test_the_numbers_of_any_kind_go_by_their_direction_if_they_have_one():
    definitions = msgspec.to_builtins([Metric("latency", "lower", "ms"), Metric("recall")])

    def own(latency, recall, **more):
        metrics = {"gpu": {"latency": latency}, "recall": recall, "against": 3, "ok": True, **more}
        return result("a", metrics={"definitions": definitions, **metrics})

    assert moves(own(10.0, 0.5, size=1200, gone=0.25), own(12.5, 0.75, size=1300, gone=None)) == [
        ("worse", "latency of gpu 10.00 ms → 12.50 ms"),
        ("no longer measured", "gone 0.25 → none"),
        ("changed", "size 1,200 → 1,300"),
        ("better", "recall 0.5000 → 0.7500"),
    ]


def test_the_time_of_a_reused_pass_is_no_change():
    before, now = result("a", seconds=9), result("a", reused=True)
    assert changes_since(Report(tests=[now]), Report(tests=[before])) == []


@pytest.mark.parametrize(
    ("run", "causes"),
    [
        ({"onnxruntime": "1.32"}, ["onnxruntime 1.31 to 1.32"]),
        ({"int8_features": []}, ["the CPU's int8 features avx_vnni to none"]),
        ({"options": {"size": "big"}}, ["option size unset to big"]),
        ({"int8_features": None}, ["commit aaa to bbb"]),
    ],
)
def test_a_change_names_what_else_changed(run, causes):
    usual = {"onnxruntime": "1.31", "int8_features": ["avx_vnni"]}
    before = night(1, comparison("a"), commit="aaa", **usual)
    now = night(2, comparison("a", int8=899), commit="bbb", **usual | run)
    assert changes_since(now, before)[0].causes == causes


def test_a_merged_test_remembers_the_cpu_of_its_own_shard():
    shards = [
        night(2, comparison(name, int8=899), int8_features=features)
        for name, features in (("a", ["avx2"]), ("b", ["avx2", "avx_vnni"]))
    ]
    before = night(1, comparison("a"), comparison("b"), int8_features=["avx2", "avx_vnni"])
    changes = changes_since(merge([("", shard) for shard in shards]), before)
    assert [it.causes for it in changes] == [["the CPU's int8 features avx2 avx_vnni to avx2"], []]


def gated(metric, value, relative=False, **fields):
    test = comparison("a", inputs=Inputs(runtime={"onnxruntime": "1.32"}), **fields)
    limit = Limit(metric=metric, rule="max_drift", value=value, relative=relative, key="max_drift")
    test.metrics["gates"] = msgspec.to_builtins([limit])
    return test


@pytest.mark.parametrize(
    ("test", "reason"),
    [
        (gated("top1", 0.01, int8=890), ""),
        (gated("top1", 0.01, int8=889), "the top-1 of int8 fell to 88.90% from the baseline's 90.00%"),
        (gated("top1", 0.01, relative=True, int8=891), ""),
        (gated("top1", 0.01, relative=True, int8=890), "max_drift is 1% of that"),
        (gated("top1", 0, fp32=904), "the top-1 of fp32 rose to 90.40%"),
        (gated("top1", 0, fp32=904, outcome="flaky"), "since the baseline: onnxruntime 1.31 to 1.32"),
        (gated("cosine", 0.1), "max_drift cannot apply: this test gave no cosine"),
    ],
)
def test_max_drift_holds_every_target_up_to_its_very_limit(test, reason):
    before = comparison("a", inputs=Inputs(runtime={"onnxruntime": "1.31"}))
    DriftJudge(Report(tests=[before]), Path("old.json"))(test)
    assert (test.outcome.is_red, test.notes) == (bool(reason), [])
    assert reason in test.reason


@pytest.mark.parametrize(
    ("before", "why"),
    [
        (result("b"), "the baseline lacks this test"),
        (result("a", "crashed"), "the baseline has no top-1 of int8, top-1 of fp32, top-1 of quant"),
        (comparison("a"), "the baseline has no top-1 of quant"),
    ],
)
def test_what_the_baseline_lacks_is_said(before, why):
    test = gated("top1", 0.01, quant=500)
    DriftJudge(Report(tests=[before]), Path("old.json"))(test)
    assert (test.outcome, test.notes) == ("passed", [f"max_drift is not checked: {why}"])


def test_a_red_report_as_the_next_baseline_accepts_no_drift():
    nights = [gated("top1", 0.01, int8=850), result("a", "crashed"), gated("top1", 0.01, int8=850)]
    nights += [gated("top1", 0.01, int8=895), gated("top1", 0.01, int8=886)]
    before = comparison("a")
    for test in nights:
        DriftJudge(Report(tests=[before]), Path("report.json"))(test)
        before = msgspec.json.decode(msgspec.json.encode(test), type=type(test))
    assert [it.outcome for it in nights] == ["failed", "crashed", "failed", "passed", "passed"]
    assert "from the baseline's 90.00%" in nights[2].reason
    assert "to accept the move" in nights[2].reason


@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_metric_that_is_no_number_has_drifted_although_the_reference_has_not(value):
    test = gated("top1", 0.01)
    test.metrics["int8"]["top1"] = value
    DriftJudge(Report(tests=[comparison("a")]), Path("old.json"))(test)
    assert test.outcome == "failed"
    assert test.reason == "max_drift cannot apply: the top-1 of int8 is no longer a number"


def test_a_larger_error_is_worse_and_has_its_causes(project):
    def run(*flags, factor, options=""):
        graph = f"g (float[2] x) => (float[2] y) <float k = {{{factor}}}> {{ y = Mul(x, k) }}"
        tensors = "inputs: {x: {fill: 1}}, expect: {y: {fill: 1}}"
        test = f"{{kind: golden, graph: '{graph}', {tensors}, atol: 0.1, {options}}}"
        project.write("matrix.yaml", f"version: 1\ntests:\n  a: {test}")
        return project.pytest(*flags)

    (project.path / "old.json").write_text(json.dumps(run(factor=1.01).report))
    out = run("--matrix-baseline=old.json", factor=1.05, options="session_options: {enable_mem_reuse: 0}").out
    assert "worse  a: absolute error 0.0100 → 0.0500" in out
    assert "with another model (graph); session_options none to enable_mem_reuse=0" in out


def test_no_secret_option_is_among_the_inputs(tmp_path):
    context = Context(name="a", root=tmp_path, out=tmp_path, cache=Cache(tmp_path))
    keys = RuntimeKeys(provider_options={"api_token": "x1", "url": "https://me:hunter2@example.org"})
    record_inputs(keys, context)
    assert context.inputs.runtime["provider_options"] == "api_token=***, url=https://***@example.org"


def test_a_test_that_never_ran_keeps_its_numbers_in_a_baseline_that_is_overwritten(project):
    tests = "{b: {command: [$python, -c, 1/0]}, a: {command: [x], needs: [b]}}"
    project.write("matrix.yaml", f"version: 1\ntests: {tests}")
    write_json(Report(tests=[gated("top1", 0.01)]), project.path / "old.json")
    test = project.pytest("--matrix-baseline=old.json").tests["a"]
    assert (test["outcome"], test["drifts_from"]["int8.top1"]) == ("blocked", 0.9)
