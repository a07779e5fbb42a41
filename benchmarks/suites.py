"""The work that is timed, as matrices. The peers' suites are generated from the same description."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

Matrix = dict[str, Any]

RESNET_VARIANTS = ("a", "b", "c", "d")
SMALL_COMPARISONS = 150
COMMANDS = 1000
NIGHTLY_PICTURES = 500
IMAGENET = {"resize": 256, "crop": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
WINDOWS, WINDOW = 50, 512
LANGUAGE_MODEL = "DISTILGPT2"  # the variable that names the folder of its export


def archives(folder: Path, url: str) -> dict[str, dict[str, str]]:
    checksums = json.loads((folder / "checksums.json").read_text())
    return {name: {"url": f"{url}/{name}.tar.gz", "sha256": sha256} for name, sha256 in checksums.items()}


def paddle_shaped(assets: dict[str, dict[str, str]]) -> Matrix:
    """Paddle's 13 int8 tests, with its batch sizes and counts.

    ResNet-18 stands in for its smaller networks and DistilBERT for Ernie. Every side gets the same
    costs, and so starts the long tests first.
    """

    def compare(kind: str, family: str, variant: str, *, cost: int) -> dict[str, Any]:
        test = {
            "kind": kind,
            "quant_model": f"${family}_{variant}/model.onnx",
            "dataset": {"format": "image_bin", "path": f"$images/{family}.bin"},
            "batch_size": 25 if kind == "quant" else 10,
            "batch_num": 2,
            "acc_diff_threshold": 0.1,
            "cost": cost,
        }
        return test if kind == "quant" else test | {"fp32_model": f"${family}/model.onnx"}

    tokens = {"format": "tensor_lines", "path": "$tokens/samples.txt", "labels": "$tokens/labels.txt"}
    tests = {
        "nlp_distilbert": compare("nlp", "distilbert", "qdq", cost=8) | {"dataset": tokens},
        "quant_resnet50": compare("quant", "resnet50", "a", cost=7),
        **{f"quant2_resnet50_{v}": compare("quant2", "resnet50", v, cost=5) for v in "bcd"},
        **{f"quant_resnet18_{v}": compare("quant", "resnet18", v, cost=3) for v in "abc"},
        "quant2_resnet18": compare("quant2", "resnet18", "d", cost=2),
        **{
            f"save_{model}": {"kind": "save", "quant_model": f"${model}/model.onnx", "cost": cost}
            for model, cost in (("distilbert_qdq", 2), ("resnet50_b", 1), ("resnet18_d", 1))
        },
        "dot_distilbert": {"kind": "dot", "model": "$distilbert_qdq/model.onnx", "cost": 1},
    }
    return {"version": 1, "assets": assets, "tests": tests}


def with_local_variant(matrix: Matrix, variant: str, file: Path) -> Matrix:
    return json.loads(json.dumps(matrix).replace(f"${variant}/model.onnx", str(file)))


def nightly(folder: Path, variants: Sequence[str] = RESNET_VARIANTS) -> Matrix:
    dataset = {"format": "images", "path": f"{folder}/pictures", "labels": f"{folder}/labels.txt", **IMAGENET}
    tests = {
        f"resnet18_{variant}": {
            "kind": "quant2",
            "fp32_model": f"{folder}/resnet18.onnx",
            "quant_model": f"{folder}/{variant}.onnx",
            "dataset": dataset,
            "batch_size": 10,
            "batch_num": NIGHTLY_PICTURES // 10,
            "acc_diff_threshold": 0.4,  # stripes are no class of ImageNet's, so many are close calls
        }
        for variant in variants
    }
    return {"version": 1, "tests": tests}


def language_model(folder: Path) -> Matrix:
    corpus = {"path": f"{folder}/text.txt", "tokenizer": f"{folder}/tokenizer.json", "window": WINDOW}
    test = {
        "kind": "nlp",
        "fp32_model": f"{folder}/model.onnx",
        "quant_model": f"{folder}/int8.onnx",
        "dataset": {"format": "corpus", **corpus},
        "batch_num": WINDOWS,
        "task": "language_model",
        "gates": {"perplexity": {"max_loss": "500%"}, "kl": {"max": 5}},
    }
    return {"version": 1, "tests": {"distilgpt2": test}}


def small_comparisons(folder: Path) -> Matrix:
    """No two share a model or a dataset, so nothing can be computed once for several."""
    tests = {
        f"net{number}": {
            "kind": "quant2",
            "fp32_model": f"{folder}/net{number}.onnx",
            "quant_model": f"{folder}/net{number}_qdq.onnx",
            "dataset": {"format": "image_bin", "path": f"{folder}/net{number}.bin", "shape": [3, 32, 32]},
            "batch_size": 25,
            "batch_num": 2,
            "acc_diff_threshold": 0.1,
        }
        for number in range(SMALL_COMPARISONS)
    }
    return {"version": 1, "tests": tests}


def trivial_commands(count: int = COMMANDS) -> Matrix:
    tests = {f"true{number}": {"command": ["/bin/true", str(number)]} for number in range(count)}
    return {"version": 1, "tests": tests}


def trivial_axes(hundreds: int) -> Matrix:
    axes = {"a": list(range(hundreds)), "b": list(range(100))}
    return {"version": 1, "tests": {"case": {"matrix": axes, "command": ["/bin/true", "$a", "$b"]}}}


def one_download(assets: dict[str, dict[str, str]]) -> Matrix:
    return {"version": 1, "assets": assets, "tests": {"use": {"command": ["/bin/true", "$weights"]}}}
