"""The converted fixtures against what Paddle itself computed."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support.paddle import converted

from pytest_model_matrix import machine
from pytest_model_matrix.models.kernels import count_kernels
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.paddle import FAKE_QUANT, other_form
from pytest_model_matrix.models.paddle.run import signed_weights_saturate
from pytest_model_matrix.models.sessions import open_session
from pytest_model_matrix.models.simulation import open_simulated

FLOAT = ["ernie", "googlenet", "mobilenetv1", "mobilenetv2", "resnet", "vgg"]
QAT = [
    *(f"{family}_v1" for family in ("googlenet", "mobilenetv2", "resnet", "vgg")),
    *(f"{family}_perf" for family in ("ernie", "mobilenetv1", "resnet")),
    *("resnet_range", "resnet_channelwise"),
]


def ours_and_paddles(session, folder, name):
    feed = dict(np.load(folder / ("text.npz" if "ernie" in name else "images.npz")))
    labels = feed.pop("labels")
    assert [it.name for it in session.inputs] == list(feed)  # Ernie lists its feed ops in reverse
    [scores] = session.run(feed).values()
    return scores, np.load(folder / f"{name}.npy"), labels


@pytest.mark.parametrize("name", [*(f"{family}_fp32" for family in FLOAT), "resnet_fp32metrics"])
def test_a_float_model_gives_paddles_scores(paddle_models, tmp_path, name):
    file = converted(paddle_models / name, tmp_path)
    ours, paddles, _ = ours_and_paddles(open_session(file), paddle_models, name)
    np.testing.assert_allclose(ours, paddles, atol=5e-5)
    assert other_form(file, FAKE_QUANT) is None


@pytest.mark.parametrize("name", QAT)
def test_fake_quantization_is_paddles(paddle_models, tmp_path, name):
    file = other_form(converted(paddle_models / name, tmp_path), FAKE_QUANT)
    ours, paddles, labels = ours_and_paddles(open_simulated(file, 1), paddle_models, name)
    assert np.median(np.abs(ours - paddles).max(axis=1)) < 1e-6
    assert abs((ours.argmax(1) == labels).sum() - (paddles.argmax(1) == labels).sum()) <= 1


@pytest.mark.parametrize("name", QAT)
def test_the_deployed_graph_runs_in_integers_and_agrees(paddle_models, tmp_path, name):
    file = converted(paddle_models / name, tmp_path, unsigned_weights=signed_weights_saturate())
    session = open_session(file, optimized=tmp_path / "optimized.onnx")
    ours, paddles, _ = ours_and_paddles(session, paddle_models, name)
    assert (ours.argmax(1) == paddles.argmax(1)).mean() >= 0.96
    kernels = count_kernels(load_model(tmp_path / "optimized.onnx").graph)
    assert kernels.integer
    assert (kernels.fallbacks, kernels.unquantized) == ([], [])


WITHOUT_VNNI = """
import sys, numpy as np, onnxruntime as ort
from pytest_model_matrix.models.paddle.run import signed_weights_saturate
assert signed_weights_saturate()
[scores] = ort.InferenceSession(sys.argv[1]).run(None, {"image": np.load(sys.argv[2])["image"][:8]})
np.save(sys.argv[3], scores)
"""


@pytest.mark.skipif(
    not shutil.which("valgrind") or "avx2" not in machine.cpu_flags(), reason="needs valgrind on x86"
)
def test_a_cpu_without_vnni_is_noticed_and_gives_the_same_scores(paddle_models, tmp_path):
    file, images = converted(paddle_models / "resnet_v1", tmp_path), paddle_models / "images.npz"
    emulated = ["valgrind", "-q", "--tool=none", sys.executable, "-c", WITHOUT_VNNI]
    subprocess.run([*emulated, file, images, tmp_path / "scores.npy"], check=True)
    [native] = open_session(file).run({"image": np.load(images)["image"][:8]}).values()
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), native, atol=0.01)
