from contextlib import closing

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support import models

from pytest_model_matrix.models.fallbacks import fallback_causes
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.proof import open_proven
from pytest_model_matrix.models.sessions import open_session
from pytest_model_matrix.store.cache import Cache

WHOLE_WEIGHTS = np.random.default_rng(0).integers(-8, 8, (32, 16))


def packed_keys(bench, accuracy_level):
    inputs = np.float32(np.random.default_rng(1).random((20, 32)))
    return {
        "fp32_model": models.linear_model(bench / "fp32.onnx", WHOLE_WEIGHTS),
        "quant_model": models.packed_model(bench / "packed.onnx", WHOLE_WEIGHTS, accuracy_level),
        "dataset": models.save_dataset(bench / "data.npz", x=inputs),
        "min_cosine": 0.99,
    }


def without_output_rounding(source, path):
    """conv5 loses the Q and DQ after it, and without them no integer kernel can stand for it."""

    def remove(model):
        nodes = {node.name: node for node in model.graph.node}
        nodes["conv6"].input[0] = "r5"
        model.graph.node.remove(nodes["r5_QuantizeLinear"])
        model.graph.node.remove(nodes["r5_DequantizeLinear"])

    return models.edited(source, path, remove)


def test_a_qdq_model_passes_with_its_kernels_counted(bench, deep):
    judged = bench.compare(**deep.keys())
    assert judged.failure is None
    assert judged.metrics["integer_kernels"] == {"QGemm": 1, "QLinearAdd": 1, "QLinearConv": 8}


def test_the_fp32_file_as_quant_model_fails(bench, deep):
    judged = bench.compare(**deep.keys(quant_model=deep.fp32))
    assert judged.headline.startswith("int8 is not int8: deep.onnx is not quantized")
    assert judged.metrics["int8"]["samples"] == 0


def test_the_quantized_file_as_fp32_model_fails(bench, deep):
    judged = bench.compare(**deep.keys(fp32_model=deep.qdq))
    assert judged.headline == "fp32_model is not a float model: deep_qdq.onnx is quantized"


@pytest.mark.parametrize(
    "settings",
    [{"level": "basic"}, {"level": "off"}, {"session_options": {"session.disable_quant_qdq": "true"}}],
)
def test_settings_that_only_simulate_fail_even_after_a_pass_was_cached(bench, deep, settings):
    assert bench.compare(**deep.keys()).failure is None
    assert "no integer kernel ran" in bench.compare(**deep.keys(**settings)).headline


def test_quantized_nodes_that_run_in_float_fail_up_to_max_float_kernels(bench, deep):
    keys = deep.keys(quant_model=without_output_rounding(deep.qdq, bench / "partly.onnx"), min_accuracy=0.1)
    keys["fp32_diff_threshold"] = 0.9
    judged = bench.compare(**keys, max_float_kernels=1)
    assert (
        judged.headline
        == "int8 is not int8: 2 nodes with quantized weights ran in float; max_float_kernels is 1"
    )
    assert judged.metrics["float_kernels"] == ["conv5", "conv6"]
    assert "likely cause for conv5: the output is not quantized" in judged.failure
    assert "likely cause for conv6: the input is not quantized" in judged.failure
    assert bench.compare(**keys, max_float_kernels=2).failure is None


def test_weights_that_the_optimizer_folds_into_floats_still_count(bench):
    keys = bench.counted(50, 50)
    then = "cast = Cast<to = 1>(packed)\nunpacked = Mul(cast, step)\n[second] y = MatMul(scores, unpacked)"
    packed = np.int8(np.eye(10) * 32)
    models.answering_model(keys["quant_model"], np.arange(50) % 10, quantized=True, then=then, packed=packed)
    judged = bench.compare(**keys)
    assert "1 node with quantized weights ran in float" in judged.headline
    assert judged.metrics["float_kernels"] == ["second"]


def test_nodes_that_were_never_quantized_may_run_in_float(bench, deep):
    partly = models.quantize_static(
        deep.fp32, bench / "partly.onnx", {"x": deep.images}, nodes_to_exclude=["fc"]
    )
    assert bench.compare(**deep.keys(quant_model=partly)).failure is None
    assert "left in float: fc" in bench.compare(**deep.keys(quant_model=partly, min_speedup=1e6)).failure


def test_kernels_in_subgraphs_count_both_ways(bench, deep):
    whole = bench.compare(**deep.keys(quant_model=models.inside_if(deep.qdq, bench / "if.onnx")))
    assert whole.failure is None
    assert whole.metrics["integer_kernels"]["QLinearConv"] == 16

    partly = models.inside_if(without_output_rounding(deep.qdq, bench / "partly.onnx"), bench / "if.onnx")
    assert (
        "4 nodes with quantized weights ran in float"
        in bench.compare(**deep.keys(quant_model=partly)).failure
    )


