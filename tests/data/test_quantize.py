"""Derived models, judged by running them on onnxruntime."""

import os
import subprocess
import sys
import tracemalloc

import msgspec
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import models

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.errors import Failure, SetupError
from pytest_model_matrix.keys import KeyProblem
from pytest_model_matrix.models import onnx_files
from pytest_model_matrix.models.kernels import INTEGER_PRODUCTS, count_kernels
from pytest_model_matrix.models.quantize import DerivedModel, Quantize
from pytest_model_matrix.models.quantize.calibration import Histogram
from pytest_model_matrix.models.quantize.run import run
from pytest_model_matrix.models.recipe import recipe_of
from pytest_model_matrix.models.sessions import open_session
from pytest_model_matrix.models.simulation import open_simulated
from pytest_model_matrix.store.cache import Cache

IMAGES, LABELS = models.noisy_images(60)
RANDOM = np.random.default_rng(0)


def weights(*shape):
    return np.float32(RANDOM.standard_normal(shape) / np.sqrt(shape[0]))


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.cache = Cache(folder / "cache")
        self.deep = models.deep_model(folder / "deep.onnx", IMAGES, LABELS, depth=3)
        self.data = models.save_dataset(folder / "data.npz", LABELS, x=IMAGES)

    def derive(self, model=None, data=None, **keys):
        if keys.get("method", "static") == "static":
            keys["calibration"] = Npz(path=str(data or self.data))
        context = Context(name="int8", root=self.folder, out=self.folder, cache=self.cache)
        run(DerivedModel(quantize=Quantize(model=str(model or self.deep), **keys)), context)
        self.notes = context.notes
        return context.metrics["path"]

    def kernels(self, path, **config):
        open_session(path, optimized=self.folder / "optimized.onnx", config=config)
        return count_kernels(onnx.load(self.folder / "optimized.onnx").graph)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    bench = Bench(tmp_path_factory.mktemp("quantize"))
    yield bench
    bench.cache.close()


def error_of(path, original, x=IMAGES):
    """Relative, of the model as stored, so that it is the same on every CPU."""
    actual, expected = (models.plain_outputs(it, {"x": x}, optimized=False) for it in (path, original))
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def integer_products(kernels):
    return sum(kernels.integer.get(op, 0) for op in (*INTEGER_PRODUCTS, "MatMulNBits"))


def stored(path):
    return {it.name: numpy_helper.to_array(it) for it in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"per_channel": True},
        {"per_channel": True, "weight_type": "uint8"},
        {"algorithm": "entropy"},
        {"algorithm": "percentile", "percentile": 99.99},
        {"method": "dynamic"},
    ],
    ids=str,
)
def test_every_product_becomes_an_integer_kernel_and_the_answers_stay(bench, keys):
    path = bench.derive(**keys)
    onnx.checker.check_model(path)
    kernels = bench.kernels(path)
    assert (integer_products(kernels), kernels.fallbacks, kernels.unquantized) == (4, [], [])
    assert 0 < error_of(path, bench.deep) < 0.1


def test_int8_activations_run_in_integers_where_the_session_allows_them(bench):
    path = bench.derive(activation_type="int8")
    assert stored(path)["x_zero_point"].dtype == np.int8
    assert integer_products(bench.kernels(path, **{"session.qdqisint8allowed": "1"})) == 4


def test_by_default_tensors_stay_in_8_bits_between_convolutions(bench):
    assert bench.kernels(bench.derive()).integer == {"QGemm": 1, "QLinearAdd": 1, "QLinearConv": 3}


@pytest.mark.parametrize("reduce_range", [True, False])
def test_scales_and_weights_equal_those_of_the_plain_quantizer(bench, tmp_path, reduce_range):
    plain = models.quantize_static(bench.deep, tmp_path / "q.onnx", {"x": IMAGES}, reduce_range=reduce_range)
    ours, theirs = stored(bench.derive(per_channel=True, reduce_range=reduce_range)), stored(plain)
    for name in ("w0_quantized", "w2_quantized", "fw_quantized", "x_zero_point"):
        assert np.array_equal(ours[name], theirs[name]), name
    for name in ("w1_scale", "fw_scale", "x_scale", "r1_scale", "joined_scale"):
        assert np.allclose(ours[name], theirs[name], rtol=1e-4), name


