import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support.verdicts import assert_verdict, errs, fails, passes, run_cases, write_cases

from pytest_model_matrix.graphs.model_file import parse_graph

GRAPHS = {
    "double": "g (float[N,3] x) => (float[N,3] y) { y = Add(x, x) }",
    "sqrt": "g (float[N] x) => (float[N] y) { y = Sqrt(x) }",
    "two": "g (float[2] a, float[2] b) => (float[2] sum, float[2] gap) { sum = Add(a, b) gap = Sub(a, b) }",
    "ids": "g (int64[N] x) => (int64[N] y) { y = Identity(x) }",
    "words": "g (string[N] x) => (string[N] y) { y = Identity(x) }",
    "parts": "g (float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }",
}
SIX = "graph: $double, inputs: {x: {values: [1, 2, 3, 4, 5, 6]}}"
ONES = "graph: $double, inputs: {x: {shape: [2, 3], fill: 1}}"
TWO = "graph: $two, inputs: {a: {values: [5, 7]}, b: {fill: 1}}"
NAN = "graph: $sqrt, inputs: {x: {values: [4, -1]}}"
EMPTY = "graph: $sqrt, inputs: {x: {shape: [0], fill: 1}}"
BIG = "graph: $ids, inputs: {x: {values: [9007199254740993]}}"

