import pytest
from support.verdicts import assert_verdict, errs, fails, passes, run_cases

PASSES = """
    import onnx

    def drop_identity(model):
        del model.graph.node[0]
        model.graph.node[0].input[0] = "x"

    def drop_relu(model):
        model.graph.node[-1].op_type = "Identity"
        return model

    def rename_output(model):
        model.graph.node[-1].output[0] = model.graph.output[0].name = "z"

    def disconnect(model):
        del model.graph.node[0]

    def nudge_scale(model):
        scale = next(it for it in model.graph.initializer if it.name == "s")
        scale.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(scale) * 1.01, "s"))

    def return_graph(model):
        return model.graph

    def throw(model):
        raise KeyError("no such rule")
"""
GRAPHS = {
    "layer": """
        g (float[1,2,5,5] x, float[2,2,3,3] w) => (float[1,2,3,3] y) <float k = {1.5}> {
          [copy] same = Identity(x)
          [scale] scaled = Mul(same, k)
          [conv] c = Conv<kernel_shape=[3,3]>(scaled, w)
          y = Relu(c)
        }""",
    "qdq": """
        g (float[8,4] x) => (float[8,2] y)
        <float s = {0.01}, float ws = {0.02}, uint8 z = {128},
         uint8[4,2] w = {100,150,120,160,140,90,110,135}> {
          q = QuantizeLinear(x, s, z)
          d = DequantizeLinear(q, s, z)
          dw = DequantizeLinear(w, ws, z)
          m = MatMul(d, dw)
          mq = QuantizeLinear(m, s, z)
          y = DequantizeLinear(mq, s, z)
        }""",
    "branch": """
        g (float[2] x, bool c) => (float[2] y) {
          y = If(c) <then_branch = t () => (float[2] a) { k = Constant<value_float=2.0>() a = Mul(x, k) },
                     else_branch = e () => (float[2] b) { b = Neg(x) }>
        }""",
    "no_kernel": """
        <opset_import: ["": 22]>
        g (bfloat16[1,1,3] x, bfloat16[1,1,1] w) => (bfloat16[1,1,3] y) {
          same = Identity(x)
          y = Conv(same, w)
        }""",
}
DROP = "graph: $layer, passes: passes.py:drop_identity"
ONE_GONE = "expect: {removed: 1}"

CASES = {
    "own_pass": passes(
        DROP + ", expect: {removed: [copy], ops: {Identity: 0, Conv: 1}, nodes: {"
        "scale: {op: Mul, inputs: {0: x}, constants: {B: 1.5}}, y: {inputs: {X: conv}}, "
        "Conv: {attributes: {kernel_shape: [3, 3], group: 1, auto_pad: NOTSET}}}}"
    ),
    "own_pass_then_optimizer": passes(
        "graph: $layer, passes: [passes.py:drop_identity, extended], "
        "expect: {ops: {com.microsoft.FusedConv: 1, Conv: 0}, nodes: {y: {attributes: {activation: Relu}}}}"
    ),
    "integer_kernels": passes("graph: $qdq, passes: extended, expect: {ops: {QLinearMatMul: 1, MatMul: 0}}"),
    "own_pass_gets_no_allowance_for_rounding": fails(
        "graph: $qdq, passes: [extended, passes.py:nudge_scale], expect: {ops: {MatMul: 0}}",
        "passes.py:nudge_scale changed the result",
    ),
    "subgraphs_count": passes("graph: $branch, expect: {ops: {Neg: 1}, nodes: {a: {constants: {1: 2}}}}"),
    "wrong_count": fails(DROP + ", expect: {ops: {Relu: 0}}", "Relu: 1 in the graph, expected 0"),
    "misspelt_op": fails(DROP + ", expect: {ops: {Cnov: 0}}", "did you mean 'Conv'"),
    "wrong_number_removed": fails(DROP + ", expect: {removed: 2}", "removed 1 of 4 nodes, expected 2"),
    "not_removed": fails(DROP + ", expect: {removed: [conv]}", "conv was not removed"),
    "removed_but_never_there": fails(DROP + ", expect: {removed: [kopy]}", "no node 'kopy'", "'copy'"),
    "deleted_node": fails(DROP + ", expect: {nodes: {copy: {op: Identity}}}", "the passes removed it"),
    "no_node_of_that_type": fails(DROP + ", expect: {nodes: {Gemm: {attributes: {alpha: 1}}}}", "no node"),
    "every_mistake_is_listed": fails(
        DROP + ", expect: {nodes: {y: {op: Tanh}, conv: {attributes: {kernel_shape: 3, grup: 1}}, "
        "scale: {constants: {A: 1, B: 1.501, C: 1}, inputs: {A: same}}}}",
        "y: its op type is Relu, expected Tanh",
        "kernel_shape is [3, 3], expected 3",
        "no attribute 'grup'",
        "the input A ('x') is not a constant",
        "the input B is 1.5, expected 1.501",
        "no input 'C'",
        "the input A is 'x', expected 'same'",
    ),
    "changed_result": fails(
        "graph: $layer, passes: [passes.py:drop_identity, passes.py:drop_relu, basic], "
        "expect: {ops: {Relu: 0}}",
        "passes.py:drop_relu changed the result",
    ),
    "wrong_structure_and_result": fails(
        "graph: $layer, passes: passes.py:drop_relu, " + ONE_GONE, "removed 0", "changed the result"
    ),
    "all_zero_result": errs(DROP + ", inputs: {w: {fill: 0}}, " + ONE_GONE, "all zeros"),
    "renamed_output": fails("graph: $layer, passes: passes.py:rename_output, " + ONE_GONE, "['y'] to ['z']"),
    "broken_graph": fails("graph: $layer, passes: passes.py:disconnect, " + ONE_GONE, "cannot load"),
    "broken_graph_that_is_not_run": fails(
        "graph: $layer, passes: passes.py:disconnect, skip_run: too slow, " + ONE_GONE, "invalid graph"
    ),
    "wrong_return": fails("graph: $layer, passes: passes.py:return_graph, " + ONE_GONE, "GraphProto"),
    "pass_raises": fails("graph: $layer, passes: passes.py:throw, " + ONE_GONE, "no such rule"),
    "missing_pass": errs("graph: $layer, passes: passes.py:drop_rellu, " + ONE_GONE, "'drop_relu'"),
    "no_kernel": fails("graph: $no_kernel, passes: passes.py:drop_identity, " + ONE_GONE, "run_on: onnx"),
    "no_kernel_and_says_so": passes(
        "graph: $no_kernel, passes: passes.py:drop_identity, skip_run: no bfloat16 Conv, " + ONE_GONE
    ),
}


@pytest.fixture(scope="module")
def results(module_project):
    module_project.write("passes.py", PASSES)
    return run_cases(module_project, "graph", CASES, GRAPHS)


@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name):
    assert_verdict(results[name], CASES[name])


def test_a_graph_that_was_not_run_says_why(results):
    assert results["no_kernel_and_says_so"]["notes"] == ["the graph was not run: no bfloat16 Conv"]


def test_a_pass_that_raises_is_named_and_only_its_own_frames_are_shown(results):
    (reason,) = (it["reason"] for it in results.values() if "no such rule" in (it["reason"] or ""))
    assert reason.startswith("passes.py:throw raised KeyError: 'no such rule'")
    assert reason.count('File "') == 1