def test_per_channel_weights_have_7_bits_unless_told_otherwise(bench):
    settings = [{"per_channel": True}, {"per_channel": True, "reduce_range": False}, {}]
    assert [np.abs(stored(bench.derive(**it))["w1_quantized"]).max() for it in settings] == [64, 127, 127]


def test_a_dead_channel_keeps_its_bias(bench, tmp_path):
    kernel = weights(4, 3, 1, 1) * np.float32([1, 1e-12, 0, 1]).reshape(4, 1, 1, 1)
    text = "g (float[n, 3, 8, 8] x) => (float[n, 4, 8, 8] y) { y = Conv(x, w, b) }"
    model = models.save_text_model(tmp_path / "dead.onnx", text, w=kernel, b=np.float32([0, 2, -3, 0]))
    outputs = models.plain_outputs(bench.derive(model, per_channel=True), {"x": IMAGES})
    assert np.allclose(outputs[:, 1:3].transpose(0, 2, 3, 1), [2, -3], atol=0.1)


@pytest.mark.parametrize(
    "keys", [{}, {"per_channel": True}, {"method": "dynamic"}, {"method": "weights"}], ids=str
)
@pytest.mark.parametrize(
    "body",
    [
        "p = MatMul(f, w)\ny = Add(p, b)",
        "y = Gemm<alpha = 0.5, beta = 3.0>(f, w, b)",
        "t = Transpose(w)\ny = Gemm<transB = 1>(f, t, b)",
        "p = MatMul(f, w)\nq = Gemm(f, w, b)\ny = Add(p, q)",
    ],
    ids=["bias apart", "alpha and beta", "computed weights", "shared weights"],
)
def test_dense_layers_in_every_spelling_compute_in_integers(bench, tmp_path, body, keys):
    text = f"g (float[n, 3, 8, 8] x) => (float[n, 8] y) {{ f = Flatten(x)\n{body} }}"
    model = models.save_text_model(tmp_path / "dense.onnx", text, w=weights(192, 8), b=weights(8))
    path = bench.derive(model, **keys)
    kernels = bench.kernels(path)
    assert integer_products(kernels)
    assert kernels.fallbacks == kernels.unquantized == []
    assert error_of(path, model) < 0.05


@pytest.mark.parametrize(("weight_type", "bits"), [("int8", 8), ("uint8", 8), ("int4", 4)])
def test_weights_only_packs_the_products_and_computes_in_integers(bench, weight_type, bits):
    path = bench.derive(method="weights", weight_type=weight_type)
    [packed] = [node for node in onnx.load(path).graph.node if node.op_type == "MatMulNBits"]
    assert onnx.helper.get_node_attr_value(packed, "bits") == bits
    assert bench.kernels(path).integer == {"MatMulNBits": 1}
    assert error_of(path, bench.deep) < 4 / 2**bits


def test_attention_masks_stay_in_float(bench, tmp_path):
    text = """g (float[n, 3, 8, 8] x) => (float[n, 3, 8, 8] y) {
        q = MatMul(x, w)
        scores = MatMul(q, x)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        y = MatMul(shares, x)
    }"""
    mask = np.float32([0] * 6 + [-3e38] * 2)
    model = models.save_text_model(tmp_path / "attention.onnx", text, w=weights(8, 8) / 4, mask=mask)
    path = bench.derive(model)
    assert bench.kernels(path).integer == {"QLinearMatMul": 3}
    assert error_of(path, model) < 0.05


@pytest.mark.parametrize("opset", [8, 11])
def test_an_old_model_with_batch_norm_and_a_fixed_batch_is_upgraded_and_folded(bench, tmp_path, opset):
    text = """g (float[7, 3, 8, 8] x, float[4, 3, 3, 3] w, float[4] s, float[4] b) => (float[7, 4, 6, 6] y) {
        c = Conv(x, w)
        y = BatchNormalization(c, s, b, b, s)
    }"""
    arrays = {"w": weights(4, 3, 3, 3), "s": np.float32([1, 2, 3, 4]), "b": weights(4)}
    model = onnx.load(models.save_text_model(tmp_path / "old.onnx", text, **arrays))
    model.ir_version, model.opset_import[0].version = 3, opset
    onnx.save(model, tmp_path / "old.onnx")
    path = bench.derive(tmp_path / "old.onnx", per_channel=True)
    assert bench.kernels(path).integer == {"QLinearConv": 1}
    assert "BatchNormalization" not in {node.op_type for node in onnx.load(path).graph.node}
    assert error_of(path, tmp_path / "old.onnx", IMAGES[:7]) < 0.05


