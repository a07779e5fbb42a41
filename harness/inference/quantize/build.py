"""The steps from a float model to a quantized one."""

import logging

from harness.errors import Failure
from harness.inference.proto import GraphProto, ModelProto, NodeProto, TensorProto, all_nodes
from harness.inference.quantize.calibration import calibrate
from harness.inference.quantize.job import Job
from harness.inference.quantize.prepare import PRODUCTS, is_quantized, load_float_model, prepare
from harness.inference.quantize.selection import allowed_op_types, choose_nodes


def quantize(job: Job) -> ModelProto:
    keys = job.keys
    model = load_float_model(job)
    op_types = allowed_op_types(model.graph, job)
    model = prepare(model, job)
    nodes = choose_nodes(model.graph, op_types, job)
    if not nodes:
        raise _nothing_quantized(job)
    if keys.method == "dynamic":
        _require_float32_weights(model.graph, nodes, job)
    ranges = calibrate(model, nodes, job) if keys.method == "static" else {}

    job.stage(f"quantizing {job.model_name}")
    from harness.inference.quantize import methods  # a second of imports, which a mistake above is spared

    logging.getLogger().addFilter(_is_worth_logging)
    try:
        match keys.method:
            case "static":
                model = methods.static(model, nodes, keys, ranges)
            case "dynamic":
                model = methods.dynamic(model, nodes, keys)
            case "weights":
                model = methods.weights_only(model, nodes, keys)
    except (ValueError, RuntimeError, TypeError, AssertionError) as error:
        raise Failure(f"onnxruntime cannot quantize {job.model_name}: {error}") from None
    if not any(map(is_quantized, all_nodes(model.graph))):
        raise _nothing_quantized(job)
    return model


def _require_float32_weights(graph: GraphProto, nodes: list[NodeProto], job: Job) -> None:
    """The dynamic quantizer takes float16 too, and makes of it a model that does not load."""
    halves = {it.name for it in graph.initializer if it.data_type == TensorProto.FLOAT16}
    for node in nodes:
        if node.op_type in (*PRODUCTS, "LSTM") and halves.intersection(node.input):
            raise Failure(
                f"{job.model_name} has float16 weights, at {node.name!r}: quantize the float32 model"
            )


def _is_worth_logging(record: logging.LogRecord) -> bool:
    # The quantizer warns of every weight that it finds already quantized.
    return "_DequantizeLinear_Output. Skip to quantize" not in record.getMessage()


def _nothing_quantized(job: Job) -> Failure:
    keys = job.keys
    limits = [key for key in ("ops_to_quantize", "nodes_to_skip") if getattr(keys, key)]
    within = f", within {' and '.join(limits)}" if limits else ""
    return Failure(f"the method {keys.method!r} found no node of {job.model_name} to quantize{within}")
