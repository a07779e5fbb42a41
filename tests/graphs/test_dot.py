import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest
from support.verdicts import assert_verdict, errs, fails, passes, run_cases

from pytest_model_matrix.child.context import Context
from pytest_model_matrix.graphs.model_file import parse_graph
from pytest_model_matrix.kinds.dot import DotKeys
from pytest_model_matrix.kinds.dot.run import run

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")

SVG = "{http://www.w3.org/2000/svg}"
NAMES = ['<b>&amp; "x" </font>>', "a\\Nb\\G\\", "n1 -> n2; {node}", "port:0 größe 层", "[x] 'y'"]
GRAPHS = {
    "qdq": """
        g (float[N,2] x) => (float[N,2] y) <float s = {0.5}, uint8 z = {128}, uint8[2,2] w = {1,2,3,4}> {
          q = QuantizeLinear(x, s, z)
          d = DequantizeLinear(q, s, z)
          dw = DequantizeLinear(w, s, z)
          m = MatMul(d, dw)
          mq = QuantizeLinear(m, s, z)
          md = DequantizeLinear(mq, s, z)
          gelu = com.microsoft.Gelu(md)
          y = Mul(gelu, gelu)
        }""",
    "branch": """
        g (float[2] x, bool c) => (float[2] y) {
          y = If(c) <then_branch = t () => (float[2] a) { a = Relu(x) },
                     else_branch = e () => (float[2] a) { a = Neg(x) }>
        }""",
}
CASES = {
    "stored": passes("graph: $qdq"),
    "running": passes("graph: $qdq, level: extended"),
    "subgraphs": passes("graph: $branch, format: pdf"),
    "large": passes("model: large.onnx"),
    "odd_names": passes("model: names.onnx"),
    "broken": fails("model: broken.onnx", "nothing produces 'lost'"),
    "no_nodes": fails("model: empty.onnx", "nothing to draw"),
    "not_a_model": errs("model: matrix.yaml", "not an ONNX model"),
}


@pytest.fixture(scope="module")
def results(module_project):
    model = parse_graph("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    for name in [*NAMES, "bell\a\n", "long" * 9000]:
        model.graph.node.append(onnx.helper.make_node("Neg", [model.graph.node[-1].output[0]], [name]))
    onnx.save(model, module_project.path / "names.onnx")
    chain = "  ".join(f"t{number + 1} = Relu(t{number})" for number in range(201))
    onnx.save(
        parse_graph(f"g (float[2] t0) => (float[2] t201) {{ {chain} }}"), module_project.path / "large.onnx"
    )
    model.graph.node[0].input[0] = "lost"
    onnx.save(model, module_project.path / "broken.onnx")
    del model.graph.node[:]
    onnx.save(model, module_project.path / "empty.onnx")
    return run_cases(module_project, "dot", CASES, GRAPHS)


def source_of(result):
    return Path(result["metrics"]["dot"]).read_text(encoding="utf-8")


def picture_of(result):
    return ElementTree.parse(result["metrics"]["picture"])


@pytest.mark.parametrize("name", CASES)
def test_verdict(results, name):
    assert_verdict(results[name], CASES[name])


@pytest.mark.parametrize(("name", "boxes", "edges"), [("stored", 8 + 2, 10), ("subgraphs", 3 + 5, 8)])
def test_every_node_and_edge_is_there(results, name, boxes, edges):
    source = source_of(results[name])
    assert len(re.findall(r"^\s*n\d+ \[", source, re.MULTILINE)) == boxes
    assert len(re.findall(r"^\s*n\d+ -> n\d+", source, re.MULTILINE)) == edges


def test_integer_kernels_show_only_in_the_graph_that_runs(results):
    assert results["stored"]["metrics"]["classes"] == {"conversion": 5, "float": 3}
    assert results["running"]["metrics"]["classes"] == {"conversion": 2, "integer": 1, "float": 2}


def test_edges_have_shapes_even_after_onnxruntimes_own_operators(results):
    labels = re.findall(r"-> n\d+ \[label=<\s*(.*?)>", source_of(results["running"]))
    assert labels == ["float[N,2]", "uint8[N,2]", "uint8[N,2]", *["float[N,2]"] * 4]


def test_a_large_model_has_its_shapes_in_the_boxes(results):
    source = source_of(results["large"])
    assert source.count("→ float[2]") == 201
    assert not re.search(r"-> n\d+ \[label", source)


@needs_graphviz
def test_names_stay_text(results):
    picture = picture_of(results["odd_names"])
    assert {*NAMES, "bell\\x07\\n"} <= {text.text for text in picture.iter(f"{SVG}text")}
    assert sum(group.get("class") == "edge" for group in picture.iter(f"{SVG}g")) == 9


@needs_graphviz
def test_a_pdf_is_written(results):
    assert Path(results["subgraphs"]["metrics"]["picture"]).read_bytes().startswith(b"%PDF")


def test_without_graphviz_there_is_a_dot_file_and_a_remark(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    context = Context(name="dot", root=tmp_path, out=tmp_path, cache=None)
    run(DotKeys(graph=GRAPHS["branch"]), context)
    assert (tmp_path / "graph.dot").read_text().startswith("digraph")
    assert "Graphviz is not installed" in context.notes[0]
