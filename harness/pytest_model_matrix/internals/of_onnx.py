"""onnx's generated protobuf module, read without `import onnx`.

That import spends most of a second registering number types with numpy. The classes here are the very
ones that `onnx` gives, so messages pass freely between code that uses either.
"""

import importlib.util
import runpy
from pathlib import Path
from typing import Any


def protobuf_classes() -> dict[str, Any]:
    package = importlib.util.find_spec("onnx")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'onnx'", name="onnx")
    return runpy.run_path(str(Path(package.origin).with_name("onnx_ml_pb2.py")))
