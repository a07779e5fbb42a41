"""The simulation of a large convolutional model: optimized, and run a few rows at a time."""

import numpy as np
import pytest
from support import models

from pytest_model_matrix.models import simulation
from pytest_model_matrix.models.keys import RuntimeKeys

FEED = {"x": np.random.default_rng(0).random((4, 16, 8, 8), np.float32)}
RAISING_THE_RANK = {"r": np.zeros((1, 1, 1, 1, 1), np.float32), "s": [-1, 16, 4, 4]}


@pytest.fixture
def convolutions(tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_MANY_WEIGHTS", 1)
    monkeypatch.setattr(simulation, "_PIECE_VALUES", 1)

    def make(ending="y = Identity(c)", **constants):
        random = np.random.default_rng(0)
        weights = {name: random.normal(0, 0.1, (16, 16, 3, 3)).astype(np.float32) for name in "vw"}
        layers = "a = Conv(x, v)  b = Relu(a)  c = Conv(b, w)"
        graph = f"g (float[n, 16, 8, 8] x) => (float[i, j, k, l] y) {{ {layers}  {ending} }}"
        float_model = models.save_text_model(tmp_path / "float.onnx", graph, **weights, **constants)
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
    assert isinstance(session, simulation._InPieces) == is_split
    found, stored = session.run(FEED)["y"], models.plain_outputs(model, FEED, optimized=False)
    assert found.shape == stored.shape
    assert np.isclose(found, stored, rtol=1e-4).mean() > 0.98


def test_it_is_refused_if_the_optimizer_makes_an_integer_kernel(convolutions, tmp_path, monkeypatch):
    monkeypatch.setattr(simulation, "_UNFUSED", RuntimeKeys())
    assert simulation.open_optimized_simulation(convolutions(), 1, tmp_path) is None
