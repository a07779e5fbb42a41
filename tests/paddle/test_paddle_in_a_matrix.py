"""Paddle models wherever a model is named, and the old suite's matrix end to end."""

import hashlib
import re

import numpy as np
from support.archives import contents, tar
from support.project import REPOSITORY
from support.server import Server

# By each real archive's path: the folder inside it, and the fixture that stands in for its model.
ARCHIVES = {
    "resnet50_int8_model": ("model", "resnet_fp32metrics"),
    "mobilenetv1_int8_model": ("model", "mobilenetv1_fp32"),
    "QAT_models/fp32/ernie_fp32_model": ("ernie_fp32_model", "ernie_fp32"),
    "QAT_models/ResNet50_qat_model": ("model", "resnet_v1"),
    "QAT_models/GoogleNet_qat_model": ("model", "googlenet_v1"),
    "QAT_models/MobileNetV1_qat_model": ("model", "mobilenetv1_perf"),
    "QAT_models/MobileNetV2_qat_model": ("model", "mobilenetv2_v1"),
    "QAT_models/ResNet50_qat_perf": ("ResNet50_qat_perf/float", "resnet_perf"),
    "QAT_models/ResNet50_qat_range": ("ResNet50_qat_range", "resnet_range"),
    "QAT_models/ResNet50_qat_channelwise": ("ResNet50_qat_channelwise", "resnet_channelwise"),
    "QAT_models/MobileNet_qat_perf": ("MobileNet_qat_perf/float", "mobilenetv1_perf"),
    "QAT_models/ernie_qat": ("Ernie_qat/float", "ernie_perf"),
}


def small_archives(models):
    for path, (inner, name) in ARCHIVES.items():
        yield path, tar(*((f"{inner}/{file}", data) for file, data in contents(models / name).items()))
    images, text = np.load(models / "images.npz"), dict(np.load(models / "text.npz"))
    data = np.int64(50).tobytes() + images["image"][:50].tobytes() + images["labels"][:50].tobytes()
    yield "imagenet_val_100_tail", tar(("data.bin", data))
    # The fixture is weak, and 20 samples must score above the suite's floor of a half.
    is_right = np.load(models / "ernie_perf.npy").argmax(1) == text["labels"]
    rows = [*np.flatnonzero(is_right)[:17], *np.flatnonzero(~is_right)[:3]]
    labels = "".join(f"{label}\n" for label in text.pop("labels")[rows])
    lines = (
        ";".join(f"1 24 1:{' '.join(map(str, it[row].ravel()))}" for it in text.values()) for row in rows
    )
    files = {"1.8w.bs1": "\n".join(lines), "label.xnli.dev": labels}
    yield "Ernie_dataset", tar(*((f"Ernie_dataset/{name}", it.encode()) for name, it in files.items()))


def test_the_old_suite_runs_from_a_mirror_without_paddle(project, paddle_models):
    matrix = (REPOSITORY / "examples" / "paddle-slim" / "matrix.yaml").read_text()
    with Server() as server:
        for path, archive in small_archives(paddle_models):
            server.serve(f"/{path}.tar.gz", archive)
            pinned = rf"(/{path.rpartition('/')[2]}\.tar\.gz, md5: )\w+"
            matrix = re.sub(pinned, rf"\g<1>{hashlib.md5(archive).hexdigest()}", matrix)
        project.write("matrix.yaml", re.sub(r"mirror: \S+", f"mirror: {server.url}", matrix))
        defines = ("with_scripts=false", "linux=true", "image_shape=1,28,28", "cpu_threads=1")
        run = project.harness("run", *(f"-D{it}" for it in defines), env={"no_proxy": "127.0.0.1"})
    ran = {name: outcome for name, outcome in run.outcomes.items() if outcome != "skipped"}
    assert list(ran.values()) == ["passed"] * 12, run.out
    ernie = run.tests["test_quant2_int8_ernie_mkldnn"]["metrics"]
    assert [ernie[target]["samples"] for target in ("fp32", "quant", "int8")] == [20] * 3


USERS_KIND = """
import pytest_model_matrix as mm

class Part(mm.Keys, frozen=True, kw_only=True):
    models: dict[str, list[mm.ModelPath]]

class Nested(mm.Keys, frozen=True, kw_only=True):
    part: Part | None = None

def run(keys, context):
    assert mm.open_session(keys.part.models["a"][0]).inputs[0].name == "image"

def pytest_matrix_kinds():
    return [mm.Kind("nested", Nested, run)]
"""


def test_a_paddle_model_works_wherever_a_model_is_named(project, paddle_models):
    project.write("conftest.py", USERS_KIND)
    project.write("broken.pdmodel", "\x0a\x7f")
    project.write(
        "test_fixture.py",
        "def test_file(model_matrix):\n    assert model_matrix.model('resnet').name == 'resnet_fp32.onnx'",
    )
    project.write(
        "matrix.yaml",
        f"""
        assets: {{files: {{path: {paddle_models}}}}}
        datasets: {{images: {{format: npz, path: $files/images.npz}}}}
        models:
          resnet: $files/resnet_fp32
          derived: {{quantize: {{model: $files/resnet_fp32metrics, calibration: images, reduce_range: true}}}}
          broken: broken.pdmodel
        defaults: {{dataset: images, batch_size: 50, acc_diff_threshold: 0.02}}
        tests:
          file: {{command: [grep, -q, conv2d_0, "${{models.resnet}}"]}}
          derived: {{kind: quant2, fp32_model: resnet, quant_model: derived, batch_num: 2}}
          nested: {{kind: nested, part: {{models: {{a: [$files/vgg_v1]}}}}}}
          only:
            {{kind: quant, quant_model: $files/resnet_v1, ops_to_quantize: $op, matrix: {{op: [conv2d, fc]}}}}
          diagnosed: {{kind: quant, quant_model: $files/resnet_v1, min_agreement: 1}}
          broken: {{kind: dot, model: $model, matrix: {{model: [broken, broken.pdmodel]}}, xfail: in vain}}
        """,
    )
    run = project.pytest()
    assert "6 passed" in run.out, run.out
    red = {name: outcome for name, outcome in run.outcomes.items() if outcome != "passed"}
    assert red == {"diagnosed": "failed", "broken[broken]": "error", "broken[broken.pdmodel]": "error"}
    assert "cut short, damaged" in run.tests["broken[broken]"]["reason"]
    assert re.search(
        r"most noise is added by: (conv2d|elementwise_add)_\d+ ", run.tests["diagnosed"]["reason"]
    )
    convolutions, product = (
        run.tests[f"only[{op}]"]["metrics"]["integer_kernels"] for op in ("conv2d", "fc")
    )
    assert convolutions.keys() == {"ConvInteger", "QLinearConv"}
    assert product.keys() == {"MatMulIntegerToFloat"}
    assert len(list(project.cache.rglob("resnet_v1.paddle-fake-quant.onnx"))) == 1
