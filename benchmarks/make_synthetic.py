"""Seeded inputs: `small` models, a large `archive`, or one of everything at a given scale (`wide N`)."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from making import (
    build_model,
    clearest,
    convnet,
    logits,
    pack,
    pictures,
    quantize,
    write_image_bin,
    write_tensor_lines,
)
from PIL import Image
from suites import COMMANDS, SMALL_COMPARISONS

SAMPLES = 2000
WORDS = 1000
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
random = np.random.default_rng(0)


def classifier(name: str, pixels: np.ndarray, *, seed: int = 0, depth: int = 2) -> np.ndarray:
    """Write NAME.onnx and NAME_qdq.onnx, and return the float model's scores."""
    images = pixels / np.float32(255)
    convnet(f"{name}.onnx", seed, depth)
    quantize(f"{name}.onnx", f"{name}_qdq.onnx", [{"image": images[:64]}])
    return logits(f"{name}.onnx", ({"image": batch} for batch in np.array_split(images, 40)))


def small() -> None:
    pixels = pictures(random, 200, 32)
    for number in range(SMALL_COMPARISONS):
        scores = classifier(f"net{number}", pixels, seed=number)
        chosen = clearest(scores, 50)
        write_image_bin(f"net{number}.bin", pixels[chosen] / np.float32(255), scores[chosen].argmax(1))


def archive() -> None:
    """Weights hardly compress: these 162 MB pack to 150."""
    files = [f"weights{number}.bin" for number in range(6)]
    for file in files:
        (random.standard_normal(6_750_000, np.float32) * 0.05).tofile(file)
    pack({"weights": {file: file for file in files}})


def gtest() -> None:
    cases = (f"TEST(Suite, Case{number}) {{ EXPECT_TRUE(true); }}" for number in range(COMMANDS))
    Path("unit.cc").write_text("\n".join(["#include <gtest/gtest.h>", *cases]))
    subprocess.run(["c++", "unit.cc", "-o", "unit", "-lgtest_main", "-lgtest", "-pthread"], check=True)


def wide(scale: str) -> None:
    count = SAMPLES * int(scale)
    pixels = pictures(random, count, 32)
    image_formats(pixels, classifier("net", pixels).argmax(1))
    text_formats(count)
    classifier("deep", pixels[:64], depth=20 * int(scale))
    feed = {"image": pixels[:8] / np.float32(255)}
    np.savez("inputs.npz", **feed)
    np.savez("expected.npz", logits=logits("deep.onnx", [feed]))
    random.standard_normal(4_000_000 * int(scale), np.float32).tofile("weights.bin")
    pack({"weights": {"weights.bin": "weights.bin"}})


def image_formats(pixels: np.ndarray, labels: np.ndarray) -> None:
    images = pixels / np.float32(255)
    np.savez("data.npz", image=images, labels=labels)
    write_image_bin("data.bin", images, labels)
    channels_last = pixels.transpose(0, 2, 3, 1)
    for name, array in (("images", channels_last), ("labels", labels.astype(np.uint8))):
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">i4").tobytes()
        Path(f"{name}.idx.gz").write_bytes(gzip.compress(header + array.tobytes(), compresslevel=1))
    Path("pictures").mkdir()
    for number, picture in enumerate(channels_last):
        Image.fromarray(picture).save(f"pictures/{number}.jpg", quality=95)
    Path("pictures.txt").write_text("".join(f"{n}.jpg {label}\n" for n, label in enumerate(labels)))


def text_formats(count: int) -> None:
    vocabulary = [*SPECIAL_TOKENS, *(f"w{number}" for number in range(WORDS))]
    shapes = {"table": (len(vocabulary), 64), "hidden": (64, 64), "classes": (64, 2)}
    graph = """net (int64[n, length] input_ids) => (float[n, 2] logits) {
        words = Gather(table, input_ids)  mixed = MatMul(words, hidden)
        mean = ReduceMean<axes = [1], keepdims = 0>(mixed)  logits = MatMul(mean, classes) }"""
    build_model(graph, {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}, "text.onnx")
    ids = random.integers(len(SPECIAL_TOKENS), len(vocabulary), (count, 32))
    ids[:, 0], ids[:, -1] = vocabulary.index("[CLS]"), vocabulary.index("[SEP]")
    quantize("text.onnx", "text_qdq.onnx", [{"input_ids": ids[:256]}], op_types_to_quantize=["MatMul"])
    labels = logits("text.onnx", [{"input_ids": ids}]).argmax(1)
    write_tensor_lines("tokens.txt", "labels.txt", [ids], labels)
    Path("vocab.txt").write_text("\n".join(vocabulary) + "\n")
    sentences = [" ".join(vocabulary[token] for token in row[1:-1]) for row in ids]
    rows = list(zip(sentences, labels.tolist(), strict=True))
    Path("text.tsv").write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    lines = [json.dumps({"text": text, "label": label}) for text, label in rows]
    Path("text.jsonl").write_text("\n".join(lines) + "\n")


def sparse(gigabytes: str) -> None:
    """An image_bin of black 224-pixel images, which takes no room on disk, and a cheap model for it."""
    graph = """net (float[n, 3, 224, 224] image) => (float[n, 2] logits) {
        pooled = GlobalAveragePool(image)  flat = Flatten(pooled)  logits = Gemm(flat, classes, bias) }"""
    build_model(graph, {"classes": random.normal(0, 1, (3, 2)), "bias": np.array([1, 0])}, "net.onnx")
    feed = {"image": pictures(random, 4, 224) / np.float32(255)}
    quantize("net.onnx", "net_qdq.onnx", [feed], op_types_to_quantize=["Gemm"])
    record = 3 * 224 * 224 * 4 + 8
    count = int(float(gigabytes) * 1e9 / record)
    with open("data.bin", "wb") as file:
        file.write(count.to_bytes(8, "little"))
        file.truncate(8 + count * record)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    {"small": small, "archive": archive, "gtest": gtest, "wide": wide, "sparse": sparse}[name](*arguments)
