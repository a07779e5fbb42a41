import numpy as np
import pytest
from support.verdicts import assert_verdict, errs, fails, passes, run_cases

from pytest_model_matrix.errors import Failure
from pytest_model_matrix.graphs.agreement import Agreement
from pytest_model_matrix.graphs.backends import open_backend
from pytest_model_matrix.graphs.feeds import random_feeds
from pytest_model_matrix.graphs.model_file import open_source
from pytest_model_matrix.kinds.parity import ParityKeys
from pytest_model_matrix.models.keys import RuntimeKeys

GRAPHS = {
    "product": "g (float[N,64] a, float[64,5] b) => (float[N,5] y) { y = MatMul(a, b) }",
    "fusable": "g (float[1,2,5,5] x, float[2,2,3,3] w) => (float[1,2,3,3] y) { c = Conv(x, w) y = Relu(c) }",
    "log": "g (float[16] x) => (float[16] y) { y = Log(x) }",
    "zeros": "g (float[4] x) => (float[4] y, float[4] z) { y = Neg(x) z = Sub(x, x) }",
    "noise": "g (float[64] x) => (float[64] y) { y = RandomUniformLike<seed=1.0>(x) }",
    "mixed": """
        g (int64[8] i, string[8] s, bool[8] b) => (int64[8] j, string[8] t, bool[8] c) {
          j = Mul(i, i) t = Identity(s) c = Not(b)
        }""",
    "old_qdq": """
        <opset_import: ["": 13]>
        g (int8[4,2] x) => (float[4,2] y) <float[2] s = {0.5, 2}> { y = DequantizeLinear(x, s) }""",
    "lookup": "g (float[2] table, int64[9] ids) => (float[9] y) { y = Gather(table, ids) }",
    "bert": """
        g (int64[N,T] attention_mask, int64[N,T] token_type_ids, float[2] table) => (float[N,T] y) <
          int64[1] tokens = {1}
        > {
          segments = Gather(table, token_type_ids) kept = Gather(table, attention_mask)
          mask = Cast<to=1>(attention_mask) length = ReduceSum(mask, tokens)
          both = Add(segments, kept) y = Div(both, length)
        }""",
    "lengths": """
        g (float[4,1,3] x, float[1,2,3] w, float[1,2,2] r) => (float[4,1,1,2] y) <int32[1] lengths = {2}> {
          y = RNN<hidden_size=2>(x, w, r, "", lengths)
        }""",
    "contrib": "g (float[4] x) => (float[4] y) { y = com.microsoft.FastGelu(x) }",
    "misdeclared": "g (float[4] x) => (float[5] y) { y = Relu(x) }",
    "unparsable": "g (float[4] x) => (float[4] y) { y = Relu(x }",
}
CASES = {
    "agrees": passes("graph: $product, dims: {N: 7}"),
    "levels_that_differ": passes("graph: $fusable, reference: {level: off}"),
    "levels_that_run_the_same_nodes": errs("graph: $product, reference: {level: off}", "with itself"),
    "disagrees": fails("graph: $noise", "y has a relative error of", "worst: y[", "inputs.npz"),
    "absolute_limit": fails("graph: $noise, max_relative_error: 0.99, max_absolute_error: 0.1", "absolute"),
    "reference_with_nan": errs("graph: $log", "NaN or infinity"),
    "range_of_inputs": passes("graph: $log, inputs: {x: {low: 0.1, high: 5}}"),
    "all_zero_reference": errs("graph: $zeros", "'z'", "all zeros"),
    "ignored_output": passes("graph: $zeros, ignore: [z]"),
    "every_output_ignored": errs("graph: $zeros, ignore: [y, z]", "nothing was compared"),
    "empty_reference": errs("graph: $product, dims: {N: 0}", "is empty"),
    "unknown_axis": errs("graph: $product, dims: {batch: 2}", "no named dimension 'batch'"),
    "integers_strings_and_booleans": passes("graph: $mixed"),
    "quantized_before_opset_19": passes("graph: $old_qdq"),
    "inputs_that_do_not_suit": errs("graph: $lookup", "it was fed table [2], ids [9]"),
    "range_of_indices": passes("graph: $lookup, inputs: {ids: {high: 1}}"),
    "masks_and_segments_are_0_or_1": passes("graph: $bert, dims: {N: 40}"),
    "evaluator_is_blamed_for_lengths": fails("graph: $lengths", "(which ignores sequence_lens)"),
    "provider_that_takes_no_node": fails("graph: $product, backend: AzureExecutionProvider", "Azure"),
    "operator_unknown_to_the_evaluator": errs("graph: $contrib", "evaluator cannot run", "FastGelu"),
    "wrongly_declared_shape": errs("graph: $misdeclared", "not a valid graph"),
    "syntax_error": errs("graph: $unparsable", "text syntax", "line: 1"),
}


