"""From a Paddle model to ONNX files in the cache, once for each content."""

from pathlib import Path

import numpy as np

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.models.onnx_files import write_model
from pytest_model_matrix.models.paddle import FAKE_QUANT, PLAIN_QDQ, Conversion, PaddleFiles, paddle_files
from pytest_model_matrix.models.paddle.fake_quant import unify_quantization
from pytest_model_matrix.models.paddle.fusion import fuse
from pytest_model_matrix.models.paddle.integer_convolutions import unranged_convolutions, use_conv_integer
from pytest_model_matrix.models.paddle.ops import translate
from pytest_model_matrix.models.paddle.reader import read_program
from pytest_model_matrix.models.paddle.rounding import FAKE_ROUNDING
from pytest_model_matrix.models.paddle.writer import tensor
from pytest_model_matrix.models.proto import ModelProto
from pytest_model_matrix.models.sessions import open_session


def run(keys: Conversion, context: Context) -> None:
    files, cache, unsigned_weights = paddle_files(keys.path), context.cache, signed_weights_saturate()
    sources = [files.program, files.params] if files.params else [files.program.parent]
    contents = [cache.digest(source) for source in sources if source.exists()]
    key = [cache.code_digest(), files.name, contents, unsigned_weights]
    context.stage(f"converting {keys.path}")
    folder = cache.computed(
        "models", key, lambda out: convert(files, out, unsigned_weights=unsigned_weights), files.name
    )
    context.metrics["path"] = str(folder / f"{files.name}.onnx")


def convert(files: PaddleFiles, folder: Path, *, unsigned_weights: bool) -> Path:
    """Write the model into `folder`, beside its other forms, and return its file."""

    def write(model: ModelProto, form: str) -> Path:
        file = folder / f"{files.name}{form}"
        write_model(model, file)
        return file

    try:
        program = read_program(files)
        unify_quantization(program)
        model = translate(program)
        if program.quantized or any(op.type == FAKE_ROUNDING for op in program.ops):
            write(model, FAKE_QUANT)
            fuse(program)
            model = translate(program, unsigned_weights=unsigned_weights)
            if unranged_convolutions(model.graph):
                write(model, PLAIN_QDQ)
                use_conv_integer(model.graph)
    except SetupError as error:
        raise SetupError(f"cannot convert the Paddle model {files.program}: {error}") from None
    return write(model, ".onnx")


def signed_weights_saturate() -> bool:
    """Whether this CPU adds pairs of uint8 by int8 products in 16 bits, as x86 without VNNI does.

    Paddle's weights use all 8 bits, so there they must be stored unsigned. Elsewhere that is slower.
    """
    x, weights = np.full((16, 16), 255, np.uint8), np.full((16, 16), 127, np.int8)
    model = ModelProto(ir_version=8)
    model.opset_import.add(version=17)
    model.graph.node.add(op_type="MatMulInteger", input=["x", "weights"], output=["y"])
    model.graph.initializer.extend([tensor("x", x), tensor("weights", weights)])
    model.graph.output.add(name="y")
    sums = open_session(model.SerializeToString()).run({})["y"]
    return bool((sums != x.astype(np.int32) @ weights).any())
