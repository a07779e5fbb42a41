"""Derived models and faulty datasets, as a real run reports them."""

import numpy as np
import pytest
from support import models
from support.datasets import image_bin_bytes, write
from support.project import REPOSITORY

MATRIX = """
    version: 1
    datasets:
      sorted: {format: npz, path: sorted.npz}
    models:
      few: {quantize: {model: deep.onnx, calibration: sorted, warmup_batch_size: 5, per_channel: true}}
      nothing: {quantize: {model: deep.onnx, calibration: sorted, ops_to_quantize: [matmul]}}
    templates:
      base: {kind: quant2, fp32_model: deep.onnx, quant_model: few, dataset: sorted, acc_diff_threshold: 0.1}
    tests:
      one_class: {extends: base}
      no_node: {extends: base, quant_model: nothing}
      more_labels: {extends: base, dataset: {format: npz, path: more_labels.npz}}
      default_shape: {extends: base, dataset: {format: image_bin, path: small.bin}}
"""


@pytest.fixture(scope="module")
def run(module_project):
    images, labels = models.noisy_images(60)
    order, root = np.argsort(labels), module_project.path
    models.deep_model(root / "deep.onnx", images, labels, depth=2)
    models.save_dataset(root / "sorted.npz", labels[order], x=images[order])
    models.save_dataset(root / "more_labels.npz", labels, x=images[:50])
    write(root / "small.bin", image_bin_bytes(images, labels))
    module_project.write("matrix.yaml", MATRIX)
    return module_project.pytest("matrix.yaml")


def test_a_test_passes_with_the_remark_from_its_models_calibration(run):
    assert run.outcomes["one_class"] == "passed", run.out
    assert "the calibration subset holds one class only" in run.out


def test_a_model_that_cannot_be_derived_fails_the_run_and_says_why(run):
    assert run.code == 1
    assert run.outcomes["no_node"] in ("failed", "error")
    assert "ops_to_quantize (matmul) matches no node" in run.tests["no_node"]["reason"]


def test_a_faulty_dataset_is_an_error_of_its_test(run):
    assert run.outcomes["more_labels"] == "error"
    assert "more labels than samples" in run.tests["more_labels"]["reason"]
    assert run.outcomes["default_shape"] == "error"
    assert "60 images of shape [3, 224, 224]" in run.tests["default_shape"]["reason"]


def test_published_models_skip_with_the_option_that_they_need(project):
    unset = dict.fromkeys(["MNIST_DIR", "SST2_FILE", "IMAGENET_DIR", "STSB_FILE", "EXPORT_PYTHON"], "")
    run = project.harness(
        "list", REPOSITORY / "examples/published/published.yaml", "-L", "nightly", env=unset
    )
    assert "8 tests, 7 of them skipped" in run.out
    for option in ("mnist", "sst2", "imagenet", "stsb", "wikitext", "wikigold", "coco", "export_python"):
        assert f"-D {option}=" in run.out