def test_external_weights_work_with_nothing_written_beside_them_and_are_named_when_gone(bench, tmp_path):
    model = tmp_path / "external.onnx"
    onnx.save(onnx.load(bench.deep), model, save_as_external_data=True, location="weights.bin")
    os.utime(tmp_path, ns=(0, 0))
    assert error_of(bench.derive(model), bench.deep) < 0.1
    assert tmp_path.stat().st_mtime_ns == 0
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(SetupError, match=r"weights\.bin"):
        bench.derive(model)


@pytest.mark.parametrize(
    ("keys", "left_in_float"),
    [
        ({"ops_to_quantize": ["conv2d,relu, elementwise_add", "transpose2"]}, 1),
        ({"ops_to_quantize": ["fc"]}, 3),
        ({"ops_to_quantize": ["Gemm"], "method": "dynamic"}, 3),
        ({"nodes_to_skip": ["conv1"]}, 1),
        ({"nodes_to_skip": ["conv?"]}, 3),
        ({"nodes_to_skip": ["*v2", "f*"], "method": "dynamic"}, 2),
        ({"nodes_to_skip": ["conv1"], "per_channel": True}, 1),
        ({"nodes_to_skip": ["fc"], "method": "dynamic"}, 1),
    ],
    ids=str,
)
def test_only_the_nodes_asked_for_are_quantized(bench, keys, left_in_float):
    path = bench.derive(**keys)
    kernels = bench.kernels(path)
    assert (integer_products(kernels), kernels.fallbacks) == (4 - left_in_float, [])
    assert error_of(path, bench.deep) < 0.1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ops_to_quantize": ["Conv", "Gem"]}, "'Gem' is no op type.*did you mean 'Gemm'"),
        ({"ops_to_quantize": ["MatMul"]}, "matches no node"),
        ({"ops_to_quantize": ["Conv"], "method": "weights"}, "'weights' cannot quantize Conv"),
        ({"ops_to_quantize": ["Relu"]}, "found no node of deep.onnx to quantize, within ops_to_quantize"),
        ({"nodes_to_skip": ["conv[01]*"]}, "matches no node of deep.onnx"),
        ({"nodes_to_skip": ["conv7"]}, "'conv7' matches no node of deep.onnx"),
        ({"nodes_to_skip": ["fc"], "method": "weights"}, "found no node"),
    ],
)
def test_a_selection_that_does_nothing_fails(bench, keys, message):
    with pytest.raises(Failure, match=message):
        bench.derive(**keys)


def test_a_model_that_is_already_quantized_is_refused(bench):
    with pytest.raises(Failure, match="already quantized"):
        bench.derive(bench.derive())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "needs 'calibration'"),
        ({"method": "dynamic", "algorithm": "entropy"}, "'algorithm' does nothing"),
        ({"method": "dynamic", "weight_type": "int4"}, "need 'method: weights'"),
        ({"calibration": Npz(path="a"), "percentile": 99}, "needs 'algorithm: percentile'"),
    ],
)
def test_a_key_that_would_do_nothing_is_a_mistake(keys, message):
    with pytest.raises(KeyProblem, match=message):
        Quantize(model="model.onnx", **keys)


def test_nan_in_calibration_names_the_sample(bench, tmp_path):
    images = IMAGES.copy()
    images[3, 0, 0, 0] = np.nan
    with pytest.raises(Failure, match="NaN or infinite for sample 3"):
        bench.derive(data=models.save_dataset(tmp_path / "nan.npz", x=images))


def test_a_calibration_subset_of_one_class_is_remarked_on_also_from_the_cache(bench, tmp_path):
    order = np.argsort(LABELS)
    data = models.save_dataset(tmp_path / "sorted.npz", LABELS[order], x=IMAGES[order])
    for _ in range(2):
        bench.derive(data=data, warmup_batch_size=5)
        assert ["one class only" in note for note in bench.notes] == [True]
    bench.derive(data=data, warmup_batch_size=20)
    assert ["only 4 of 10 classes" in note for note in bench.notes] == [True]
    bench.derive(data=data)
    assert bench.notes == []


