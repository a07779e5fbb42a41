import pytest

from pytest_model_matrix.errors import MatrixError
from pytest_model_matrix.matrix.loader import load_matrix

GOLDEN = "kind: golden, model: m.onnx"
PARITY = "kind: parity, model: m.onnx"
GRAPH = "kind: graph, model: m.onnx"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("kind: dot", "give 'model', or 'graph'"),
        ("kind: dot, model: m.onnx, graph: g", "not both"),
        ("kind: dot, model: m.onnx, provider: CUDAExecutionProvider", "only at a 'level'"),
        (GOLDEN, "nothing to compare"),
        (GOLDEN + ", expect: {y: {}}", "nothing to compare"),
        (GOLDEN + ", expect: {y: {shape: [4], stride: 2}}", "nothing to compare"),
        (GOLDEN + ", expect: {y: {fill: 0, file: y.npy}}", "not both"),
        (GOLDEN + ", expect: y.npy, data: sets", "'data' holds"),
        (GOLDEN + ", expect: y.npy, inputs: {x: {shape: [1]}}", "'x' needs"),
        (GOLDEN + ", expect: y.npy, inputs: {x: {fill: 1, low: 0}}", "bounds random values"),
        (GOLDEN + ", expect: y.npy, rtol: .nan", "rtol"),
        (GOLDEN + ", expect: y.npy, atol: .inf", "atol"),
        (PARITY + ", backend: onnx", "its own reference"),
        (PARITY + ", reference: {provider: CPUExecutionProvider, level: all}", "its own reference"),
        (PARITY + ", iterations: 0", "iterations"),
        (PARITY + ", max_relative_error: 1", "all zeros would pass"),
        (GRAPH + ", expect: {ops: {Add: 1}, rtol: 1}", "write 1%"),
        (GRAPH + ", expect: {}", "nothing to check"),
        (GRAPH + ", expect: {removed: []}", "checks nothing"),
        (GRAPH + ", expect: {removed: 0}", "without 'passes'"),
        (GRAPH + ", passes: [extnded], expect: {removed: 1}", "did you mean 'extended'"),
    ],
)
def test_keys_that_would_check_nothing_or_conflict_are_refused(project, keys, words):
    file = project.write("matrix.yaml", f"version: 1\ntests:\n  a: {{{keys}}}")
    with pytest.raises(MatrixError, match=rf"matrix.yaml:3:.*{words}"):
        load_matrix(file)
