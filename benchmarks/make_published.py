"""Published models, with synthetic samples: for the `paddle` suite, a `nightly` or a `language` model.

The samples are seeded patterns and token sequences, labelled by the fp32 model. They cost what real
ones cost, and say nothing about accuracy.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pooch
from making import clearest, logits, pack, pictures, quantize, write_image_bin, write_tensor_lines
from onnxruntime.quantization import quantize_dynamic
from peers.model_test import read_pictures
from PIL import Image
from suites import IMAGENET, LANGUAGE_MODEL, NIGHTLY_PICTURES, RESNET_VARIANTS

EXPORTERS = Path(__file__).resolve().parents[1] / "examples" / "published"
# name: (repository, commit, SHA-256 of model.safetensors)
CHECKPOINTS = {
    "resnet18": (
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": (
        "microsoft/resnet-50",
        "34c2154c194f829b11125337b98c8f5f9965ff19",
        "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    ),
    "distilbert": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "714eb0fa89d2f80546fda750413ed43d93601a13",
        "7c3919835e442510166d267fe7cbe847e0c51cd26d9ba07b89a57b952b49b8aa",
    ),
}
MEAN, STD = (np.float32(IMAGENET[key]).reshape(3, 1, 1) for key in ("mean", "std"))
START_TOKEN, END_TOKEN = 101, 102
TOKENS = 128


def export(name: str) -> str:
    repository, commit, checksum = CHECKPOINTS[name]
    url = f"https://huggingface.co/{repository}/resolve/{commit}/model.safetensors"
    checkpoint = pooch.retrieve(url, checksum, fname=f"{name}.safetensors", path="../checkpoints")
    exporter = EXPORTERS / f"export_{name.rstrip('0123456789')}.py"
    subprocess.run([sys.executable, exporter, checkpoint, f"{name}.onnx"], check=True)
    return f"{name}.onnx"


def resnet(name: str, random: np.random.Generator) -> list[str]:
    model = export(name)
    images = (pictures(random, 200, 224) / np.float32(255) - MEAN) / STD
    scores = logits(model, ({"image": image[None]} for image in images))
    chosen = clearest(scores, 50)
    write_image_bin(f"{name}.bin", images[chosen], scores[chosen].argmax(1))
    variants = [f"{name}_{variant}" for variant in RESNET_VARIANTS]
    for number, variant in enumerate(variants):
        # Each is calibrated on other samples, so no two are the same file.
        feeds = ({"image": images[[index]]} for index in chosen[number :: len(variants)])
        quantize(model, f"{variant}.onnx", feeds)
    return [name, *variants]


def distilbert(random: np.random.Generator) -> list[str]:
    model = export("distilbert")
    ids = random.integers(2000, 12000, (60, TOKENS))
    ids[:, 0], ids[:, -1] = START_TOKEN, END_TOKEN
    mask = np.ones_like(ids)
    feeds = [{"input_ids": ids[[index]], "attention_mask": mask[[index]]} for index in range(len(ids))]
    scores = logits(model, feeds)
    chosen = clearest(scores, 20)
    write_tensor_lines("samples.txt", "labels.txt", [ids[chosen], mask[chosen]], scores[chosen].argmax(1))
    settings = {"op_types_to_quantize": ["MatMul"], "extra_options": {"MatMulConstBOnly": True}}
    quantize(model, "distilbert_qdq.onnx", [feeds[index] for index in chosen[:8]], **settings)
    return ["distilbert", "distilbert_qdq"]


def nightly(random: np.random.Generator) -> None:
    """JPEG files of ImageNet's usual size."""
    model = export("resnet18")
    Path("pictures").mkdir()
    files = [f"{number}.jpg" for number in range(NIGHTLY_PICTURES)]
    for file in files:
        pixels = pictures(random, 1, 500)[0, :, :375].transpose(1, 2, 0)
        Image.fromarray(pixels).save(f"pictures/{file}", quality=90)
    images = read_pictures([f"pictures/{file}" for file in files], IMAGENET)
    labels = logits(model, ({"image": image[None]} for image in images)).argmax(1)
    Path("labels.txt").write_text("".join(map("{} {}\n".format, files, labels)))
    for number, variant in enumerate(RESNET_VARIANTS):
        quantize(model, f"{variant}.onnx", ({"image": image[None]} for image in images[number::20]))


def language(_: np.random.Generator) -> None:
    """The text is Python's own reference manual."""
    exported = Path(os.environ[LANGUAGE_MODEL])
    for name in ("model.onnx", "tokenizer.json"):
        shutil.copy(exported / name, name)
    quantize_dynamic(
        "model.onnx", "int8.onnx", op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
    )
    Path("text.txt").write_text("\n".join(topics.values())[:200_000], encoding="utf-8")


def paddle(random: np.random.Generator) -> None:
    models = [*resnet("resnet18", random), *resnet("resnet50", random), *distilbert(random)]
    archives = {name: {"model.onnx": f"{name}.onnx"} for name in models}
    archives["images"] = {file: file for file in ("resnet18.bin", "resnet50.bin")}
    archives["tokens"] = {file: file for file in ("samples.txt", "labels.txt")}
    pack(archives)


if __name__ == "__main__":
    {"paddle": paddle, "nightly": nightly, "language": language}[sys.argv[1]](np.random.default_rng(0))
