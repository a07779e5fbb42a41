"""Seeded inputs for each task beside classification, at a given scale: a model, one like it, and data."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
from making import build_model, pictures
from PIL import Image

TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(995))]
CATEGORIES = 20
random = np.random.default_rng(0)

BY_TOKEN = (
    "g (int64[n, t] input_ids) => (float[n, t, c] y) { e = Gather(table, input_ids)  y = MatMul(e, w) }"
)
BY_ROW = "g (float[n, 64] x) => (float[n, 1] y) { y = MatMul(x, w) }"
BY_PIXEL = "g (float[n, 3, 32, 32] x) => (float[n, 21, 32, 32] y) { y = Conv(x, w) }"
DETECTOR = """g (float[n, 3, 32, 32] x) => (float[n, 100, 21] logits, float[n, 100, 4] pred_boxes) {
    flat = Flatten(x)  hidden = MatMul(flat, w)  rows = Constant<value = int64[3] {-1, 100, 4}>()
    boxes = Reshape(hidden, rows)  pred_boxes = Sigmoid(boxes)  logits = MatMul(boxes, classes) }"""


def two_models(
    name: str, graph: str, shape: tuple[int, ...], spread: float = 0.1, **more: np.ndarray
) -> None:
    weights = random.normal(0, spread, shape)
    build_model(graph, {"w": weights, **more}, f"{name}.onnx")
    build_model(graph, {"w": weights * random.normal(1, 0.001, shape), **more}, f"{name}_other.onnx")


def texts(count: int) -> None:
    Path("vocab.txt").write_text("\n".join(WORDS))
    table = random.normal(0, 1, (len(WORDS), 64))
    for name, width in (("similarity", 64), ("tagging", len(TAGS)), ("language_model", len(WORDS))):
        two_models(name, BY_TOKEN, (64, width), table=table)
    sentences = random.choice(WORDS[5:], (count, 32))
    Path("corpus.txt").write_text("\n".join(map(" ".join, sentences)))
    pairs = (f"{' '.join(it[:16])},{' '.join(it[16:])},{random.random():.2f}" for it in sentences)
    Path("pairs.csv").write_text("\n".join(["a,b,label", *pairs]))
    tagged = ("".join(map("{} {}\n".format, it, random.choice(TAGS, len(it)))) for it in sentences)
    Path("words.conll").write_text("\n".join(tagged))


def arrays(count: int) -> None:
    two_models("regression", BY_ROW, (64, 1))
    rows, labels = random.random((count, 64), np.float32), random.random(count)
    np.savez("rows.npz", x=rows, labels=labels)
    np.save("rows.npy", rows)
    table = pyarrow.table({"x": rows.tolist(), "label": labels})
    pyarrow.parquet.write_table(table, "rows.parquet")
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    two_models("segmentation", BY_PIXEL, (21, 3, 1, 1))
    masks = random.integers(0, 21, (count, 32, 32), np.uint8)
    np.savez("masks.npz", x=random.random((count, 3, 32, 32), np.float32), labels=masks)


def detections(count: int) -> None:
    two_models("detection", DETECTOR, (3 * 32 * 32, 400), 0.03, classes=random.normal(0, 3, (4, 21)))
    Path("pictures").mkdir()
    images, objects = [], []
    for number, pixels in enumerate(pictures(random, count, 32)):
        Image.fromarray(pixels.transpose(1, 2, 0)).save(f"pictures/{number}.jpg")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": 32, "height": 32})
        for x, y, width, height in random.integers(4, 16, (7, 4)).tolist():
            box = {"bbox": [x, y, width, height], "area": width * height, "iscrowd": 0}
            category = int(random.integers(CATEGORIES))
            objects.append({"id": len(objects) + 1, "image_id": number, "category_id": category, **box})
    categories = [{"id": number, "name": f"thing {number}"} for number in range(CATEGORIES)]
    Path("coco.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )


if __name__ == "__main__":
    scale = int(sys.argv[1])
    texts(2000 * scale)
    arrays(2000 * scale)
    detections(200 * scale)