def test_a_file_changed_in_place_gives_another_model(bench, tmp_path):
    model, data = tmp_path / "model.onnx", tmp_path / "data.npz"
    scales = []
    for weight_factor, data_factor in [(1, 1), (1, 2), (4, 2)]:
        models.scaled(bench.deep, model, "w0", weight_factor)
        models.save_dataset(data, x=IMAGES * data_factor)
        values = stored(bench.derive(model, data))
        scales.append([values["w0_scale"], values["x_scale"]])
    assert np.allclose(np.divide(scales, scales[0]), [(1, 1), (1, 2), (4, 2)])


def test_a_cached_model_is_found_without_importing_onnx(bench):
    path = bench.derive()
    keys = Quantize(model=str(bench.deep), calibration=Npz(path=str(bench.data)))
    script = """if True:
        import pathlib, sys, msgspec
        from pytest_model_matrix.child import context
        from pytest_model_matrix.models.quantize import DerivedModel
        from pytest_model_matrix.models.quantize.run import run
        from pytest_model_matrix.store.cache import Cache
        cache = Cache(pathlib.Path(sys.argv[1]))
        cache.code_digest = lambda: sys.argv[3]
        context = context.Context(name="int8", root=cache.root, out=cache.root, cache=cache)
        run(msgspec.json.decode(sys.argv[2], type=DerivedModel), context)
        print(context.metrics["path"], {"onnx", "onnxruntime"} & set(sys.modules))
    """
    arguments = [
        bench.cache.root,
        msgspec.json.encode(DerivedModel(quantize=keys)),
        bench.cache.code_digest(),
    ]
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == f"{path} set()\n"


