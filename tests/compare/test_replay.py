"""The cache under a user's task and dataset, which may read files that no key names."""

import numpy as np
import onnx
import onnx.parser

CODE = """
from pathlib import Path
import numpy as np
from pytest_model_matrix import Metric, Samples, Task

HERE = Path(__file__).parent

class Weighted(Task):
    metrics = [Metric("right")]

    def measure(self, output, label):
        return {"right": float(output.argmax() == label) * float((HERE / "weight.txt").read_text())}

class Rows(Samples):
    def __init__(self, path):
        self.rows = np.load(HERE / "rows.npy")
        super().__init__(path, 4, [0, 1, 2, 3])

    def read(self, indices, inputs):
        return [self.rows[list(indices)]]
"""
MATRIX = """
tests:
  t:
    kind: compare
    model: model.onnx
    reference: reference.onnx
    dataset: {format: "own.py:Rows", path: own.py}
    task: own.py:Weighted
"""


def test_a_reference_is_cached_and_yet_follows_all_that_the_users_code_reads(project):
    def reference():
        found = project.pytest().tests["t"]["metrics"]["reference"]
        return found["right"], found["cached"]

    for name, op in {"model": "Relu", "reference": "Identity"}.items():
        graph = f"g (float[N, 4] x) => (float[N, 4] y) {{ y = {op}(x) }}"
        header = '<ir_version: 8, opset_import: ["" : 17]>'
        onnx.save(onnx.parser.parse_model(header + graph), project.path / f"{name}.onnx")
    project.write("own.py", CODE)
    project.write("matrix.yaml", MATRIX)
    project.write("weight.txt", "0.5")
    np.save(project.path / "rows.npy", np.eye(4, dtype=np.float32))
    assert reference() == (0.5, False)
    project.write("weight.txt", "1")
    assert reference() == (1, True)
    np.save(project.path / "rows.npy", np.eye(4, dtype=np.float32)[[0, 1, 2, 2]] * 2)
    assert reference() == (0.75, False)