CASES = {
    "flat_values": passes(SIX + ", expect: {y: {values: [2, 4, 6, 8, 10, 12]}}"),
    "nested_values": passes(SIX + ", expect: {y: {values: [[2, 4, 6], [8, 10, 12]]}}"),
    "stride": passes(SIX + ", expect: {y: {shape: [2, 3], stride: 2, values: [2, 6, 10]}}"),
    "first": passes(SIX + ", expect: {y: {first: 2, values: [2, 4]}}"),
    "one_row_stands_for_all": passes(ONES + ", expect: {y: {shape: [2, 3], stride: 2, values: [2, 2]}}"),
    "second_row_is_compared": fails(
        SIX + ", expect: {y: {shape: [2, 3], stride: 2, values: [2, 6]}}", "y[1, 0] is 8.0, expected 2.0"
    ),
    "first_of_each_row": fails(SIX + ", expect: {y: {first: 1, each_row: true, values: [2]}}", "y[1, 0]"),
    "failure_gives_worst_count_and_tolerance": fails(
        SIX + ", rtol: 1e-3, expect: {y: {values: [2, 4.1, 6, 8, 11, 12]}}",
        "y: 2 of 6 values differ",
        "y[1, 1] is 10.0, expected 11.0",
        "{rtol: 0.091, atol: 0} or {rtol: 0.001, atol: 0.99}",
    ),
    "suggested_rtol_passes": passes(SIX + ", rtol: 0.091, expect: {y: {values: [2, 4.1, 6, 8, 11, 12]}}"),
    "percent": passes(SIX + ", rtol: 9.1%, expect: {y: {values: [2, 4.1, 6, 8, 11, 12]}}"),
    "no_default_atol_beside_rtol": fails(
        "graph: $sqrt, inputs: {x: {values: [1e-16, 1]}}, rtol: 1e-3, expect: {y: {values: [2e-8, 1]}}",
        "y[0]",
    ),
    "wrong_shape": fails(SIX + ", expect: {y: {shape: [3, 2], fill: 2}}", "shape [2, 3], expected [3, 2]"),
    "wrong_nesting": fails(SIX + ", expect: {y: {values: [[2, 4], [6, 8], [10, 12]]}}", "expected [3, 2]"),
    "values_are_not_broadcast": fails(ONES + ", expect: {y: {values: [2, 2, 2]}}", "but 3 are expected"),
    "file_is_not_broadcast": fails(ONES + ", expect: {y: {file: row.npy}}", "expected [1, 3]"),
    "first_beyond_the_end": fails(ONES + ", expect: {y: {first: 7, fill: 2}}", "too short"),
    "shape_alone_compares_nothing": errs(ONES + ", expect: {y: {shape: [2, 3]}}", "nothing was compared"),
    "empty_output": fails(EMPTY + ", expect: {y: {stride: 10, values: [1]}}", "gives 0 values"),
    "empty_expectation": errs(EMPTY + ", expect: {y: {values: []}}", "nothing was compared"),
    "empty_on_purpose": passes(EMPTY + ", allow_empty: true, expect: {y: {shape: [0]}}"),
    "tolerance_that_passes_zeros": errs(ONES + ", atol: 5, expect: {y: {fill: 2}}", "all zeros would pass"),
    "nan_in_both": fails(NAN + ", expect: {y: {values: [2, nan]}}", "1 of 2 values are NaN"),
    "nan_between_strides": fails(NAN + ", expect: {y: {stride: 2, values: [2]}}", "NaN"),
    "nan_on_purpose": passes(NAN + ", equal_nan: true, expect: {y: {values: [2, nan]}}"),
    "nan_is_not_a_number": fails(NAN + ", equal_nan: true, expect: {y: {values: [2, 1]}}", "no tolerance"),
    "infinity_is_close_to_nothing": fails(
        "graph: $sqrt, inputs: {x: {values: [4]}}, expect: {y: {values: [inf]}}", "expected inf"
    ),
    "large_integers": passes(BIG + ", expect: {y: {values: [9007199254740993]}}"),
    "rtol_spares_no_integer": fails(BIG + ", rtol: 0.1, expect: {y: {values: [9007199254740992]}}", "differ"),
    "integers_are_not_truncated": errs(
        "graph: $ids, inputs: {x: {values: [1.5]}}, expect: {y: {fill: 1}}", "1.5"
    ),
    "strings": passes("graph: $words, inputs: {x: {values: [é, '010']}}, expect: {y: {values: [é, '010']}}"),
    "wrong_string": fails("graph: $words, inputs: {x: {values: [a]}}, expect: {y: {values: [b]}}", "'a'"),
    "sequence": passes(
        "graph: $parts, inputs: {x: {values: [1, 2]}}, expect: {'y[0]': {fill: 1}, 'y[1]': {fill: 2}}"
    ),
    "unmentioned_output": fails(TWO + ", expect: {sum: {values: [6, 8]}}", "expected of the output 'gap'"),
    "ignored_output": passes(TWO + ", ignore: gap, expect: {sum: {values: [6, 8]}}"),
    "unknown_output": errs(TWO + ", expect: {summ: {fill: 1}}", "did you mean 'sum'"),
    "unknown_input": errs("graph: $double, inputs: {xx: {fill: 1}}, expect: {y: {fill: 2}}", "no input 'xx'"),
    "free_axis_needs_a_shape": errs(
        "graph: $double, inputs: {x: {fill: 1}}, expect: {y: {fill: 2}}", "'shape'"
    ),
    "one_npz_for_everything": passes("graph: $two, inputs: two.npz, expect: two.npz"),
    "one_array_for_two_inputs": errs("graph: $two, inputs: gap.pb, expect: two.npz", "can hold only one"),
    "npz_with_an_output_too_many": fails(TWO + ", expect: three.npz", "no output 'product'"),
    "stride_over_a_file": passes(TWO + ", expect: {sum: {file: two.npz, stride: 2}, gap: {file: gap.pb}}"),
    "file_of_another_type": fails(ONES + ", expect: {y: {file: integers.npy}}", "expected int64"),
    "damaged_file": errs(ONES + ", expect: {y: {file: damaged.npy}}", "damaged.npy is not"),
    "damaged_deflate": errs(ONES + ", expect: deflated.npz", "deflated.npz is not"),
    "lfs_pointer": errs(ONES + ", expect: pointer.npz", "Git LFS pointer"),
    "missing_file": errs(ONES + ", expect: {y: {file: absent.npy}}", "harness run --record"),
    "data_set": passes("graph: $two, data: sets/test_data_set_0"),
    "every_data_set": fails("graph: $two, data: sets", "test_data_set_1: gap: 1 of 2"),
    "data_set_lacks_an_output": fails("graph: $two, data: short", "2 outputs, but"),
    "folder_without_data_sets": errs("graph: $two, data: external", "nothing was compared"),
    "impossible_input": errs(
        "graph: $double, inputs: {x: {shape: [99999999999999, 3], fill: 1}}, expect: {y: {fill: 2}}",
        "more than this machine has",
    ),
    "absent_provider": errs(
        ONES + ", provider: TensorrtExecutionProvider, expect: {y: {fill: 2}}", "installed"
    ),
    "reloaded_with_external_weights": passes(
        "model: external/model.onnx, reload: true, level: extended, "
        "inputs: {x: {fill: 1}}, expect: {y: {fill: 32}}"
    ),
}


