import numpy as np
import pytest
from support import models
from support.comparisons import Bench

MATRIX = """
    version: 1
    jobs: 2
    datasets:
      images: {{format: npz, path: {deep.dataset}}}
      counted: {{format: npz, path: data.npz}}
    templates:
      deep:
        kind: quant2
        fp32_model: {deep.fp32}
        dataset: images
        batch_size: 25
        acc_diff_threshold: 0.04
    tests:
      shared:
        extends: deep
        matrix: {{ops: [conv2d, fc, "fc,elementwise_add"]}}
        quant_model: {deep.qdq}
        ops_to_quantize: $ops
      quant: {{kind: quant, quant_model: int8.onnx, dataset: counted, expect_accuracy: 0.7}}
      exactly_allowed:
        kind: nlp
        fp32_model: fp32.onnx
        quant_model: int8.onnx
        dataset: counted
        acc_diff_threshold: 0.1
        expect_accuracy: {{fp32: 0.8, int8: 0.7}}
        level: extended
        session_options: {{session.x64quantprecision: 1, enable_cpu_mem_arena: false}}
      spoilt: {{extends: deep, quant_model: spoilt.onnx}}
      export: {{kind: save, quant_model: {deep.qdq}}}
      exported:
        extends: deep
        quant_model: ${{tests.export}}/model.onnx
      stuck: {{kind: quant, quant_model: endless.onnx, dataset: counted, timeout: 1.5}}
"""
ENDLESS = """
    y = Loop(forever, yes, scores)
    <body = step (int64 i, bool go, float[n, c] a) => (bool more, float[n, c] b) {
        more = Identity(go)
        b = Neg(a)
    }>
"""


@pytest.fixture(scope="module")
def run(module_project, deep):
    folder = module_project.path
    Bench(folder).counted(40, 35)
    models.scaled(deep.qdq, folder / "spoilt.onnx", "w4_scale", 0.1)
    limits = {"forever": np.int64(1 << 60), "yes": np.bool_(True)}
    models.answering_model(
        folder / "endless.onnx", np.arange(50) % 10, quantized=True, then=ENDLESS, **limits
    )
    module_project.write("matrix.yaml", MATRIX.format(deep=deep))
    return module_project.pytest()


def test_only_the_spoilt_and_the_stuck_tests_are_red(run):
    red = {name: outcome for name, outcome in run.outcomes.items() if outcome != "passed"}
    assert red == {"spoilt": "failed", "stuck": "timeout"}
    assert len(run.outcomes) == 9


def test_a_failure_reaches_the_terminal_and_the_report_whole(run):
    spoilt = run.tests["spoilt"]
    assert spoilt["reason"].startswith("int8 lost ")
    assert "most noise is added by: conv4" in run.out
    assert "Traceback" not in spoilt["reason"]
    assert spoilt["metrics"]["fp32"]["correct"] == 200


def test_a_timeout_names_the_target_that_was_running(run):
    assert "running quant" in run.tests["stuck"]["reason"]


def test_a_reference_that_tests_share_is_computed_once(run):
    users = [test for name, test in run.tests.items() if name.startswith(("shared", "spoilt", "exported"))]
    assert sorted(test["metrics"]["fp32"]["cached"] for test in users) == [False, True, True, True, True]
    assert not any(test["metrics"]["int8"]["cached"] for test in users)