def test_percentile_calibration_takes_no_more_memory_for_more_samples(bench, tmp_path):
    text = "g (float[n, 1, 32, 32] x) => (float[n, 8, 32, 32] y) { y = Conv(x, w) }"
    model = models.save_text_model(tmp_path / "wide.onnx", text, w=weights(8, 1, 1, 1))
    data = models.save_dataset(tmp_path / "data.npz", x=weights(512, 1, 32, 32))
    bench.derive(model, data, warmup_batch_size=1)  # the imports
    peaks = []
    for count in (32, 512):
        tracemalloc.start()
        bench.derive(model, data, algorithm="percentile", warmup_batch_size=count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6  # the activations of 512 samples take 19 MB


def test_histograms_leave_out_an_outlier_but_keep_an_even_spread():
    def histogram(values):
        result = Histogram(float(values.min()), float(values.max()))
        result.add(np.float32(values))
        return result

    bell = np.append(RANDOM.standard_normal(200_000), 60)
    assert histogram(bell).percentile_range(99)[1] == pytest.approx(np.percentile(abs(bell), 99), abs=0.04)
    assert 3 < histogram(bell).entropy_range()[1] < 10
    assert histogram(RANDOM.uniform(0, 1, 200_000)).entropy_range()[1] > 0.99


def test_float16_weights_are_refused_rather_than_made_into_an_invalid_model(bench):
    text = "half (float16[n, 8] x) => (float16[n, 4] y) { [product] y = MatMul(x, w) }"
    half = models.save_text_model(bench.folder / "half.onnx", text, w=np.float16(weights(8, 4)))
    with pytest.raises(Failure, match="has float16 weights, at 'product'"):
        bench.derive(half, method="dynamic")


def branches(body, other=None):
    """An If around `body`, which gives `r`."""
    first, second = (f"b () => (float[] r) {{ {it} }}" for it in (body, other or body))
    return f"s = Size(x)\nbig = Cast<to = 9>(s)\ny = If(big) <then_branch = {first}, else_branch = {second}>"


DENSE = "f = Flatten(x)\n"
AWKWARD = {
    "clip above zero": "c = Conv(x, k)\nr = Clip(c, one, six)\ny = Conv(r, k)",
    "clip below zero": "c = Conv(x, k)\nr = Clip(c, , minus)\ny = Conv(r, k)",
    "clip by the data": "m = ReduceMean<keepdims = 0>(x)\nc = Conv(x, k)\nr = Clip(c, m)\ny = Conv(r, k)",
    "bias b, tensor b1": "b0 = Conv(x, k, b)\nb1 = Conv(b0, k, b)\nb2 = Conv(b1, k, b)\ny = Sub(b1, b2)",
    "quantizer's names": "x_scale = Conv(x, k)\nk_quantized = Conv(x_scale, k)\ny = Neg(k_quantized)",
    "bias as a row": DENSE + "y = Gemm(f, w, row)",
    "a computed bias": DENSE + "p = MatMul(f, w)\ny = Gemm<beta = 3.0>(f, w, p)",
    "overshoot": 'c = Conv(x, k)\nq = Relu(c)\nr = Resize<mode = "cubic">(q, , twice)\ny = Conv(r, k)',
    "relu into float": DENSE + "p = Gemm(f, w, row)\nr = Relu(p)\ny = Neg(r)",
    "bias as a scalar": DENSE + "y = Gemm<beta = 2.0>(f, w, one)",
    "weights both ways": DENSE + "p = Gemm(f, w)\ny = Gemm<transB = 1>(p, w)",
    "a stack of matrices": "y = MatMul(x, stack)",
    "a vector": "c = Conv(x, k)\ny = MatMul(c, vector)",
    "weights on the left": "c = Conv(x, k)\ny = MatMul(square, c)",
    "a branch reads before the relu": "c = Conv(x, k)\nq = Relu(c)\n" + branches("r = Add(c, q)"),
}
IN_BRANCHES = {
    "outer weights": branches("r = Conv(x, k, b)"),
    "computed weights": branches("t = Transpose(square)\nr = MatMul(x, t)"),
    "gemm": DENSE + branches("p = Gemm<alpha = 2.0>(f, w, row)\nq = Relu(p)\nr = Neg(q)"),
}
ARRAYS = {
    "k": weights(3, 3, 1, 1),
    "b": weights(3),
    "w": weights(192, 8),
    "row": weights(1, 8),
    "stack": weights(3, 8, 5),
    "vector": weights(8),
    "square": weights(8, 8),
    "one": np.float32(1),
    "six": np.float32(6),
    "minus": np.float32(-1),
    "twice": np.float32([1, 1, 2, 2]),
}


def awkward_model(folder, body, functions=""):
    text = f"g (float[n, 3, 8, 8] x) => (float[] y) {{ {body} }} {functions}"
    return models.save_text_model(folder / "awkward.onnx", text, **ARRAYS)


@pytest.mark.parametrize("method", ["static", "dynamic"])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", AWKWARD)
def test_deriving_only_adds_rounding(bench, tmp_path, name, method, per_channel):
    model = awkward_model(tmp_path, AWKWARD[name])
    path = bench.derive(model, method=method, per_channel=per_channel, reduce_range=True)
    kernels = bench.kernels(path)
    assert (integer_products(kernels) > 0, kernels.fallbacks) == (True, [])
    assert error_of(path, model) < 0.05
    assert np.allclose(*(models.plain_outputs(it, {"x": IMAGES}) for it in (path, model)), 0.1, 0.5)


def test_a_relu_that_calibration_never_saw_open_still_clamps(bench, tmp_path):
    text = "g (float[n, 3, 8, 8] x) => (float[] y) { c = Conv(x, k)\ny = Relu(c) }"
    model = models.save_text_model(tmp_path / "shut.onnx", text, k=np.ones((1, 3, 1, 1), np.float32))
    data = models.save_dataset(tmp_path / "negative.npz", x=-abs(IMAGES))
    path = bench.derive(model, data, activation_type="int8")
    assert not models.plain_outputs(path, {"x": -abs(IMAGES)}, optimized=False).any()


@pytest.mark.parametrize("name", IN_BRANCHES)
def test_layers_in_branches_are_quantized(bench, tmp_path, name):
    model = awkward_model(tmp_path, IN_BRANCHES[name])
    path = bench.derive(model, method="dynamic", per_channel=True)
    assert integer_products(bench.kernels(path)) == 2
    assert error_of(path, model) < 0.05
    path = bench.derive(model, per_channel=True)
    assert integer_products(bench.kernels(path)) == 1
    assert error_of(path, model) < 0.05
    assert "left in float, as no calibration sample reached them" in bench.notes[-1]


@pytest.mark.parametrize("per_channel", [False, True])
def test_static_ranges_come_from_every_turn_of_a_loop_and_from_each_branch(bench, tmp_path, per_channel):
    branch = "b () => (float[] r) {{ t = {}\nr = Add(t, v) }}".format
    body = f"""
        again = Identity(go)
        later = Cast<to = 9>(turn)
        u = If(later) <then_branch = {branch("MatMul(v, square)")}, else_branch = {branch("Conv(v, k, b)")}>
        next = Conv(u, k)
        each = Identity(u)
    """
    signature = "(int64 turn, bool go, float[] v) => (bool again, float[] next, float[] each)"
    model = awkward_model(
        tmp_path,
        f"c = Conv(x, k)\nturns = Constant<value = int64 {{3}}>()\nyes = Cast<to = 9>(turns)\n"
        f"last, all = Loop(turns, yes, c) <body = loop {signature} {{ {body} }}>\ny = Add(last, all)",
    )
    path = bench.derive(model, per_channel=per_channel, reduce_range=True)
    kernels = bench.kernels(path)
    assert (integer_products(kernels), kernels.float_weights) == (4, 0)
    assert error_of(path, model) < 0.05
    assert np.allclose(*(models.plain_outputs(it, {"x": IMAGES}) for it in (path, model)), 0.1, 0.5)


@pytest.mark.parametrize("method", ["static", "dynamic", "weights"])
def test_local_functions_and_an_opset_listed_twice(bench, tmp_path, method):
    function = '<domain: "my", opset_import: ["": 17]> Layer (i, w) => (o) { o = MatMul(i, w) }'
    model = awkward_model(tmp_path, "p = my.Layer(x, square)\ny = my.Layer(p, square)", function)
    more = [onnx.helper.make_opsetid(*it) for it in (("my", 1), ("ai.onnx", 17), ("", 17))]
    models.edited(model, model, lambda it: it.opset_import.extend(more))
    path = bench.derive(model, method=method, ops_to_quantize=["MatMul"])
    assert integer_products(bench.kernels(path)) == 2
    assert error_of(path, model) < 0.05


def linked_like_a_hub_cache(source, folder):
    (snapshot := folder / "snapshot").mkdir(parents=True)
    (blobs := folder / "blobs").mkdir()
    models.with_external_weights(source, snapshot / "model.onnx")
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(blobs / str(number)))
    return snapshot / "model.onnx"


