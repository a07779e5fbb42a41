import json
import time

import numpy as np
import pytest
from support import models

LAYERS, SPOILT = 12, [1, 3, 5, 7, 9]
MATRIX = """
    version: 1
    datasets:
      data: {format: npz, path: data.npz, inputs: {gain: {fill: 1}}}
    models:
      uneven: {quantize: {model: uneven.onnx, calibration: data, reduce_range: true}}
      outliers:
        quantize: {model: outliers.onnx, method: dynamic, per_channel: true, nodes_to_skip: NODES}
    defaults: {kind: quant2, dataset: data, min_cosine: 0.95}
    tests:
      uneven: {fp32_model: uneven.onnx, quant_model: uneven}
      outliers: {fp32_model: outliers.onnx, quant_model: outliers}
      hopeless: {fp32_model: uneven.onnx, quant_model: uneven, min_cosine: 1}
      unasked: {fp32_model: uneven.onnx, quant_model: uneven, diagnosis_timeout: 0}
"""


def chain(path, spoil):
    """Each layer hands its input on. The last channel is always zero, so its weights only stretch scales."""
    weights = {f"w{at}": np.eye(8, dtype=np.float32) for at in range(LAYERS)}
    for at in SPOILT:
        spoil(weights[f"w{at}"])
    body = "\n".join(f"[fc{at}] t{at + 1} = MatMul(t{at}, w{at})" for at in range(LAYERS))
    header = "g (float[n, 8] t0, float gain) => (float[n, 8] y)"
    models.save_text_model(path, f"{header} {{ {body}\n y = Mul(t{LAYERS}, gain) }}", **weights)


@pytest.fixture(scope="module")
def run(module_project):
    folder = module_project.path
    # A column has a scale of its own under per_channel, and a row does not.
    chain(folder / "uneven.onnx", lambda weights: weights.__setitem__((7, 7), 1000))
    chain(folder / "outliers.onnx", lambda weights: weights.__setitem__((7, slice(4)), 1000))
    np.savez(
        folder / "data.npz", t0=np.float32(np.random.default_rng(0).normal(size=(8, 8)) * ([1] * 7 + [0]))
    )
    module_project.write("matrix.yaml", MATRIX.replace("NODES", "[fc1]"))
    return module_project.pytest()


def test_a_remedy_never_changes_the_verdict_or_the_numbers(run):
    assert set(run.outcomes.values()) == {"failed"}
    mended, unasked = (run.tests[name] for name in ("uneven", "unasked"))
    assert mended["metrics"]["against"]["fp32"]["cosine"] == unasked["metrics"]["against"]["fp32"]["cosine"]
    assert not any(words in unasked["reason"] for words in ("most noise", "remedy", "per_channel"))


def test_per_channel_is_named_where_it_passes(run):
    assert "it was tried, and passes" in run.tests["uneven"]["reason"]
    assert run.tests["uneven"]["metrics"]["diagnosis"]["remedy"] == {"per_channel": True}


def test_what_was_tried_in_vain_is_not_advised(run):
    hopeless = run.tests["hopeless"]
    assert "tried, and still failing: per_channel; up to 6 nodes" in hopeless["reason"]
    assert hopeless["metrics"]["diagnosis"]["remedy"] is None


def test_the_advised_nodes_pass_in_one_go(run, module_project):
    failure, diagnosis = run.tests["outliers"]["reason"], run.tests["outliers"]["metrics"]["diagnosis"]
    assert "per_channel" not in failure
    assert len(diagnosis["layers"]) > 3
    (advice,) = (line.split(": ")[1] for line in failure.splitlines() if "nodes_to_skip" in line)
    assert sorted(json.loads(advice)) == [f"fc{at}" for at in SPOILT]
    module_project.write("matrix.yaml", MATRIX.replace("NODES", advice))
    assert module_project.pytest("matrix.yaml::outliers").outcomes == {"outliers": "passed"}


def test_the_diagnosis_ends_before_the_tests_timeout(bench):
    def near_the_end(_):
        bench.context.deadline = time.time()

    bench.on_stage = near_the_end
    judged = bench.compare(**bench.counted(40, 34))
    assert judged.headline.startswith("int8 lost")
    assert "cut short after 0 s by the test's 'timeout'" in judged.failure
