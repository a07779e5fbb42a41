"""Single ops where Paddle and ONNX differ, and what is refused."""

import numpy as np
import pytest
from support.paddle import PaddleProgram, converted

from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.constants import AS_STORED
from pytest_model_matrix.models.kernels import count_kernels
from pytest_model_matrix.models.onnx_files import load_model
from pytest_model_matrix.models.paddle import FAKE_QUANT, other_form
from pytest_model_matrix.models.sessions import open_session

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 3, 3, 3)).astype(np.float32)
THREE = np.array([1, 2, 3], np.float32)
ROUND = "fake_quantize_dequantize_moving_average_abs_max"
ROUND_WEIGHTS = "fake_channel_wise_quantize_dequantize_abs_max"
SIGMOID = 1 / (1 + np.exp(-X))


def output(file, program, *runtime, **options):
    [values] = open_session(file, *runtime, **options).run({"x": program.x}).values()
    return values


@pytest.mark.parametrize(
    ("type", "inputs", "attributes", "expected"),
    [
        ("elementwise_sub", {"Y": THREE}, {"axis": 1}, X - THREE[:, None, None]),
        ("elementwise_div", {"Y": THREE}, {"axis": -1}, X / THREE),
        ("scale", {}, {"scale": 2.0, "bias": 1.0, "bias_after_scale": False}, (X + 1) * 2),
        ("dropout", {}, {"dropout_prob": 0.25}, X * 0.75),
        ("dropout", {}, {"dropout_implementation": "upscale_in_train"}, X),
        ("hard_swish", {}, {}, X * np.clip(X + 3, 0, 6) / 6),
        ("swish", {}, {}, X * SIGMOID),
        ("gelu", {}, {"approximate": True}, X / 2 * (1 + np.tanh(0.7978846 * (X + 0.044715 * X**3)))),
        ("clip", {}, {"min": -0.5, "max": 1.0}, X.clip(-0.5, 1)),
        ("reduce_mean", {}, {"dim": [2, 3]}, X.mean((2, 3))),
        ("reduce_sum", {}, {"reduce_all": True}, X.sum().reshape(1)),
        ("matmul_v2", {"Y": X[0, 0]}, {"trans_y": True}, X @ X[0, 0].T),
        ("matmul", {"Y": X[0, 0]}, {"transpose_X": True, "alpha": 0.5}, X.swapaxes(2, 3) @ X[0, 0] / 2),
        ("flatten_contiguous_range", {}, {"start_axis": 1, "stop_axis": 2}, X.reshape(2, 9, 3)),
        ("unsqueeze2", {}, {"axes": [3, 0]}, X[None, :, :, :, None]),
        ("pool2d", {}, {"ksize": [2, 2], "paddings": [0, 0, 0, 1], "strides": [3, 2]},
         np.stack([X[..., :2, :2].max((2, 3)), X[..., :2, 2].max(2)], -1)[:, :, None]),
        ("nearest_interp", {}, {"scale": 2.0, "align_corners": False}, X.repeat(2, 2).repeat(2, 3)),
        ("bilinear_interp_v2", {}, {"out_h": 2, "out_w": 2}, X[..., ::2, ::2]),
    ],
)  # fmt: skip
def test_an_op_computes_what_it_does_in_paddle(tmp_path, type, inputs, attributes, expected):
    program = PaddleProgram(X)
    program.op(type, {"X": "x", **inputs}, expected.shape, **attributes)
    found = output(converted(program.save(tmp_path), tmp_path), program)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("type", "inputs", "attributes", "words"),
    [
        ("yolo_box", {}, {}, r"not translated: yolo_box \(layer yolo_box_1\)"),
        ("relu", {}, {"novel": 0}, "the op relu of the layer relu_1 has novel=0"),
        ("pool2d", {}, {"ksize": [2, 2], "data_format": "NHWC"}, "layer pool2d_1 has data_format='NHWC'"),
        ("pool2d", {}, {"ksize": [2, 2], "adaptive": True}, "has adaptive=True"),
        (
            "pool2d",
            {},
            {"ksize": [2, 2], "paddings": [1, 1], "strides": [2, 2], "ceil_mode": True},
            "ceil_mode",
        ),
        ("elementwise_add", {"Y": THREE}, {"fuse_relu": True}, "has fuse_relu=True"),
        ("elementwise_add", {"Y": THREE}, {"axis": -3}, "has axis=-3"),
        ("nearest_interp", {}, {"interp_method": "bilinear", "scale": 2.0}, "has interp_method='bilinear'"),
        ("softmax", {}, {"axis": "last"}, "has axis='last'"),
        ("scale", {"ScaleTensor": [2]}, {}, "has the input ScaleTensor"),
        ("dropout", {}, {"is_test": False}, "has is_test=False"),
        (ROUND, {"InScale": [1]}, {"bit_length": 16}, "quantizes to 16 bits"),
        (ROUND, {"InScale": [np.nan]}, {}, "negative or no number"),
        ("fake_quantize_range_abs_max", {"InScale": [1]}, {}, "whole numbers that nothing dequantizes"),
    ],
)
def test_what_is_not_translated_is_named_with_its_layer(tmp_path, type, inputs, attributes, words):
    program = PaddleProgram(X)
    program.op(type, {"X": "x", **inputs}, **attributes)
    with pytest.raises(SetupError, match=words):
        converted(program.save(tmp_path), tmp_path)


