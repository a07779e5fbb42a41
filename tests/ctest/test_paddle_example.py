"""The port of Paddle's suite, read beside empty scripts. Nothing here runs a test or fetches an archive."""

import shutil

import pytest
from support.cmake import running
from support.project import REPOSITORY

from pytest_model_matrix.matrix.loader import load_matrix

EXAMPLE = REPOSITORY / "examples" / "paddle-slim" / "matrix.yaml"
SCRIPTS = """
    graph imperative_out_scale imperative_qat imperative_qat_channelwise imperative_qat_user_defined
    imperative_skip_op moving_average_abs_max_scale_op post_training_quantization_lstm_model
    post_training_quantization_mnist post_training_quantization_mobilenetv1
    post_training_quantization_resnet50 quant2_int8_mkldnn_pass quantization_mkldnn_pass quantization_pass
    quantization_scale_pass user_defined_quantization weight_quantization_mobilenetv1
    mkldnn_int8_quantization_strategy
"""


@pytest.fixture
def matrix(tmp_path):
    for name in SCRIPTS.split():
        (tmp_path / f"test_{name}.py").touch()
    return shutil.copyfile(EXAMPLE, tmp_path / "matrix.yaml")


def on(platform, matrix, **options):
    facts = {name: str(name == platform) for name in ("linux", "macos", "windows")}
    return running(matrix, **facts, **options)


def test_it_registers_what_cmake_does_on_each_platform(matrix):
    assert len(on("linux", matrix)) == 30
    assert len(on("linux", matrix, with_mkldnn="false")) == 17
    assert len(on("macos", matrix)) == 17
    assert len(on("windows", matrix)) == 12


@pytest.mark.parametrize(("platform", "default"), [("linux", 120), ("macos", 20), ("windows", 150)])
def test_timeouts_follow_the_platform_unless_a_test_has_its_own(matrix, platform, default):
    tests = on(platform, matrix)
    assert (tests["test_imperative_skip_op"].timeout, tests["test_graph"].timeout) == (default, 120)


@pytest.mark.parametrize(
    ("name", "kind", "batch_size", "floor"),
    [
        ("quant_int8_googlenet", "quant", 25, 0),
        ("quant2_int8_resnet50", "quant2", 10, 0.5),
        ("quant2_int8_ernie", "nlp", 10, 0.5),
    ],
)
def test_a_comparison_has_paddles_batches_and_thresholds(matrix, name, kind, batch_size, floor):
    test = on("linux", matrix)[f"test_{name}_mkldnn"]
    assert (test.kind.name, test.threads, test.keys.batch_size, test.keys.batch_num) == (
        kind,
        4,
        batch_size,
        2,
    )
    assert (test.keys.acc_diff_threshold, test.keys.min_accuracy) == (0.1, floor)


def test_the_nightly_and_the_commented_out_tests_are_marked(matrix):
    tests = load_matrix(matrix).tests.values()
    assert [test.timeout for test in tests if test.labels == ("RUN_TYPE=NIGHTLY",)] == [400, 400]
    assert [test.name for test in tests if "commented out" in (test.skip or "")] == [
        f"test_quant_int8_{model}_mkldnn" for model in ("resnet101", "vgg16", "vgg19")
    ]


def test_it_stays_under_100_lines():
    assert len(EXAMPLE.read_text().splitlines()) < 100
