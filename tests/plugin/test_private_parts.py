"""Each private part of another library that we lean on is still where it was."""

import numpy as np
import onnx
import onnxruntime
import onnxruntime.quantization
import pytest

from pytest_model_matrix import machine
from pytest_model_matrix.internals import of_onnx, of_onnxruntime
from pytest_model_matrix.models.proto import ModelProto

LAYER = """<ir_version: 8, opset_import: ["": 17]>
layer (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { [product] y = Gemm(x, w) }"""


def quantizer_arguments(node):
    kinds = onnxruntime.quantization.QuantType
    return {
        "per_channel": False,
        "reduce_range": False,
        "weight_qType": kinds.QInt8,
        "activation_qType": kinds.QUInt8,
        "nodes_to_quantize": [node],
        "nodes_to_exclude": [],
        "extra_options": {},
        "op_types_to_quantize": ["Gemm", "MatMul"],
    }


def ops(model):
    return [node.op_type for node in of_onnxruntime.sort_nodes(model).graph.node]


def test_the_generated_classes_are_those_of_onnx():
    assert of_onnx.protobuf_classes()["ModelProto"] is ModelProto is onnx.ModelProto


def test_onnxruntime_names_its_errors_schemas_and_binaries():
    with pytest.raises(tuple(of_onnxruntime.NATIVE_ERRORS)):
        onnxruntime.InferenceSession(b"no model")
    assert {"Conv", "QGemm"} <= {schema.name for schema in of_onnxruntime.operator_schemas()}
    assert machine.runtime_binaries()


def test_the_classes_behind_the_quantizers_take_a_model_in_memory():
    split = onnx.parser.parse_model(LAYER)
    of_onnxruntime.split_gemms(split)
    assert [node.name for node in split.graph.node] == ["product_MatMul"]

    extremes = dict.fromkeys("xy", (np.float32(0), np.float32(9)))
    arguments = quantizer_arguments("product")
    assert (
        ops(of_onnxruntime.quantize_to_qdq(onnx.parser.parse_model(LAYER), extremes, **arguments))[-1]
        == "DequantizeLinear"
    )
    arguments = quantizer_arguments("product_MatMul")
    assert "MatMulInteger" in ops(
        of_onnxruntime.quantize_dynamically(onnx.parser.parse_model(LAYER), **arguments)
    )


def test_pytest_has_the_parts_that_we_call(project):
    project.write("conftest.py", "dropped = []\ndef pytest_deselected(items): dropped.extend(items)")
    project.write(
        "test_parts.py",
        """
        import os
        import pytest
        from pytest_model_matrix.internals import of_pytest

        from conftest import dropped

        def test_left_out(): ...

        @pytest.mark.skipif(False, reason="")
        @pytest.mark.xfail(False, reason="")
        def test_parts(request):
            item, config = request.node, request.config
            assert of_pytest.evaluate_skip_marks(item) is of_pytest.evaluate_xfail_marks(item) is None
            of_pytest.take_back_deselection(config, dropped)
            with of_pytest.uncaptured(config):
                of_pytest.end_terminal_line(config)
                os.write(1, b"uncaptured" + bytes([10]))
            of_pytest.forget_xfail_marker(item)
            assert of_pytest.last_stepwise_failure(config) is None
        """,
    )
    run = project.pytest("-k", "not left_out")
    assert run.code == 0, run.out
    assert "\nuncaptured\n" in run.out
    assert "1 passed in" in run.out


def test_xdist_keeps_a_group_together_and_does_not_repeat_a_test_that_killed_its_worker(project):
    project.write(
        "test_dies.py",
        "import os\ndef test_dies():\n    open('deaths', 'a', buffering=1).write('x\\n')\n    os._exit(1)",
    )
    project.write("matrix.yaml", "tests: {a: {command: ['true']}, b: {command: ['true'], needs: a}}")
    run = project.pytest("-n", "2")
    assert run.outcomes == {"test_dies.py::test_dies": "crashed", "a": "passed", "b": "passed"}
    assert run.tests["a"]["slot"] == run.tests["b"]["slot"]
    assert (project.path / "deaths").read_text() == "x\n"
