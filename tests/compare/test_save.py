import shutil
from collections import Counter

import numpy as np
import onnx
from support import models


def ops_in(file):
    return Counter(node.op_type for node in onnx.load(file).graph.node)


def test_the_saved_model_holds_integer_kernels_and_gives_the_same_outputs(bench, deep):
    judged = bench.save(quant_model=deep.qdq, dataset=deep.dataset, batch_size=64)
    saved, feed = judged.out / "model.onnx", {"x": deep.images}
    assert (judged.failure, judged.metrics["samples"]) == (None, 200)
    assert (ops_in(saved)["QLinearConv"], ops_in(saved)["Conv"]) == (8, 0)
    assert np.array_equal(models.plain_outputs(saved, feed), models.plain_outputs(deep.qdq, feed))
    assert bench.compare(**deep.keys(quant_model=saved)).failure is None


def test_without_a_dataset_it_runs_random_inputs(bench, deep):
    judged = bench.save(quant_model=models.quantize_dynamic(deep.fp32, bench / "dynamic.onnx"), batch_size=3)
    assert (judged.failure, judged.metrics["samples"]) == (None, 6)


def test_other_ops_are_saved_in_float_and_compute_what_they_did(bench, deep):
    saved = bench.save(quant_model=deep.qdq, ops_to_quantize=["fc"]).out / "model.onnx"
    ops, feed = ops_in(saved), {"x": deep.images}
    assert (ops["QGemm"], ops["Conv"], ops["QLinearConv"], ops["QLinearAdd"]) == (1, 8, 0, 0)
    simulated = models.plain_outputs(deep.qdq, feed, optimized=False)
    assert np.abs(models.plain_outputs(saved, feed) - simulated).max() < 0.02


def test_external_weights_are_saved_beside_the_model(bench, deep):
    (bench / "source").mkdir()
    external = models.with_external_weights(deep.qdq, bench / "source" / "external.onnx")
    judged = bench.save(quant_model=external)
    shutil.rmtree(bench / "source")
    assert judged.failure is None
    assert models.plain_outputs(judged.out / "model.onnx", {"x": deep.images}).shape == (200, 10)


def test_a_file_without_integer_kernels_fails(bench, deep):
    assert "is not quantized" in bench.save(quant_model=deep.fp32).headline
    assert "only simulated" in bench.save(quant_model=deep.qdq, level="basic").headline


def test_a_quantized_node_saved_in_float_fails_by_name(bench, deep):
    def widen(model):
        nodes = {node.name: node for node in model.graph.node}
        nodes["conv0"].input[0] = "x"

    partly = models.edited(deep.qdq, bench / "partly.onnx", widen)
    failure = bench.save(quant_model=partly).failure
    assert "quantized, yet run in float: conv0" in failure
    assert "likely cause for conv0: the input is not quantized" in failure
    assert bench.save(quant_model=partly, max_float_kernels=1).failure is None


def test_nan_is_not_taken_for_the_same_output(bench):
    model = models.linear_model(
        bench / "m.onnx", np.zeros((4, 4)), quantized=True, then="y = Div(scores, scores)"
    )
    assert "holds NaN" in bench.save(quant_model=model).headline


def test_a_file_that_gives_other_outputs_fails(bench, deep):
    def spoil_the_file(stage):
        if stage == "loading the saved model":
            saved = bench.context.out / "model.onnx"
            models.scaled(saved, saved, "w4_scale", 2)

    bench.on_stage = spoil_the_file
    judged = bench.save(quant_model=deep.qdq, dataset=deep.dataset)
    assert judged.headline.startswith(
        "the saved model gives another output 'logits' for the batch from sample 0"
    )


def test_free_axes_get_a_length_that_the_model_can_take(bench):
    def with_window(width):
        text = f"""g (uint8[n, 1, w] x) => (int32[n, 1, v] y) {{
            padded = ConvInteger<kernel_shape = [{width}]>(x, window)
            y = Identity(padded)
        }}"""
        return models.save_text_model(bench / "m.onnx", text, window=np.ones((1, 1, width), np.uint8))

    assert bench.save(quant_model=with_window(100)).failure is None
    assert bench.save(quant_model=with_window(999)).headline.endswith("random inputs: give a 'dataset'")
