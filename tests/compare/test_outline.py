import numpy as np
import pytest
from support import models

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.onnx_files import load_model, load_outline


@pytest.fixture
def file(tmp_path):
    graph = "g (float[n, 300] x) => (float[n, 300] y) { p = MatMul(x, large)  y = Add(p, small) }"
    weights = {"large": np.ones((300, 300), np.float32), "small": np.ones(300, np.float32)}
    return models.save_text_model(tmp_path / "model.onnx", graph, **weights)


def test_an_outline_is_the_model_without_its_large_values(file):
    whole = load_model(file)
    next(it for it in whole.graph.initializer if it.name == "large").ClearField("raw_data")
    assert load_outline(file) == whole


@pytest.mark.parametrize(
    "damage",
    [lambda it: it[:-5000], lambda it: bytes(len(it)), lambda it: b"\xff" * len(it), lambda it: b"<p>" + it],
)
def test_a_damaged_file_is_refused(file, damage):
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(SetupError, match="is not an ONNX model"):
        load_outline(file)