@pytest.mark.parametrize(("form", "kernel"), [("dynamic", "ConvInteger"), ("operators", "QLinearConv")])
def test_stored_integer_kernels_are_never_taken_for_a_simulation(bench, deep, form, kernel):
    path = bench / "stored.onnx"
    if form == "dynamic":
        models.quantize_dynamic(deep.fp32, path)
    else:
        models.quantize_static(deep.fp32, path, {"x": deep.images}, operators=True)
    judged = bench.compare(**deep.keys(quant_model=path))
    assert judged.failure is None
    assert judged.metrics["integer_kernels"][kernel] == 8
    assert list(judged.metrics["against"]) == ["fp32"]
    assert "has no simulated form" in bench.compare(**deep.keys(quant_model=path, fp32_model=None)).headline
    assert (
        "needs a QDQ model" in bench.compare(**deep.keys(quant_model=path, ops_to_quantize=["fc"])).headline
    )

    both = bench.compare(**deep.keys(quant_model=path, fp32_diff_threshold=0.1))
    assert any(note.startswith("acc_diff_threshold does not apply") for note in both.notes)


def test_packed_weights_count_only_when_multiplied_in_integers(bench):
    judged = bench.compare(**packed_keys(bench, accuracy_level=4))
    assert (judged.failure, judged.metrics["integer_kernels"]) == (None, {"MatMulNBits": 1})
    assert "needs accuracy_level 4" in bench.compare(**packed_keys(bench, accuracy_level=0)).headline


def test_waiving_the_proof_is_on_record(bench, deep):
    judged = bench.compare(**deep.keys(level="basic", verify_int8=False))
    assert judged.failure is None
    assert judged.notes == ["verify_int8 is false: nothing proves that int8 ran on integer kernels"]


def test_waiving_the_proof_does_not_let_the_float_file_pass(bench, deep):
    assert "is not quantized" in bench.compare(**deep.keys(quant_model=deep.fp32, verify_int8=False)).headline


@pytest.mark.parametrize(
    ("ops", "kernels"),
    [
        (["Conv"], {"QLinearConv": 8}),
        (["conv2d", "fc"], {"QLinearConv": 8, "QGemm": 1}),
        (["fc,reshape2,transpose2,matmul,elementwise_add"], {"QGemm": 1, "QLinearAdd": 1}),
    ],
)
def test_only_ops_to_quantize_become_int8(bench, deep, ops, kernels):
    judged = bench.compare(**deep.keys(ops_to_quantize=ops, min_cosine=0.99))
    assert judged.failure is None
    assert judged.metrics["integer_kernels"] == kernels


def test_ops_to_quantize_reaches_into_subgraphs(bench, deep):
    model = models.inside_if(deep.qdq, bench / "if.onnx")
    judged = bench.compare(**deep.keys(quant_model=model, ops_to_quantize=["fc"], min_cosine=0.99))
    assert (judged.failure, judged.metrics["integer_kernels"]) == (None, {"QGemm": 2})


@pytest.mark.parametrize(
    ("ops", "said"),
    [
        (["fusion_gru"], "matches no node"),
        (["Cnv"], "did you mean 'Conv'"),
        (["reshape2"], "no integer kernel"),
    ],
)
def test_ops_to_quantize_that_quantize_nothing_fail(bench, deep, ops, said):
    assert said in bench.compare(**deep.keys(ops_to_quantize=ops)).headline


def test_integer_kernels_in_a_branch_that_is_never_taken_do_not_count(bench):
    keys = bench.counted(50, 50)
    weights = np.eye(10)[np.arange(50) % 10]
    text = """g (float[n, 50] x) => (float[n, 10] y) {
        total = ReduceSum<keepdims = 0>(x)
        is_large = Greater(total, limit)
        y = If(is_large) <
            then_branch = a () => (float[n, 10] r) { r = com.microsoft.DynamicQuantizeMatMul(x, q, one) },
            else_branch = b () => (float[n, 10] s) { s = MatMul(x, w) }
        >
    }"""
    constants = {"w": np.float32(weights), "q": np.int8(weights), "one": np.float32(1)}
    models.save_text_model(keys["quant_model"], text, limit=np.float32(0), **constants)
    assert bench.compare(**keys).failure is None
    models.save_text_model(keys["quant_model"], text, limit=np.float32(99), **constants)
    assert "lie in a branch that none of 13 samples took" in bench.compare(**keys).headline


def test_ops_to_quantize_lets_an_int8_op_see_through_a_reshape(bench):
    def reshape_first(model):
        (product,) = (node for node in model.graph.node if node.name == "product")
        product.input[0] = "reshaped"
        model.graph.initializer.append(numpy_helper.from_array(np.int64([-1, 1, 50]), "shape"))
        model.graph.node.insert(2, helper.make_node("Reshape", ["xd", "shape"], ["reshaped"]))

    keys = bench.counted(50, 50)
    models.answering_model(
        keys["quant_model"], np.arange(50) % 10, quantized=True, then="y = Flatten(scores)"
    )
    models.edited(keys["quant_model"], keys["quant_model"], reshape_first)
    assert bench.compare(**keys, ops_to_quantize=["matmul"]).failure is None


