"""These run only where onnxruntime-openvino is installed in place of onnxruntime."""

import onnxruntime
import pytest
from support import models

OPENVINO = {"provider": "OpenVINOExecutionProvider", "provider_options": {"device_type": "CPU"}}

pytestmark = pytest.mark.skipif(
    OPENVINO["provider"] not in onnxruntime.get_available_providers(), reason="needs onnxruntime-openvino"
)


def test_hidden_kernels_fail_until_the_proof_is_waived(bench, deep):
    assert "say 'verify_int8: false'" in bench.compare(**deep.keys(**OPENVINO)).headline
    for _ in range(2):
        judged = bench.compare(**deep.keys(**OPENVINO, verify_int8=False))
        assert judged.failure is None
        assert not judged.metrics["fp32"]["cached"]


def test_products_left_to_the_cpu_fail(bench, deep):
    model = models.quantize_static(deep.fp32, bench / "operators.onnx", {"x": deep.images}, operators=True)
    judged = bench.compare(**deep.keys(**OPENVINO, verify_int8=False, quant_model=model))
    assert "did not take the whole model" in judged.headline
    assert "8 QLinearConv to the CPU" in judged.headline


def test_compare_holds_the_provider_against_the_cpu(bench, deep):
    keys = {"reference": deep.fp32, "dataset": deep.dataset, "batch_size": 25, **OPENVINO}
    assert bench.compare(**keys, model=deep.fp32, min_cosine=0.99).failure is None
    model = models.quantize_static(deep.fp32, bench / "operators.onnx", {"x": deep.images}, operators=True)
    assert "to the CPU" in (bench.compare(**keys, model=model).failure or bench.context.notes[0])