def test_external_weights_may_be_links(bench, tmp_path):
    model = awkward_model(tmp_path, DENSE + "t = Transpose(w)\ny = Gemm<transB = 1>(f, t)")
    path = bench.derive(linked_like_a_hub_cache(model, tmp_path / "float"))
    assert error_of(path, model) < 0.05
    simulated = open_simulated(linked_like_a_hub_cache(path, tmp_path / "int8"), 1).run({"x": IMAGES})["y"]
    assert np.allclose(simulated, models.plain_outputs(path, {"x": IMAGES}, optimized=False), atol=1e-4)


def test_external_weights_must_be_whole_and_lie_in_the_models_folder(bench, tmp_path):
    model = models.with_external_weights(bench.deep, tmp_path / "m.onnx")
    (tmp_path / "m.weights").write_bytes(bytes(range(256)))
    with pytest.raises(SetupError, match="it is cut short"):
        bench.derive(model, method="dynamic")
    proto = onnx.load(model, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../elsewhere"
    model.write_bytes(proto.SerializeToString())
    with pytest.raises(SetupError, match="outside its folder"):
        bench.derive(model, method="dynamic")


def test_a_result_too_large_for_one_file_keeps_its_weights_beside_it(bench, monkeypatch):
    monkeypatch.setattr(onnx_files, "_MAX_INLINE_BYTES", 1000)
    path = bench.derive(warmup_batch_size=59)
    assert onnx_files.external_locations(onnx.load(path, load_external_data=False)) == ["model.onnx.data"]
    assert error_of(path, bench.deep) < 0.1


@pytest.mark.parametrize("order", ["sorted", "taking turns"])
def test_by_default_calibration_sees_every_part_of_the_data(bench, tmp_path, order):
    sizes = np.float32(np.arange(1000) // 100 if order == "sorted" else np.arange(1000) % 10)
    data = models.save_dataset(
        tmp_path / "ordered.npz", x=np.ones((1000, 3, 8, 8), "f") * sizes[:, None, None, None]
    )
    assert stored(bench.derive(data=data))["x_scale"] == pytest.approx(9 / 255)


def test_a_derived_model_says_how_it_was_made(bench):
    recipe = recipe_of(onnx.load(bench.derive(method="dynamic", per_channel=True, nodes_to_skip=["fc"])))
    assert (recipe.method, recipe.reduce_range, recipe.algorithm) == ("dynamic", True, None)
    assert recipe.chooses_nodes
