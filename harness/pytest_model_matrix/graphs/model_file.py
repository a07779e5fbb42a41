"""The model under test, from a file or from ONNX's text syntax, and the files made from it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx.parser

from pytest_model_matrix.errors import SetupError, suggest
from pytest_model_matrix.models.keys import RuntimeKeys
from pytest_model_matrix.models.onnx_files import load_model, load_outline
from pytest_model_matrix.models.proto import all_nodes
from pytest_model_matrix.models.sessions import Session, open_and_save

# onnx's own defaults are newer than onnxruntime takes.
_IR_VERSION = 10
_OPSETS = {"": 21, "ai.onnx.ml": 3}


@dataclass(frozen=True)
class ModelFile:
    file: Path
    model: onnx.ModelProto  # without its external weights

    @classmethod
    def read(cls, file: Path, *, as_outline: bool = False) -> "ModelFile":
        return cls(file, load_outline(file) if as_outline else load_model(file, weights=False))

    @property
    def inputs(self) -> dict[str, onnx.ValueInfoProto]:
        """Those that must be fed. An input that is also an initializer has a default."""
        defaults = {it.name for it in self.model.graph.initializer}
        return {it.name: it for it in self.model.graph.input if it.name not in defaults}

    @property
    def outputs(self) -> dict[str, onnx.ValueInfoProto]:
        return {it.name: it for it in self.model.graph.output}

    def compared_outputs(self, ignore: list[str]) -> list[str]:
        require_known(ignore, self.outputs, "output")
        names = [name for name in self.outputs if name not in ignore]
        if not names:
            raise SetupError("nothing was compared: the model has no output that is not ignored")
        return names

    def optimize(self, runtime: RuntimeKeys, file: Path, threads: int) -> Session:
        """Open the model, and write to `file` the graph as that session runs it."""
        return open_and_save(self.file, self.model, runtime, file, threads)


def open_source(model: str | None, graph: str | None, out: Path, *, as_outline: bool = False) -> ModelFile:
    """A graph given as text is saved in `out`, so that everything after this deals with files."""
    if model is not None:
        return ModelFile.read(Path(model), as_outline=as_outline)
    source = ModelFile(out / "graph.onnx", parse_graph(graph or ""))
    source.file.write_bytes(source.model.SerializeToString())
    return source


def parse_graph(text: str) -> onnx.ModelProto:
    try:
        model = onnx.parser.parse_model(text)
    except onnx.parser.ParseError as error:
        (detail,) = error.args
        detail = detail.decode(errors="replace") if isinstance(detail, bytes) else detail
        raise SetupError(f"'graph' is not in ONNX's text syntax: {detail}") from None
    model.ir_version = model.ir_version or _IR_VERSION
    used = {"", *(node.domain for node in all_nodes(model.graph))}
    for domain in sorted(used - {it.domain for it in model.opset_import}):
        model.opset_import.add(domain=domain, version=_OPSETS.get(domain, 1))
    if problem := validity_problem(model):
        raise SetupError(f"'graph' is not a valid graph: {problem}")
    return model


def validity_problem(model: onnx.ModelProto | Path) -> str | None:
    """What ONNX's checker objects to. It holds declared shapes to inferred ones, as onnxruntime does not."""
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return " ".join(str(error).split())
    return None


def require_known(names: Iterable[str], known: Collection[str], what: str) -> None:
    for name in names:
        if name not in known:
            listing = f"its {what}s: {', '.join(known) or 'none'}"
            raise SetupError(f"the model has no {what} {name!r}{suggest(name, known)}\n\n  {listing}")
