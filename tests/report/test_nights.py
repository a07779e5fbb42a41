"""Two real nights, between which four tests get worse within their gates."""

import json
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support import models

from pytest_model_matrix.cli import main
from pytest_model_matrix.report.baseline import changes_since
from pytest_model_matrix.report.storage import read_json, write_json

SAMPLES = 50
SECRET = "correct-horse-battery"
MATRIX = """
    version: 1
    options: {api_token: none, flavour: plain}
    templates:
      pair: {kind: quant2, fp32_model: fp32.onnx, quant_model: int8.onnx, dataset: right}
    datasets:
      right: {format: npz, path: right.npz}
      relabelled: {format: npz, path: relabelled.npz}
      unlabelled: {format: npz, path: unlabelled.npz}
    tests:
      cosine: {extends: pair, quant_model: blurred.onnx, dataset: unlabelled, min_cosine: 0.9}
      kernels: {extends: pair, quant_model: chain.onnx, max_float_kernels: 40, min_int8_share: 0}
      reference: {extends: pair, fp32_model: spoilt.onnx}
      labels: {extends: pair, dataset: relabelled}
      held: {extends: pair, dataset: relabelled, gates: {top1: {max_drift: 0.02}}}
      steady: {extends: pair, gates: {top1: {max_drift: 1%}, cosine: {max_drift: 0.001}}}
"""


def chain(path, weights, in_integers):
    """38 products, of which all but the first pass their input on."""
    lines, previous = [], "x"
    for layer in range(38):
        lines.append(f"w{layer} = DequantizeLinear({'same' if layer else 'first'}, step, signed_zero)")
        if layer < in_integers:
            lines.append(f"q{layer} = QuantizeLinear({previous}, step, zero)")
            lines.append(f"d{layer} = DequantizeLinear(q{layer}, step, zero)")
            previous = f"d{layer}"
        lines.append(f"p{layer} = MatMul({previous}, w{layer})")
        previous = f"p{layer}"
    body = "\n".join([*lines, f"y = Identity({previous})"])
    constants = {"step": np.float32(1 / 32), "zero": np.uint8(0), "signed_zero": np.int8(0)}
    constants |= {"first": np.int8(weights * 32), "same": np.int8(np.eye(models.CLASSES) * 32)}
    models.save_text_model(path, f"g (float[n, {SAMPLES}] x) => (float[n, c] y) {{ {body} }}", **constants)


def lay_out(folder, *, is_worse):
    labels, x = np.arange(SAMPLES) % models.CLASSES, np.eye(SAMPLES, dtype=np.float32)

    def with_right(count):
        return np.where(np.arange(SAMPLES) < count, labels, (labels + 3) % models.CLASSES)

    weights = np.eye(models.CLASSES)[with_right(49)]
    blur = np.roll(weights, 1, axis=1) * (12 if is_worse else 1) / 32
    models.linear_model(folder / "fp32.onnx", weights)
    models.linear_model(folder / "int8.onnx", weights, quantized=True)
    models.linear_model(folder / "blurred.onnx", weights + blur, quantized=True)
    models.answering_model(folder / "spoilt.onnx", with_right(39 if is_worse else 49))
    chain(folder / "chain.onnx", weights, 2 if is_worse else 38)
    models.save_dataset(folder / "right.npz", labels, x=x)
    models.save_dataset(folder / "relabelled.npz", with_right(45 if is_worse else 50), x=x)
    models.save_dataset(folder / "unlabelled.npz", x=x)


@pytest.fixture(scope="module")
def nights(module_project):
    project = module_project
    project.write("matrix.yaml", MATRIX)
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["commit", "--allow-empty", "-m", "start"]):
        subprocess.run([*git, *command], cwd=project.path, check=True, capture_output=True)
    lay_out(project.path, is_worse=False)
    first = project.pytest(f"--matrix-define=api_token={SECRET}")
    (project.path / "first.json").write_text(json.dumps(first.report))
    lay_out(project.path, is_worse=True)
    second = project.pytest("-n1", "--matrix-baseline=first.json", "--junitxml=junit.xml")
    (project.path / "second.json").write_text(json.dumps(second.report))
    return first, second


