"""What the exporters share: an ONNX graph built from a checkpoint, and their command line."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from safetensors import SafetensorError
from safetensors.numpy import load_file


class Builder:
    """Collects nodes and constants. A node's output has the node's name, which is returned."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self.graph = onnx.GraphProto(name="classifier")
        self.used: set[str] = set()

    def has(self, prefix: str) -> bool:
        return any(key.startswith(f"{prefix}.") for key in self.weights)

    def weight(self, key: str) -> np.ndarray:
        if key not in self.weights:
            raise ValueError(f"it has no tensor '{key}', so it is not a model that this script exports")
        self.used.add(key)
        return self.weights[key].astype(np.float32, copy=False)

    def parameters(self, module: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weight(f"{module}.weight"), self.weight(f"{module}.bias")

    def input(self, name: str, element_type: int, shape: list[int | str]) -> str:
        self.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type, shape))
        return name

    def add(self, op: str, name: str, *operands: str | np.ndarray | np.generic, **attributes: object) -> str:
        """Add a node. An operand is the name of a tensor, or a NumPy value that becomes a constant."""
        inputs = []
        for position, operand in enumerate(operands):
            if isinstance(operand, str):
                inputs.append(operand)
            else:
                inputs.append(f"{name}/input{position}")
                self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand), inputs[-1]))
        self.graph.node.append(onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def logits(self, x: str, module: str) -> None:
        """End the graph with the linear layer `module`."""
        weight, bias = self.parameters(module)
        self.add("Gemm", "head/classifier", x, weight, bias, transB=1)
        self.graph.node[-1].output[0] = "logits"
        output = onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["batch", len(bias)])
        self.graph.output.append(output)

    def model(self) -> onnx.ModelProto:
        # A relative of the model can have all of its tensors and more, and would export wrongly.
        for key in sorted(self.weights.keys() - self.used):
            if self.weights[key].dtype.kind == "f":
                raise ValueError(f"its tensor '{key}' has no place in the model that this script exports")
        opset = onnx.helper.make_opsetid("", 17)
        return onnx.helper.make_model(self.graph, opset_imports=[opset], ir_version=8)


def main(build: Callable[[Builder], None], description: str) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("checkpoint", type=Path, help="a model.safetensors file")
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    arguments = parser.parse_args()
    try:
        builder = Builder(load_file(arguments.checkpoint))
        build(builder)
        onnx.save(builder.model(), arguments.output)
    except (OSError, SafetensorError, ValueError) as error:
        raise SystemExit(f"cannot export {arguments.checkpoint}: {error}") from None
