"""One model test as a lean script. Its argument is the test's keys, as JSON.

It checks less than the harness does: nothing here proves that int8 ran on integer kernels.
"""

import json
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime as ort


def session(model, *, simulate=False, save_as=None):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if simulate:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if save_as:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = save_as
    return ort.InferenceSession(model, options)


def read_pictures(files, dataset):
    from PIL import Image

    side = dataset["crop"]
    images = np.empty((len(files), 3, side, side), np.float32)
    for image, file in zip(images, files, strict=True):
        picture = Image.open(file).convert("RGB")
        size = [length * dataset["resize"] // min(picture.size) for length in picture.size]
        left, top = (round((length - side) / 2) for length in size)
        pixels = np.asarray(picture.resize(size, Image.Resampling.BILINEAR))
        image[:] = pixels[top : top + side, left : left + side].transpose(2, 0, 1)
        image /= np.float32(255)
        image -= np.float32(dataset["mean"])[:, None, None]
        image /= np.float32(dataset["std"])[:, None, None]
    return images


def load(dataset, count):
    """The first `count` samples: an array for each input, and the labels."""
    if dataset["format"] == "images":
        names, labels = np.loadtxt(dataset["labels"], str, max_rows=count).T
        return [read_pictures([f"{dataset['path']}/{name}" for name in names], dataset)], labels.astype(int)
    if dataset["format"] == "image_bin":
        [total] = np.fromfile(dataset["path"], "<i8", 1)
        images = np.memmap(dataset["path"], "<f4", "r", 8, (total, *dataset.get("shape", (3, 224, 224))))
        return [images[:count]], np.fromfile(dataset["path"], "<i8", count, offset=8 + images.nbytes)
    with open(dataset["path"]) as lines:
        rows = [
            [tensor.partition(":")[2].split() for tensor in line.split(";")] for line in islice(lines, count)
        ]
    return list(np.array(rows, np.int64).swapaxes(0, 1)), np.loadtxt(dataset["labels"], int, max_rows=count)


def correct(model, inputs, labels, batch_size):
    right = 0
    for start in range(0, len(labels), batch_size):
        batch = slice(start, start + batch_size)
        feed = {entry.name: array[batch] for entry, array in zip(model.get_inputs(), inputs, strict=True)}
        right += int((model.run(None, feed)[0].argmax(1) == labels[batch]).sum())
    return right


def compare(test, out):
    inputs, labels = load(test["dataset"], test["batch_size"] * test["batch_num"])
    models = {"int8": test["quant_model"], "quant": test["quant_model"], "fp32": test.get("fp32_model")}
    counts = {
        target: correct(session(model, simulate=target == "quant"), inputs, labels, test["batch_size"])
        for target, model in models.items()
        if model
    }
    print("counts", json.dumps(counts))
    assert min(counts.values()) > len(labels) / 2
    assert max(counts.values()) - counts["int8"] <= test["acc_diff_threshold"] * len(labels)


def save(test, out):
    original = session(test["quant_model"], save_as=f"{out}.onnx")
    feed = {}
    for entry in original.get_inputs():
        shape = [size if isinstance(size, int) else 1 for size in entry.shape]
        feed[entry.name] = np.ones(shape, np.int64 if "int64" in entry.type else np.float32)
    np.testing.assert_array_equal(session(f"{out}.onnx").run(None, feed), original.run(None, feed))


def dot(test, out):
    import onnx

    nodes = onnx.load(test["model"]).graph.node
    makers = {tensor: number for number, node in enumerate(nodes) for tensor in node.output}
    lines = []
    for number, node in enumerate(nodes):
        lines.append(f"{number} [label={json.dumps(f'{node.op_type} {node.name}')}]")
        lines += [f"{makers[tensor]} -> {number}" for tensor in node.input if tensor in makers]
    Path(f"{out}.dot").write_text("\n".join(["digraph {", *lines, "}"]))
    if shutil.which("dot"):
        subprocess.run(["dot", "-Tsvg", "-O", f"{out}.dot"], check=True)


def run(name, test):
    {"save": save, "dot": dot}.get(test["kind"], compare)(test, name)


if __name__ == "__main__":
    run(sys.argv[1], json.loads(sys.argv[2]))