@pytest.fixture
def folder(nights, module_project, monkeypatch):
    monkeypatch.chdir(module_project.path)


def test_each_of_the_four_is_named_as_worse_with_its_cause(nights, folder):
    first, second = nights
    changes = changes_since(read_json(Path("second.json")), read_json(Path("first.json")))

    assert first.code == 0, first.out
    assert [name for name, outcome in second.outcomes.items() if outcome != "passed"] == ["held"], second.out
    assert [(it.result.name, it.moves[0].text, it.causes) for it in changes if it.trend == "worse"] == [
        ("kernels", "integer kernels 38 → 2", ["another model file (quant_model)"]),
        ("reference", "top-1 of fp32 98.00% → 78.00%", ["another model file (fp32_model)"]),
        ("cosine", "cosine against fp32 0.9995 → 0.9363", ["another model file (quant_model)"]),
        ("labels", "top-1 of int8 98.00% → 92.00%", ["other data (dataset)"]),
    ]
    assert (
        "kernels: integer kernels 38 → 2; kernels left in float 0 → 36; share in int8 100.00% → "
        in second.out
    )
    assert "with another model file (fp32_model)" in second.out


def test_a_report_says_what_it_measured_and_keeps_secrets(nights):
    first, second = nights
    run, inputs = first.report["provenance"], first.tests["steady"]["inputs"]

    assert (
        run["options"] == second.report["provenance"]["options"] == {"api_token": "***", "flavour": "plain"}
    )
    assert SECRET not in json.dumps(first.report)
    assert len(run["commit"]) >= 40
    assert run["started"] <= first.tests["steady"]["started"]
    assert run["onnxruntime"] == inputs["runtime"]["onnxruntime"] == onnxruntime.__version__
    assert inputs["runtime"]["provider"] == "CPUExecutionProvider"
    assert inputs == second.tests["steady"]["inputs"]
    assert (sorted(inputs["models"]), list(inputs["data"])) == (["fp32_model", "quant_model"], ["dataset"])


def test_max_drift_fails_a_test_under_xdist_and_says_when_it_has_no_baseline(nights, folder):
    first, second = nights
    reason = "the top-1 of int8 fell to 92.00% from the baseline's 98.00%; max_drift is 2 points"

    assert second.code == 1
    assert second.tests["held"]["reason"].startswith(reason)
    assert reason in Path("junit.xml").read_text(encoding="utf-8")
    rerun = shlex.split(second.out.partition("rerun: ")[2].partition("\n")[0])
    assert rerun[2:] == [f"--matrix-baseline={Path('first.json').absolute()}"]
    assert "not checked" not in second.out
    assert "max_drift is not checked: no baseline was given" in first.out


def test_a_merge_holds_shards_that_had_no_baseline_to_max_drift(folder, capsys):
    outputs = ["--json=all.json", "--junit=all.xml", "--markdown=all.md", "--html=all.html"]

    assert main(["merge", "first.json", "--baseline=second.json"]) == 0  # it is back where it drifted from
    accepted = read_json(Path("second.json"))
    for test in accepted.tests:
        test.drifts_from = {}
    write_json(accepted, Path("accepted.json"))
    capsys.readouterr()

    assert main(["merge", "first.json", "--baseline=accepted.json", *outputs]) == 1

    texts = [Path(it.partition("=")[2]).read_text(encoding="utf-8") for it in outputs]
    for text in (capsys.readouterr().out, *texts):
        assert "the top-1 of int8 rose to 98.00%" in text
        assert "not checked" not in text
    held = next(test for test in read_json(Path("all.json")).tests if test.outcome.is_red)
    assert held.rerun_flags == ["--matrix-define=api_token=***", "--matrix-baseline=accepted.json"]


def test_the_history_names_the_same_four(folder, capsys):
    assert main(["history", "second.json", "first.json"]) == 0

    lines = capsys.readouterr().out.splitlines()
    at = lines.index("worse: reference: top-1 of fp32 98.00% → 78.00%")
    assert lines[at + 1].endswith("UTC, with another model file (fp32_model)")
    worse = [line.split(": ")[1] for line in lines if line.startswith("worse")]
    assert worse == ["kernels", "reference", "cosine", "labels"]