def write_data_set(folder, **tensors):
    folder.mkdir(parents=True)
    for stem, values in tensors.items():
        onnx.save_tensor(numpy_helper.from_array(np.float32(values)), folder / f"{stem}.pb")


@pytest.fixture(scope="module")
def results(module_project):
    root = module_project.path
    np.save(root / "row.npy", np.full((1, 3), 2.0))
    np.save(root / "integers.npy", np.full((2, 3), 2))
    (root / "damaged.npy").write_text("not an array")
    (root / "pointer.npz").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    np.savez_compressed(root / "deflated.npz", y=np.ones((2, 3)))
    whole = (root / "deflated.npz").read_bytes()
    (root / "deflated.npz").write_bytes(whole[:55] + b"\xff" * 8 + whole[63:])
    np.savez(root / "two.npz", a=[5.0, 7.0], b=[1, 1], sum=[6.0, 8.0], gap=[4.0, 6.0])
    np.savez(root / "three.npz", sum=[6.0, 8.0], gap=[4.0, 6.0], product=[5.0, 7.0])
    onnx.save_tensor(numpy_helper.from_array(np.float32([4, 6])), root / "gap.pb")
    given = {"input_0": [5, 7], "input_1": [1, 1], "output_0": [6, 8]}
    write_data_set(root / "sets/test_data_set_0", **given, output_1=[4, 6])
    write_data_set(root / "sets/test_data_set_1", **given, output_1=[4, 7])
    write_data_set(root / "short", **given)
    model = parse_graph("g (float[1,32] x, float[32,32] w) => (float[1,32] y) { y = MatMul(x, w) }")
    model.graph.input.pop()
    model.graph.initializer.append(numpy_helper.from_array(np.ones((32, 32), np.float32), "w"))
    (root / "external").mkdir()
    onnx.save(model, root / "external/model.onnx", save_as_external_data=True, location="weights")
    return run_cases(module_project, "golden", CASES, GRAPHS)


@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name):
    assert_verdict(results[name], CASES[name])


def test_equal_rows_get_a_remark(results):
    assert "rows that got mixed up" in results["one_row_stands_for_all"]["notes"][0]
    assert results["flat_values"]["notes"] == []


def test_a_reloaded_model_is_compared_too(results):
    assert results["reloaded_with_external_weights"]["metrics"]["compared"] == 2 * 32


def test_recording_writes_files_that_then_pass_and_is_never_a_pass_itself(project):
    np.savez(project.path / "two.npz", a=[5.0, 7.0], b=[1.0, 1.0], stale=[0])
    random = "graph: $double, inputs: {x: {shape: [2, 3], random: 7}}"
    recorded = {
        "npy": random + ", expect: {y: {file: new/y.npy, stride: 2}}",
        "pb": random + ", expect: y.pb",
        "npz": "graph: $two, inputs: two.npz, expect: two.npz",
        "shared_1": SIX + ", expect: {y: {file: shared.npz, array: file}}",
        "shared_2": "graph: $words, inputs: {x: {values: [é]}}, expect: {y: {file: shared.npz}}",
    }
    refused = {
        "nan": NAN + ", expect: refused.npy",
        "empty": EMPTY + ", expect: refused.npy",
        "shape": SIX + ", expect: {y: {shape: [1], file: refused.npy}}",
        "cache": SIX + f", expect: '{project.cache}/refused.npy'",
    }
    inline = {"inline": ONES + ", expect: {y: {fill: 2}}"}
    write_cases(project, "golden", recorded | refused | inline, GRAPHS)

    run = project.pytest("matrix.yaml", "--matrix-record")
    assert run.outcomes == dict.fromkeys(recorded, "skipped") | {
        "nan": "failed",
        "empty": "error",
        "shape": "failed",
        "cache": "error",
        "inline": "passed",
    }
    assert "recorded new/y.npy" in run.tests["npy"]["reason"]
    assert not list(project.path.parent.rglob("refused.npy"))
    assert sorted(np.load(project.path / "two.npz")) == ["a", "b", "gap", "sum"]
    assert np.load(project.path / "shared.npz")["file"].tolist() == [[2, 4, 6], [8, 10, 12]]

    write_cases(project, "golden", recorded, GRAPHS)
    run = project.pytest("matrix.yaml", env={"HARNESS_RECORD": "1"})  # only the flag records
    assert run.outcomes == dict.fromkeys(recorded, "passed")
