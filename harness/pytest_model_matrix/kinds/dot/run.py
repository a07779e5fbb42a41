"""Running a `dot` test."""

import subprocess
from pathlib import Path

import graphviz

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.errors import Failure
from pytest_model_matrix.graphs.model_file import ModelFile, open_source
from pytest_model_matrix.kinds.dot import DotKeys
from pytest_model_matrix.kinds.dot.drawing import Drawing, tensor_types


def run(keys: DotKeys, context: Context) -> None:
    source = open_source(keys.model, keys.graph, context.out, as_outline=True)
    title = f"{source.file.name}, as stored"
    if keys.level is not None:
        context.stage("optimizing")
        title = f"{source.file.name} on {keys.provider}, level {keys.level}"
        optimized = context.out / "optimized.onnx"
        source.optimize(keys.at(keys.level), optimized, context.threads)
        source = ModelFile.read(optimized, as_outline=True)
    if not source.model.graph.node:
        raise Failure(f"there is nothing to draw: {source.file.name} has no nodes")

    context.stage("drawing")
    drawing = Drawing(source.model, tensor_types(source, keys.at("off")), title)
    file = context.out / "graph.dot"
    file.write_text(drawing.dot.source, encoding="utf-8")
    context.metrics.update(
        nodes=drawing.classes.total(), edges=drawing.edges, classes=dict(drawing.classes), dot=str(file)
    )
    if keys.format != "dot":
        context.stage("laying out with Graphviz (`format: dot` leaves that out)")
        _render(file, keys.format, context)
    if drawing.dangling:
        raise Failure(f"the graph is broken: nothing produces {', '.join(map(repr, drawing.dangling[:10]))}")


def _render(file: Path, picture_format: str, context: Context) -> None:
    picture = file.with_suffix(f".{picture_format}")
    try:
        graphviz.render("dot", filepath=file, outfile=picture)
    except graphviz.ExecutableNotFound:
        context.note(f"Graphviz is not installed, so there is no {picture.name}, only {file.name}")
        return
    except subprocess.CalledProcessError as error:
        raise Failure(f"Graphviz cannot draw {file}: {error.stderr.decode(errors='replace')}") from None
    if not picture.is_file() or not picture.stat().st_size:
        raise Failure(f"Graphviz wrote no picture for {file}")
    context.metrics["picture"] = str(picture)
