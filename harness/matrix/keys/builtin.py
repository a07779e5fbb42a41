"""The kinds that come with the package."""

from harness.matrix.keys.command import CommandKeys, ScriptKeys
from harness.matrix.keys.comparison import Quant2Keys, QuantKeys
from harness.matrix.keys.dot import DotKeys
from harness.matrix.keys.golden import GoldenKeys
from harness.matrix.keys.graph import GraphKeys
from harness.matrix.keys.parity import ParityKeys
from harness.matrix.keys.save import SaveKeys
from harness.matrix.kind import Kind

_WARMING = "harness.inference.warming"
_COMPARISON = (
    _WARMING,
    "harness.kinds.comparison",
    *(f"harness.inference.datasets.{reader}" for reader in ("npz", "image_bin", "tensor_lines")),
    "encodings.cp437",  # for the names in an npz
)

BUILTIN_KINDS = [
    Kind("command", CommandKeys, None),
    Kind("script", ScriptKeys, None),
    Kind("quant", QuantKeys, "harness.kinds.comparison:run", _COMPARISON),
    Kind("quant2", Quant2Keys, "harness.kinds.comparison:run", _COMPARISON),
    Kind("nlp", Quant2Keys, "harness.kinds.comparison:run", _COMPARISON),
    Kind("save", SaveKeys, "harness.kinds.save:run", (_WARMING, "harness.kinds.save")),
    Kind("dot", DotKeys, "harness.kinds.dot:run", preload=("harness.kinds.dot",)),
    Kind("golden", GoldenKeys, "harness.kinds.golden:run", preload=(_WARMING, "harness.kinds.golden")),
    Kind("parity", ParityKeys, "harness.kinds.parity:run", preload=(_WARMING, "harness.kinds.parity")),
    # Users' passes are mostly written on onnx_ir, whose import costs ten times as much as a small test.
    Kind("graph", GraphKeys, "harness.kinds.graph:run", preload=(_WARMING, "harness.kinds.graph", "onnx_ir")),
]
