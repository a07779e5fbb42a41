"""What the soak runs: a small matrix with tests that must pass and tests that must fail, and its server."""

import hashlib
import io
import tarfile
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

MATRIX = """
version: 1
assets:
  files: {url: "URL", sha256: SHA256}
models:
  fp32: $files/model.onnx
  int8:
    quantize: {model: fp32, calibration: right, reduce_range: true}
datasets:
  right: {format: npz, path: $files/right.npz}
  wrong: {format: npz, path: $files/wrong.npz}
templates:
  comparison: {kind: quant2, fp32_model: fp32, quant_model: int8, batch_size: 4, acc_diff_threshold: 0.1}
tests:
  accurate: {extends: comparison, dataset: right}
  mislabelled: {extends: comparison, dataset: wrong}
  intact: {command: [diff, -r, ../originals, $files]}
  leaves_a_process: {command: [sh, -c, "env -i setsid sleep 600 & exec sleep 0.05"]}
  fails_late: {command: [sh, -c, "setsid sleep 0.05; exit 1"]}
  crashes: {command: [sh, -c, "sleep 0.05; kill -SEGV $$$$"], will_fail: true}
  hangs: {command: [sh, -c, "(setsid sleep 600 &); exec sleep 600"], timeout: 0.15}
"""

EXPECTED = {
    "accurate": "passed",
    "mislabelled": "failed",
    "intact": "passed",
    "leaves_a_process": "passed",
    "fails_late": "failed",
    "crashes": "crashed",
    "hangs": "timeout",
}

CLASSIFIER = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[batch, 64] x) => (float[batch, 10] scores) {
    hidden = MatMul(x, first)
    active = Relu(hidden)
    scores = MatMul(active, second)
}
"""
SAMPLES = 400
FILLER_FILES = 60
CHUNKS = 20
SECONDS_PER_CHUNK = 0.008


def make_archive(originals: Path) -> bytes:
    """Write the model, its data and some filler that takes a moment to unpack, and pack them."""
    originals.mkdir()
    random = np.random.default_rng(0)
    first, second = (random.normal(size=shape).astype(np.float32) for shape in [(64, 128), (128, 10)])
    model = onnx.parser.parse_model(CLASSIFIER)
    for name, weights in {"first": first, "second": second}.items():
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    onnx.save(model, originals / "model.onnx")

    x = random.normal(size=(SAMPLES, 64)).astype(np.float32)
    labels = (np.maximum(x @ first, 0) @ second).argmax(axis=1)
    np.savez(originals / "right.npz", x=x, labels=labels)
    np.savez(originals / "wrong.npz", x=x, labels=(labels + 1) % 10)
    for number in range(FILLER_FILES):
        (originals / f"filler{number}.bin").write_bytes(random.bytes(15_000))

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:bz2", compresslevel=1) as archive:
        for file in sorted(originals.iterdir()):
            archive.add(file, file.name)
    return packed.getvalue()


def write_matrix(folder: Path, url: str, archive: bytes) -> None:
    text = MATRIX.replace("URL", url).replace("SHA256", hashlib.sha256(archive).hexdigest())
    (folder / "matrix.yaml").write_text(text)


def slow_handler(archive: bytes) -> type[BaseHTTPRequestHandler]:
    """Serves `archive` slowly enough to be killed in, and lets a download resume."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
            if start >= len(archive):
                self.send_error(416)
                return
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(archive) - start))
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(archive) - 1}/{len(archive)}")
            self.end_headers()
            size = len(archive) // CHUNKS
            with suppress(ConnectionError):
                for offset in range(start, len(archive), size):
                    self.wfile.write(archive[offset : offset + size])
                    time.sleep(SECONDS_PER_CHUNK)

        def log_message(self, *_: object) -> None:
            pass

    return Handler
