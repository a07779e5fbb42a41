"""onnxruntime's native module, and the classes behind its quantizers.

Its `quantize_static` and `quantize_dynamic` write beside their input, and save and load the model several
times over, which these classes do not. They take a second to import, so each function imports its own.
"""

from typing import TYPE_CHECKING, Any

from onnxruntime.capi import onnxruntime_pybind11_state as native

if TYPE_CHECKING:
    from onnx import ModelProto

# They share no base class.
NATIVE_ERRORS = [it for it in vars(native).values() if isinstance(it, type) and issubclass(it, Exception)]


def operator_schemas() -> list[Any]:
    """Those of onnxruntime's own operators as well as ONNX's."""
    return list(native.get_all_operator_schema())


def quantize_to_qdq(model: "ModelProto", extremes: dict[str, Any], **arguments: Any) -> "ModelProto":
    """The model must have its types inferred, as for `quantize_dynamically`."""
    from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData
    from onnxruntime.quantization.qdq_quantizer import QDQQuantizer
    from onnxruntime.quantization.quant_utils import add_infer_metadata

    add_infer_metadata(model)
    ranges = TensorsData(CalibrationMethod.MinMax, extremes)
    result: ModelProto = QDQQuantizer(model, tensors_range=ranges, **arguments).quantize_model()
    return result


def quantize_dynamically(model: "ModelProto", **arguments: Any) -> "ModelProto":
    from onnxruntime.quantization.onnx_quantizer import ONNXQuantizer
    from onnxruntime.quantization.quant_utils import QuantizationMode, add_infer_metadata

    add_infer_metadata(model)
    mode = QuantizationMode.IntegerOps
    quantizer = ONNXQuantizer(model, mode=mode, static=False, tensors_range=None, **arguments)
    result: ModelProto = quantizer.quantize_model()
    return result


def split_gemms(model: "ModelProto") -> None:
    """Make each Gemm a MatMul, named NAME_MatMul, and an Add."""
    from onnxruntime.quantization.onnx_model import ONNXModel

    ONNXModel(model).replace_gemm_with_matmul()


def sort_nodes(model: "ModelProto") -> "ModelProto":
    from onnxruntime.quantization.onnx_model import ONNXModel

    ONNXModel(model).topological_sort()
    return model