def census(path, **runtime):
    with closing(Cache(path.parent / "cache")) as cache:
        keys = RuntimeKeys(**runtime)
        return open_proven(path, keys, threads=1, cache=cache, scratch=path.parent)[1]


@pytest.mark.parametrize(
    ("bits", "block", "zero_points", "options"),
    [
        (4, 32, None, {}),
        (8, 128, np.uint8, {}),
        (4, 32, np.float32, {}),
        (2, 32, None, {}),
        (4, 32, None, {"session.disable_prepacking": "1"}),
        (4, 32, None, {"mlas.qnbit.force_fp32": "1"}),
    ],
)
def test_packed_weights_count_as_the_kernel_really_treats_them(tmp_path, bits, block, zero_points, options):
    generator, blocks = np.random.default_rng(0), 512 // block
    stored = {
        "packed": generator.integers(0, 256, (8, blocks, block * bits // 8), np.uint8),
        "scales": np.ones((8, blocks), np.float32),
        **({"zero_points": np.ones((8, blocks), zero_points)} if zero_points else {}),
    }
    feed = {"x": np.float32(generator.standard_normal((4, 512)))}
    outputs = []
    for level in (1, 4):
        attributes = f"K = 512, N = 8, bits = {bits}, block_size = {block}, accuracy_level = {level}"
        body = f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(stored)})"
        text = f"g (float[n, 512] x) => (float[n, 8] y) {{ {body} }}"
        path = models.save_text_model(tmp_path / "m.onnx", text, **stored)
        outputs.append(open_session(path, RuntimeKeys(session_options=options)).run(feed)["y"])
    is_rounded = np.abs(outputs[0] - outputs[1]).max() > 1e-4 * np.abs(outputs[0]).max()
    assert census(path, session_options=options).int8_share == is_rounded


@pytest.mark.parametrize(
    ("product", "shape"),
    [
        ("y = ConvTranspose(x, w)", (4, 4, 1)),
        ('y = Einsum<equation = "abc,bd->adc">(x, w)', (4, 4)),
        ("y = RNN<hidden_size = 4>(x, w, w)", (1, 4, 4)),
    ],
)
def test_every_kind_of_product_is_seen_in_float(tmp_path, product, shape):
    text = f"g (float[4, 4, 4] x) => (y) {{ w = DequantizeLinear(q, step)\n[product] {product} }}"
    path = models.save_text_model(tmp_path / "m.onnx", text, q=np.ones(shape, np.int8), step=np.float32(1))
    proof = census(path)
    assert (proof.fallbacks, proof.int8_share) == (["product"], 0)


def test_an_integer_sum_between_float_products_proves_nothing(bench, deep):
    failure = bench.compare(**deep.keys(ops_to_quantize=["Add"])).headline
    assert "every product of deep_qdq.onnx ran in float; only QLinearAdd ran in integers" in failure


def test_under_half_of_the_weights_in_integers_fails_unless_the_test_says_so(bench, deep):
    one = models.quantize_static(
        deep.fp32, bench / "one.onnx", {"x": deep.images}, nodes_to_quantize=["conv4", "relu4"]
    )
    assert census(one, level="extended").int8_share == 2304 / (432 + 7 * 2304 + 2560)
    assert (
        "half must, unless the test sets min_int8_share"
        in bench.compare(**deep.keys(quant_model=one)).headline
    )
    assert "only partly int8" in bench.save(quant_model=one).headline
    assert bench.compare(**deep.keys(quant_model=one, min_int8_share=0.1)).failure is None
    chosen = deep.keys(ops_to_quantize=["fc"], min_int8_share=0.5)
    assert bench.compare(**chosen).headline.endswith("min_int8_share is 50.00%")


def test_a_setting_is_advised_only_if_it_helps(bench, deep):
    signed = models.quantize_static(deep.fp32, bench / "signed.onnx", {"x": deep.images}, activations="QInt8")
    if in_float := census(signed).fallbacks:  # not on ARM
        assert "session.qdqisint8allowed" in next(fallback_causes(signed, in_float))

    text = "g (float[n, 4, 4] x) => (float[n, 4, 4] y) { [mix] y = MatMul(w, x) }"
    left = models.save_text_model(bench / "left.onnx", text, w=np.eye(4, dtype=np.float32))
    feed = {"x": np.ones((1, 4, 4), np.float32)}
    left = models.quantize_static(left, bench / "left8.onnx", feed, per_channel=False)
    (cause,) = fallback_causes(left, census(left).fallbacks)
    assert "the left factor is int8 and the right one uint8" in cause

    unfused = bench.compare(**deep.keys(session_options={"session.disable_quant_qdq": "1"}))
    assert "look to level, provider and session_options" in unfused.failure