@pytest.fixture(scope="module")
def results(module_project):
    return run_cases(module_project, "parity", CASES, GRAPHS)


@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name):
    assert_verdict(results[name], CASES[name])


def test_every_iteration_is_compared(results):
    assert results["agrees"]["metrics"]["compared"] == 3 * 7 * 5


def test_inputs_are_repeatable_signed_and_never_equal(tmp_path):
    keys = ParityKeys(graph="g (float[32] a, float[32] b) => (float[32] y) { y = Sub(a, b) }")
    source = open_source(None, keys.graph, tmp_path)

    def drawn(keys):
        return [tuple(array) for feed in random_feeds(source, keys) for array in feed.values()]

    assert drawn(keys) == drawn(keys)
    assert len({*drawn(keys), *drawn(ParityKeys(graph=keys.graph, seed=1))}) == 12
    assert all(min(values) < 0 < max(values) for values in drawn(keys))


@pytest.mark.parametrize(
    ("actual", "reference", "words"),
    [
        (np.float32([1, np.nan]), np.float32([1, 2]), "NaN"),
        (np.ones((1, 3)), np.ones((2, 3)), "shape"),
        (np.float64([1]), np.float32([1]), "type"),
        (np.int64([2**60 + 1]), np.int64([2**60]), "must be equal"),
        (np.uint8([0, 200]), np.uint8([255, 200]), "relative error"),
        (np.array(["a"]), np.array(["b"]), "must be equal"),
        ([np.ones(1)], [np.ones(1), np.ones(1)], "1 tensors, not 2"),
        ([{"cat": 1.0}], [{"dog": 1.0}], "keys"),
    ],
)
def test_no_tolerance_excuses(actual, reference, words):
    with pytest.raises(Failure, match=words):
        Agreement(["y"], 0.1, None).check([{"y": actual}], [{"y": reference}], "differs")


def pooled(node, x, runtime, folder):
    text = f"g (float{list(x.shape)} x) => (float[{','.join('?' * x.ndim)}] y) {{ y = {node}(x) }}"
    return open_backend(open_source(None, text, folder), runtime, 1).run({"x": x})["y"]


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("AveragePool<kernel_shape=[3], strides=[2], ceil_mode=1, count_include_pad=1>", [-2, -3.5]),
        ("AveragePool<kernel_shape=[3], strides=[3], ceil_mode=1>", [-2, -4]),
        ("AveragePool<kernel_shape=[2], strides=[2], pads=[1,1], count_include_pad=1>", [-0.5, -2.5, -2]),
        ("AveragePool<kernel_shape=[2], strides=[2], pads=[1,1]>", [-1, -2.5, -4]),
        ("MaxPool<kernel_shape=[3], pads=[1,1]>", [-1, -1, -2, -3]),
        ("MaxPool<kernel_shape=[2], dilations=[2]>", [-1, -2]),
    ],
)
def test_the_evaluator_pools_by_the_definition(tmp_path, node, expected):
    assert pooled(node, np.float32([[[-1, -2, -3, -4]]]), None, tmp_path).ravel().tolist() == expected


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "padding",
    ['auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"', 'auto_pad="VALID"', "pads=[1,0,2,0,1,1], ceil_mode=1"],
)
def test_the_evaluator_pools_as_onnxruntime_does(tmp_path, op, padding):
    node = f"{op}<kernel_shape=[2,3,4], strides=[1,2,3], {padding}>"
    x = np.random.default_rng(0).standard_normal((2, 3, 5, 6, 7), np.float32)
    ours, theirs = (pooled(node, x, runtime, tmp_path) for runtime in (None, RuntimeKeys()))
    np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)