def test_an_op_of_which_only_a_further_output_is_read_is_named(tmp_path):
    program = PaddleProgram(X)
    program.op("top_k_v2", {"X": "x"}, also={"Indices": "ranks"})
    program.op("assign", {"X": "ranks"})
    with pytest.raises(SetupError, match="not translated: top_k_v2"):
        converted(program.save(tmp_path), tmp_path)


def test_fake_quantization_rounds_ties_away_from_zero_and_clips_at_127(tmp_path):
    program = PaddleProgram([[0.5, 2.5, -2.5, 0.49999997, 200, -200]])
    program.op(ROUND, {"X": "x", "InScale": [127]})
    file = converted(program.save(tmp_path), tmp_path)
    assert output(other_form(file, FAKE_QUANT), program, AS_STORED).tolist() == [[1, 3, -3, 0, 127, -127]]
    assert output(file, program)[0, -2:].tolist() == [127, -127]


def test_the_linear_form_rounds_ties_to_even_and_reaches_minus_128(tmp_path):
    program, scales = PaddleProgram([[2.5, -200]]), {"Scale": [127], "ZeroPoint": [0]}
    steps = program.op("quantize_linear", {"X": "x", **scales}, quant_axis=-1)
    rounded = program.op("dequantize_linear", {"X": steps, **scales}, quant_axis=-1)
    stored = {"X": [[1, 0], [0, 3]], "Scale": [127, 254], "ZeroPoint": [0, 0]}
    weights = program.op("dequantize_linear", stored, (2, 2), quant_axis=0)
    program.op("matmul_v2", {"X": rounded, "Y": weights}, trans_y=True)
    file = converted(program.save(tmp_path), tmp_path)
    assert output(other_form(file, FAKE_QUANT), program, AS_STORED).tolist() == [[2, -768]]
    assert output(file, program).tolist() == [[2, -768]]


@pytest.mark.parametrize("activation", ["relu", "relu6", "hard_swish", "hard_sigmoid", "tanh"])
def test_a_convolution_with_a_negative_and_a_dead_channel_fuses(tmp_path, activation):
    program = PaddleProgram(X)
    x = program.op(ROUND, {"X": "x", "InScale": [3]})
    weights = program.op(ROUND_WEIGHTS, {"X": RANDOM.normal(size=(3, 3, 1, 1))}, (3, 3, 1, 1))
    x = program.op("conv2d", {"Input": x, "Filter": weights})
    statistics = {"Scale": [4, -1, 1e-12], "Bias": [0, 0.5, 2], "Mean": [0.1, 0, 0], "Variance": [1, 2, 1]}
    x = program.op(activation, {"X": program.op("batch_norm", {"X": x, **statistics})})
    program.op(ROUND, {"X": x, "InScale": [8]})
    file = converted(program.save(tmp_path), tmp_path)
    expected = output(other_form(file, FAKE_QUANT), program, AS_STORED)
    found = output(file, program, optimized=tmp_path / "optimized.onnx")
    np.testing.assert_allclose(found, expected, atol=1.01 * 8 / 127)
    kernel = "ConvInteger" if activation == "tanh" else "QLinearConv"  # nothing bounds what tanh is given
    assert count_kernels(load_model(tmp_path / "optimized.onnx").graph).integer == {kernel: 1}
