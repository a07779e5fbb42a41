"""The simulation of a large convolutional model: optimized, and run a few rows at a time."""

import re
import sys

import numpy as np
import onnx
import pytest
from support import models

from pytest_model_matrix.models import simulation
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.simulation import layout, pieces, weights

FEED = {"x": np.random.default_rng(0).random((4, 16, 8, 8), np.float32)}
RAISING_THE_RANK = {"r": np.zeros((1, 1, 1, 1, 1), np.float32), "s": [-1, 16, 4, 4]}


@pytest.fixture
def convolutions(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_MANY_WEIGHTS", 1)
    monkeypatch.setattr(pieces, "_PIECE_VALUES", 1)

    def make(ending="y = Identity(c)", **constants):
        random = np.random.default_rng(0)
        kernels = {name: random.normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32) for name in "vw"}
        layers = "a = Conv(x, v)  b = Relu(a)  c = Conv(b, w)"
        graph = f"g (float[n, 16, 8, 8] x) => (float[i, j, k, l] y) {{ {layers}  {ending} }}"
        float_model = models.save_text_model(tmp_path / "float.onnx", graph, **kernels, **constants)
        qdq = tmp_path / "qdq.onnx"
        return models.quantize_static(float_model, qdq, FEED, op_types_to_quantize=["Conv"])

    return make


@pytest.mark.parametrize(
    ("ending", "constants", "is_split"),
    [
        ("y = Identity(c)", {}, True),
        ("y = Softmax<axis=1>(c)", {}, True),
        ("y = Reshape(c, s)", {"s": [-1, 4, 4, 16]}, True),
        ("y = Add(c, s)", {"s": np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1)}, False),
        ("y = Add(s, c)", {"s": np.arange(16, dtype=np.float32).reshape(1, 16, 1, 1)}, True),
        ("t = Add(c, r)  u = Softmax<axis=1>(t)  y = Reshape(u, s)", RAISING_THE_RANK, False),
        ("p, i = MaxPool<kernel_shape=[1,1]>(c)  y = Identity(p)", {}, False),
        ("y = Softmax<axis=0>(c)", {}, False),
        ("y = Softmax<axis=-4>(c)", {}, False),
        ("m = ReduceMean<axes=[0]>(c)  y = Sub(c, m)", {}, False),
        (
            "t = Transpose<perm=[1,0,2,3]>(c)  u = Softmax<axis=1>(t)  y = Transpose<perm=[1,0,2,3]>(u)",
            {},
            False,
        ),
        ("t = Reshape(c, r)  u = Softmax(t)  y = Reshape(u, s)", {"r": [1, -1], "s": [-1, 16, 4, 4]}, False),
    ],
)
def test_it_rounds_and_mixes_rows_as_the_stored_model_does(
    convolutions, tmp_path, ending, constants, is_split
):
    model = convolutions(ending, **constants)
    session = simulation.open_optimized_simulation(model, 1, tmp_path)
    assert isinstance(session, pieces._InPieces) == is_split
    found, stored = session.run(FEED)["y"], models.plain_outputs(model, FEED, optimized=False)
    assert found.shape == stored.shape
    assert np.isclose(found, stored, rtol=1e-4).mean() > 0.98


def test_an_old_model_that_lists_its_weights_as_inputs_needs_none_fed(convolutions, tmp_path):
    file = convolutions("t = Mul(c, two)  y = Add(t, same)", two=np.float32(2), same=np.float32(2))
    expected = simulation.open_optimized_simulation(file, 1, tmp_path).run(FEED)

    model = onnx.load(file)
    model.ir_version = 3
    for it in model.graph.initializer:
        model.graph.input.append(onnx.helper.make_tensor_value_info(it.name, it.data_type, it.dims))
    onnx.save(model, file)
    session = simulation.open_optimized_simulation(file, 1, tmp_path)
    assert [it.name for it in session.inputs] == ["x"]
    np.testing.assert_equal(session.run(FEED), expected)


