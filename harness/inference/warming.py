"""Imported before forking, so that onnxruntime builds its tables of kernels once, and not in every test.

A session with one thread starts no pool, so the parent stays safe to fork.
"""

from harness.inference.constants import add_input
from harness.inference.proto import ModelProto
from harness.inference.sessions import open_session

_model = ModelProto(ir_version=8)
_model.opset_import.add(version=17)
_model.graph.node.add(op_type="Relu", input=["x"], output=["y"])
add_input(_model.graph, "x")
_model.graph.output.add(name="y")
open_session(_model.SerializeToString())
