import threading

import numpy as np
import pytest
from support import models

from pytest_model_matrix.kinds.comparison.diagnosis import noise as layers
from pytest_model_matrix.kinds.comparison.diagnosis import run_experiments


def noisiest(judged):
    (line,) = (line for line in judged.failure.splitlines() if "most noise is added by" in line)
    return line.split("by: ")[1].split(" (SQNR")[0]


@pytest.mark.parametrize(
    ("scale", "factor", "layer"),
    [
        ("w0_scale", 30, "conv0"),
        ("w4_scale", 4, "conv4"),
        ("w4_scale", 0.001, "conv4"),
        ("r5_scale", 0.05, "conv5"),
        ("r6_scale", 400, "conv6"),
        ("joined_scale", 0.02, "skip"),
        ("x_scale", 200, "the input x"),
    ],
)
def test_the_layer_with_a_spoilt_scale_is_named_first(bench, deep, scale, factor, layer):
    spoilt = models.scaled(deep.qdq, bench / "spoilt.onnx", scale, factor)
    assert noisiest(bench.compare(**deep.keys(quant_model=spoilt))) == layer


def test_the_layer_is_found_in_qoperator_and_dynamic_models(bench, deep):
    operators = models.quantize_static(deep.fp32, bench / "a.onnx", {"x": deep.images}, operators=True)
    for model in (operators, models.quantize_dynamic(deep.fp32, bench / "b.onnx")):
        spoilt = models.scaled(model, bench / "spoilt.onnx", "w4_scale", 0.05)
        assert noisiest(bench.compare(**deep.keys(quant_model=spoilt))) == "conv4"


def test_a_spoilt_activation_is_found_without_a_float_model(bench, deep):
    spoilt = models.scaled(deep.qdq, bench / "spoilt.onnx", "r5_scale", 0.05)
    assert noisiest(bench.compare(**deep.keys(quant_model=spoilt, fp32_model=None))) == "conv5"


def test_an_attention_mask_that_wipes_out_the_scores_is_named(bench):
    text = """attention (float[n, 10] x, float[n, 10] bias) => (float[n, 10] y) {
        [project] scores = MatMul(x, w)
        [mask] masked = Add(scores, bias)
        [softmax] y = Softmax(masked)
    }"""
    fp32 = models.save_text_model(bench / "fp32.onnx", text, w=4 * np.eye(10, dtype=np.float32))
    labels = np.arange(18) % 9
    feed = {"x": np.eye(10, dtype=np.float32)[labels], "bias": np.float32([[0] * 9 + [-10_000]] * 18)}
    feed["x"] += np.random.default_rng(0).random((18, 10), np.float32) / 10
    judged = bench.compare(
        fp32_model=fp32,
        quant_model=models.quantize_static(fp32, bench / "int8.onnx", feed),
        dataset=models.save_dataset(bench / "data.npz", labels, **feed),
    )
    assert noisiest(judged) == "mask"


def test_int8_activations_leave_the_diagnosis_whole(bench, deep):
    feed = {"x": deep.images}
    model = models.quantize_static(deep.fp32, bench / "a.onnx", feed, operators=True, activations="QInt8")
    judged = bench.compare(**deep.keys(quant_model=model, min_cosine=1))
    assert "most noise is added by" in judged.failure
    assert "could not be made" not in judged.failure


def test_the_choice_of_output_is_suspected_where_there_are_several(bench):
    keys = bench.counted(50, 50)
    two = {"then": "y = Neg(scores)\nz = Identity(scores)", "gives": "float[n, c] y, float[n, c] z"}
    models.answering_model(keys["quant_model"], np.arange(50) % 10, quantized=True, **two)
    judged = bench.compare(quant_model=keys["quant_model"], dataset=keys["dataset"])
    assert "'y' is only the first of several outputs" in judged.failure


def test_flips_are_listed_with_their_interval(bench):
    failure = bench.compare(**bench.counted(40, 34)).failure
    assert "against fp32: 6 lost and 0 gained; the loss is 4.01 to 23.80 points" in failure
    assert "flipped from class 4 to 7: sample 34" in failure
    assert "look to the scales and not to the kernels" in failure
    assert "saturation" not in failure


def test_saturation_is_named_where_the_cpu_has_it_and_its_cure_works(bench):
    # Class 0 wins by two large neighbouring products, whose sum does not fit in 16 bits.
    weights = np.zeros((16, 4))
    weights[:2, 0], weights[[2, 4], 1], weights[6, 2] = 127 / 32, 100 / 32, 1
    inputs = np.zeros((20, 16), np.float32)
    inputs[:15, [0, 1, 2, 4]], inputs[15:, 6] = 255 / 32, 1
    keys = {
        "quant_model": models.linear_model(bench / "int8.onnx", weights, quantized=True),
        "dataset": models.save_dataset(bench / "data.npz", [0] * 15 + [2] * 5, x=inputs),
    }
    judged = bench.compare(**keys)
    if models.cpu_saturates(bench.folder):
        assert judged.headline == "int8 lost 75.00 points of top-1 against quant; 1.00 is allowed"
        assert "likely cause: saturation" in judged.failure
        assert "reduce_range" in judged.failure
    else:
        assert judged.failure is None
    assert bench.compare(**keys, session_options={"session.x64quantprecision": "1"}).failure is None


@pytest.mark.parametrize(("limit", "said"), [(100, "the models"), (100_000, "the tensors of one sample")])
def test_layers_that_would_take_too_much_memory_are_left_alone(bench, monkeypatch, limit, said):
    monkeypatch.setattr(layers, "MOST_BYTES", limit)
    keys = bench.counted(50, 50)
    then = "t = Tile(scores, times)\nq = QuantizeLinear(t, step, zero)\ny = DequantizeLinear(q, step, zero)"
    models.answering_model(
        keys["quant_model"], [1] * 49 + [2], quantized=True, then=then, times=np.int64([1, 2000])
    )
    judged = bench.compare(quant_model=keys["quant_model"], dataset=keys["dataset"])
    assert "min_accuracy" in judged.failure
    assert f"the layers were not compared: {said} are too large" in judged.failure


def test_an_experiment_that_breaks_or_hangs_costs_only_its_own_lines():
    release = threading.Event()

    def breaks(_):
        yield "found first"
        raise MemoryError

    def hangs(_):
        yield "found second"
        release.wait()

    try:
        assert run_experiments([breaks, hangs], seconds=0.4) == [
            "found first",
            "part of the diagnosis could not be made: MemoryError",
            "found second",
            "the diagnosis was cut short",
        ]
    finally:
        release.set()


def test_the_failure_is_on_record_before_the_diagnosis_starts(bench):
    recorded = {}
    bench.on_stage = lambda text: recorded.update(
        {text: (bench.context.failure, dict(bench.context.metrics))}
    )
    judged = bench.compare(**bench.counted(40, 34))
    failure, metrics = recorded["diagnosing the failure"]
    assert failure.startswith(judged.headline)
    assert metrics.items() <= judged.metrics.items()