def test_it_is_refused_if_the_optimizer_makes_an_integer_kernel(convolutions, tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_UNFUSED", RuntimeKeys())
    monkeypatch.setattr(weights, "_BLOCK_SIZES", ())
    assert simulation.open_optimized_simulation(convolutions(), 1, tmp_path) is None


def with_roundings(layers):
    """`Round(t)` stands for a Q and its DQ, and `RoundEach(t)` for a pair with a scale for each channel."""

    def spelled_out(found):
        result, scale = found[1], "scales" if found[2] else "scale"
        rounded = f"{result}_q = QuantizeLinear({found[3]}, {scale})"
        return f"{rounded}  {result} = DequantizeLinear({result}_q, {scale})"

    return re.sub(r"(\w+) = Round(Each)?\((\w+)\)", spelled_out, layers)


def rounding_network(path, channels, layers, outputs):
    layers = f"a = Conv<pads=[1,1,1,1]>(x, v)  b = Round(a)  c = Conv<pads=[1,1,1,1]>(b, w)  {layers}"
    layers = with_roundings(f"{layers}  y = Conv(last, w)")
    random = np.random.default_rng(0)
    models.save_text_model(
        path,
        f"g (float[n, 16, high, wide] x) => (float[i, j, k, l] y{outputs}) {{ {layers} }}",
        v=np.float32(random.normal(0, 0.1, (channels, 16, 3, 3))),
        w=np.float32(random.normal(0, 0.1, (channels, channels, 3, 3))),
        scale=np.float32(0.01),
        scales=np.float32(random.uniform(0.005, 0.05, channels)),
    )
    return path


@pytest.mark.skipif(sys.platform == "win32", reason="there the layout is left as it is")
@pytest.mark.parametrize("channels", [16, 20])
@pytest.mark.parametrize(
    ("layers", "outputs", "reorderings"),
    [
        ("last = Round(c)", "", 1),
        ("d = Round(c)  e = Add(b, d)  f = Relu(e)  last = Round(f)", "", 1),
        ("last = Round(c)", ", float[i, j, m, o] b, uint8[i, j, m, o] last_q", 1),
        ("last = RoundEach(c)", "", 2),
        ("d = GlobalAveragePool(c)  e = Round(d)  f = Add(b, e)  last = Round(f)", "", 2),
        (
            "d = Conv<strides=[8,8], pads=[1,1,1,1]>(b, w)  e = Round(d)  f = Add(b, e)  last = Round(f)",
            "",
            2,
        ),
        (
            "d = Conv<dilations=[4,4], pads=[0,0,1,1]>(b, w)  e = Round(d)  f = Add(b, e)  last = Round(f)",
            "",
            2,
        ),
        ('d = Conv<auto_pad="VALID">(b, w)  e = Round(d)  f = Add(e, e)  last = Round(f)', "", 1),
        ("d = Round(c)  e = Softmax<axis=1>(d)  last = Round(e)", "", 2),
    ],
)
def test_keeping_the_blocked_layout_changes_no_bit(
    tmp_path, monkeypatch, channels, layers, outputs, reorderings
):
    def outputs_with(rewrite):
        monkeypatch.setattr(simulation, "keep_blocked", rewrite)
        return simulation.open_optimized_simulation(model, 1, tmp_path).run(FEED)

    def rewriting(graph):
        if not layout.keep_blocked(graph):
            pytest.skip("onnxruntime has no blocked layout on this CPU")
        assert [it.op_type for it in graph.node].count("ReorderInput") == reorderings
        return True

    monkeypatch.setattr(simulation, "_MANY_WEIGHTS", 1)
    model = rounding_network(tmp_path / "model.onnx", channels, layers, outputs)
    np.testing.assert_equal(outputs_with(rewriting), outputs_with(lambda graph: False))
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.skipif(sys.platform == "win32", reason="there the weights are left to the optimizer")
@pytest.mark.parametrize(
    ("layer", "shape", "packed"),
    [
        ("c = Conv<pads=[1,0,1,0]>(b, w)", (32, 16, 3, 1), 2),
        ("c = Conv<strides=[2,1], dilations=[1,2]>(b, w, bias)", (32, 16, 2, 3), 2),
        ("t = Conv(b, w)  u = Round(t)  c = Conv(u, w)", (16, 16, 3, 3), 2),
        ("same = Identity(w)  t = Conv(b, w)  u = Round(t)  c = Conv(u, same)", (16, 16, 3, 3), 3),
        ("t = Conv(b, w)  u = Round(t)  m = ReduceMax<axes=[0]>(w)  c = Add(u, m)", (16, 16, 1, 1), 2),
        ("t = Conv(b, w)  c = Relu(t)", (16, 16, 3, 3), 1),
        ("c = Conv(b, w)", (20, 16, 3, 3), 1),
        ("c = Conv<group=16>(b, w)", (16, 1, 3, 3), 1),
    ],
)
def test_packing_the_weights_changes_no_bit(tmp_path, monkeypatch, layer, shape, packed):
    def outputs_with(pack):
        monkeypatch.setattr(simulation, "pack_convolutions", pack)
        return simulation.open_optimized_simulation(model, 1, tmp_path).run(FEED)

    def packing(*arguments):
        edited, values = weights.pack_convolutions(*arguments)
        assert len(values) == packed
        return edited, values

    if not weights._block_size(tmp_path):
        pytest.skip("onnxruntime has no blocked layout on this CPU")
    monkeypatch.setattr(simulation, "_MANY_WEIGHTS", 1)
    random = np.random.default_rng(0)
    layers = f"""v = DequantizeLinear(v_q, small)  w = DequantizeLinear(w_q, small)
        a = Conv<pads=[1,1,1,1]>(x, v)  b = Round(a)  {layer}  y = Round(c)"""
    model = models.save_text_model(
        tmp_path / "model.onnx",
        f"g (float[n, 16, high, wide] x) => (float[i, j, k, l] y) {{ {with_roundings(layers)} }}",
        v_q=random.integers(-127, 127, (16, 16, 3, 3), np.int8),
        w_q=random.integers(-127, 127, shape, np.int8),
        bias=np.float32(random.normal(0, 0.1, shape[0])),
        small=np.float32(0.001),
        scale=np.float32(0.01),
    )
    found = outputs_with(packing)
    np.testing.assert_equal(found, outputs_with(lambda *_: (None, {})))
    assert len(np.unique(found["y"])) > 20
    assert list(tmp_path.iterdir()) == [model]


def test_weights_are_left_to_an_optimizer_that_packs_them_otherwise(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "_BLOCK_SIZES", (2,))
    assert weights._block_size(tmp_path) is None


@pytest.mark.skipif(sys.platform == "win32", reason="there the layout is left as it is")
def test_stale_shapes_in_the_file_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_MANY_WEIGHTS", 1)
    layers = "d = GlobalAveragePool(c)  e = Round(d)  f = Add(b, e)  last = Round(f)"
    file = rounding_network(tmp_path / "model.onnx", 16, layers, "")
    expected = simulation.open_optimized_simulation(file, 1, tmp_path).run(FEED)

    model = onnx.load(file)  # as if made for pictures of one pixel, where that Add does not broadcast
    model.graph.value_info.extend(onnx.helper.make_tensor_value_info(it, 1, ["n", 16, 1, 1]) for it in "acd")
    onnx.save(model, file)
    np.testing.assert_equal(simulation.open_optimized_simulation(file, 1, tmp_path).run(FEED), expected)
