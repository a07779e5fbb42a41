"""What the scripts that prepare inputs share. They write into the current folder."""

import hashlib
import json
import tarfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

Feed = Mapping[str, np.ndarray]


class _Feeds(CalibrationDataReader):
    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantize(source: str, target: str, feeds: Iterable[Feed], **settings) -> None:
    # Weights of 7 bits cannot saturate, so the counts are the same with and without VNNI.
    settings = {"per_channel": True, "reduce_range": True, **settings}
    quantize_static(source, target, _Feeds(feeds), activation_type=QuantType.QUInt8, **settings)


def logits(model: str, feeds: Iterable[Feed]) -> np.ndarray:
    session = ort.InferenceSession(model)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def clearest(scores: np.ndarray, count: int) -> np.ndarray:
    """The samples whose best class leads by most. As with real data, int8 then gets most of them right."""
    ordered = np.sort(scores, axis=1)
    return np.sort(np.argsort(ordered[:, -2] - ordered[:, -1])[:count])


def pictures(random: np.random.Generator, count: int, side: int) -> np.ndarray:
    """uint8 [count, 3, side, side]: coloured stripes and checks, with some grain."""
    y, x = np.mgrid[:side, :side].astype(np.float32) / side
    result = np.empty((count, 3, side, side), np.uint8)
    for picture in result:
        colours = random.uniform(40, 215, (3, 1, 1)) + random.normal(0, 4, picture.shape)
        for _ in range(random.integers(1, 4)):
            across, down = random.normal(0, side / 6, 2)
            colours += random.normal(0, 60, (3, 1, 1)) * np.tanh(3 * np.sin(across * x + down * y))
        picture[:] = colours.clip(0, 255)
    return result


def write_image_bin(path: str, images: np.ndarray, labels: np.ndarray) -> None:
    with open(path, "wb") as file:
        for part in (np.int64([len(images)]), images.astype("<f4"), labels.astype("<i8")):
            file.write(part.tobytes())


def write_tensor_lines(path: str, labels_path: str, tensors: list[np.ndarray], labels: np.ndarray) -> None:
    with open(path, "w") as file:
        for sample in zip(*tensors, strict=True):
            print(";".join(f"1 {len(row)}:{' '.join(map(str, row))}" for row in sample), file=file)
    np.savetxt(labels_path, labels, fmt="%d")


def build_model(text: str, weights: Mapping[str, np.ndarray], path: str) -> None:
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight.astype(np.float32), name))
    onnx.save(model, path)


def convnet(path: str, seed: int, depth: int = 2) -> None:
    """A small classifier of `image`, [n, 3, 32, 32], with random weights."""
    random = np.random.default_rng(seed)
    weights = {"classes": random.normal(0, 1, (16, 10))}
    nodes = ["x0 = Identity(image)"]
    for n in range(depth):
        channels = 16 if n else 3
        weights[f"w{n}"] = random.normal(0, (2 / (9 * channels)) ** 0.5, (16, channels, 3, 3))
        nodes += [f"c{n} = Conv<pads = [1, 1, 1, 1]>(x{n}, w{n})", f"x{n + 1} = Relu(c{n})"]
    nodes += [f"p = GlobalAveragePool(x{depth})", "f = Flatten(p)", "logits = Gemm(f, classes)"]
    signature = "net (float[n, 3, 32, 32] image) => (float[n, 10] logits)"
    build_model(f"{signature} {{ {' '.join(nodes)} }}", weights, path)


def pack(archives: Mapping[str, Mapping[str, str]]) -> None:
    """Move files into NAME.tar.gz, given as {NAME: {member: file}}, and list them in checksums.json."""
    checksums = {}
    for name, members in archives.items():
        with tarfile.open(f"{name}.tar.gz", "w:gz", compresslevel=6) as archive:
            for member, file in members.items():
                archive.add(file, member)
                Path(file).unlink()
        with open(f"{name}.tar.gz", "rb") as packed:
            checksums[name] = hashlib.file_digest(packed, "sha256").hexdigest()
    Path("checksums.json").write_text(json.dumps(checksums))
