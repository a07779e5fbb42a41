"""`harness init`, on a folder with models and data as people keep them."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image
from support import models
from support.datasets import write, write_vocabulary

IMAGES, LABELS = models.noisy_images(100)


@pytest.fixture(scope="module")
def started(module_project):
    root = module_project.path
    for folder in ("nets/fp32", "nets/int8", "cost $5", "text/onnx", "pictures/cat", "pictures/dog", ".old"):
        (root / folder).mkdir(parents=True)
    deep = models.deep_model(root / "nets/fp32/deep.onnx", IMAGES, LABELS, depth=2)
    models.quantize_static(deep, root / "nets/int8/deep.quant.onnx", {"x": IMAGES})
    models.quantize_static(deep, root / "nets/int8/orphan_int8.onnx", {"x": IMAGES})
    models.save_dataset(root / "nets/calibration.npz", LABELS[:10], x=IMAGES[:10])
    models.save_dataset(root / "nets/val.npz", LABELS, x=IMAGES)
    models.save_dataset(root / "nets/test_of_another_shape.npz", [0], x=np.zeros((1, 5), np.float32))

    models.linear_model(root / "cost $5/no data.onnx", np.eye(7))
    models.linear_model(root / ".old/hidden.onnx", np.eye(7))
    write(root / "broken.onnx", "version https://git-lfs.github.com/spec/v1\n")

    random = np.random.default_rng(0)
    text = """g (int64[n, t] input_ids) => (float[n, t, 4] y) { e = Gather(table, input_ids)
        y = MatMul(e, w) }"""
    arrays = {"table": np.float32(random.random((11, 4))), "w": np.eye(4, dtype=np.float32) + 0.25}
    models.save_text_model(root / "text/onnx/model.onnx", text, **arrays)
    write_vocabulary(root / "text")
    write(root / "text/dev.tsv", "sentence\ngood film\nbad\n")

    text = """g (float[n, 1, 4, 4] x) => (float[n, 2] y) { f = Flatten(x)
        y = MatMul(f, w) }"""
    sides = np.float32([[1, 0], [1, 0], [0, 1], [0, 1]] * 4)
    models.save_text_model(root / "pictures/sides.onnx", text, w=sides)
    for label, name in enumerate(["cat", "dog"]):
        Image.fromarray(np.uint8(sides[:, label] * 200).reshape(4, 4)).save(
            root / "pictures" / name / "a.png"
        )

    run = module_project.harness("init")
    assert run.code == 0, run.out
    return run, yaml.safe_load((root / "matrix.yaml").read_text())


def test_models_are_paired_by_name_and_given_the_data_that_fits(started):
    _, matrix = started
    pair = matrix["tests"]["deep_quant"]
    assert (pair["kind"], pair["fp32_model"]) == ("quant2", "nets/fp32/deep.onnx")
    assert matrix["datasets"][pair["dataset"]] == {"format": "npz", "path": "nets/val.npz"}
    assert matrix["tests"]["orphan_int8"]["kind"] == "quant"


def test_a_float_model_alone_is_quantized_and_data_without_labels_gets_a_cosine_gate(started):
    _, matrix = started
    assert matrix["models"]["text_model_int8"]["quantize"]["method"] == "dynamic"
    assert matrix["tests"]["text_model_int8"]["min_cosine"] == 0.99
    assert matrix["datasets"][matrix["tests"]["sides_int8"]["dataset"]]["format"] == "images"


def test_what_could_not_be_used_is_said(started):
    run, _ = started
    assert "left out broken.onnx" in run.out
    assert "Git LFS" in run.out
    assert "no data.onnx: found no dataset that fits" in run.out


def test_the_starter_passes_as_it_is(started, module_project):
    assert module_project.harness("check").code == 0
    run = module_project.pytest("matrix.yaml")
    names = ["deep_quant", "orphan_int8", "no_data_parity", "text_model_int8", "sides_int8"]
    assert run.outcomes == dict.fromkeys(names, "passed"), run.out


def test_a_model_that_the_reference_evaluator_gets_wrong_is_compared_with_itself_unoptimized(project):
    with tarfile.open(Path(__file__).parents[2] / "fixtures/text.tar.gz") as archive:
        (project.path / "lstm.onnx").write_bytes(archive.extractfile("lstm.onnx").read())
    assert "cannot judge its LSTM" in project.harness("init").out
    run = project.pytest("matrix.yaml")
    assert run.outcomes == {"lstm_graph": "passed"}, run.out


def test_an_existing_matrix_is_left_as_it_is(project):
    file = project.write("matrix.yaml", "mine")
    run = project.harness("init")
    assert (run.code, file.read_text()) == (2, "mine")
    assert "exists" in run.out


def test_nothing_is_written_without_a_model(project):
    run = project.harness("init")
    assert run.code == 2
    assert "no usable .onnx file" in run.out
    assert list(project.path.iterdir()) == []
