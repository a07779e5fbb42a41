"""--matrix-reuse. Each test of one matrix has one thing changed between two runs."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
from support import models

from pytest_model_matrix import cli, machine
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.kinds import BUILTIN_KINDS, Kind, reuse
from pytest_model_matrix.kinds.comparison import CompareKeys
from pytest_model_matrix.kinds.dot import DotKeys
from pytest_model_matrix.kinds.parity import ParityKeys
from pytest_model_matrix.kinds.reuse import vouching
from pytest_model_matrix.kinds.traits import Traits, traits_of
from pytest_model_matrix.models import onnx_files
from pytest_model_matrix.models.keys import RuntimeKeys

COUNT = 20
LABELS = np.arange(COUNT) % models.CLASSES
SAMPLES = np.eye(COUNT, dtype=np.float32)

OWN = """
from pytest_model_matrix import Metric, Task

class Own(Task):
    metrics = [Metric("right", better="higher")]

    def measure(self, output, label):
        return {"right": float(output.argmax() == label)}

def same(model):
    return model
"""
COMPARISONS = ("same", "model", "weights", "reference", "data", "gate", "env", "timeout", "threads", "moved")
NEVER_REUSED = {"timed", "command", "producer", "fails", "user_task", "user_pass"}
REUSED = {"same", "moved", "golden_same", "drawing", "consumer", "parity"}


def write_inputs(folder, name):
    (folder / name).mkdir()
    models.answering_model(folder / name / "fp32.onnx", LABELS)
    int8 = models.answering_model(folder / name / "inline.onnx", LABELS, quantized=True)
    models.with_external_weights(int8, folder / name / "int8.onnx")
    models.save_dataset(folder / name / "data.npz", LABELS, x=SAMPLES)


def write_matrix(project, *, changed):
    def comparison(name, folder=None, more=""):
        at = folder or name
        files = f"fp32_model: {at}/fp32.onnx, quant_model: {at}/int8.onnx"
        return f"  {name}: {{kind: quant2, {files}, dataset: {{format: npz, path: {at}/data.npz}}, {more}}}"

    number = 2 if changed else 1
    more = {
        "gate": f"acc_diff_threshold: 0.{number}",
        "env": f"env: {{ANYTHING: '{number}'}}",
        "timeout": f"timeout: {number}00",
        "threads": f"threads: {number}",
    }
    relu = "graph: 'g (float[2] x) => (float[2] y) { y = Relu(x) }'"
    lines = [
        *(
            comparison(it, "elsewhere" if changed and it == "moved" else it, more.get(it, ""))
            for it in COMPARISONS
        ),
        comparison("user_task", "same", "task: 'own.py:Own'"),
        comparison("timed", "same", "min_speedup: 0.000001"),
        comparison("fails", "same", "expect_accuracy: 0.5, xfail: wrong"),
        "  command: {command: [$python, -V]}",
        "  producer: {kind: save, quant_model: same/inline.onnx}",
        "  consumer: {kind: dot, format: dot, model: '${tests.producer}/model.onnx'}",
        f"  drawing: {{kind: dot, format: dot, {relu}}}",
        f"  parity: {{kind: parity, {relu}}}",
        f"  user_pass: {{kind: graph, {relu}, passes: ['own.py:same'], expect: {{ops: {{Relu: 1}}}}}}",
        *(
            f"  {it}: {{kind: golden, {relu}, inputs: {{x: {{fill: 1}}}}, expect: {{y: {{file: {it}.npy}}}}}}"
            for it in ("golden_same", "golden_file")
        ),
    ]
    project.write("matrix.yaml", "\n".join(["version: 1", "tests:", *lines]))


def reused(run):
    return {name for name, test in run.tests.items() if test["reused"]}


def test_only_what_is_unchanged_is_reused(project):
    folder = project.path
    for name in COMPARISONS:
        write_inputs(folder, name)
    project.write("own.py", OWN)
    for name in ("golden_same", "golden_file"):
        np.save(folder / f"{name}.npy", np.float32([1, 1]))
    write_matrix(project, changed=False)
    first = project.harness("run")
    assert (first.code, reused(first)) == (0, set()), first.out

    wrong = np.roll(LABELS, 1)
    models.answering_model(folder / "model/int8.onnx", wrong, quantized=True)
    weights = folder / "weights/int8.weights"
    weights.write_bytes(bytes(weights.stat().st_size))
    models.answering_model(folder / "reference/fp32.onnx", wrong)
    models.save_dataset(folder / "data/data.npz", wrong, x=SAMPLES)
    shutil.move(folder / "moved", folder / "elsewhere")
    np.save(folder / "golden_file.npy", np.float32([1, 2]))
    write_matrix(project, changed=True)
    junit = folder / "junit.xml"
    second = project.pytest("--matrix-reuse", f"--junitxml={junit}")

    one_core = {"threads"} if machine.usable_cores() == 1 else set()
    assert reused(second) == REUSED | one_core, second.out
    failed = {name for name, outcome in second.outcomes.items() if outcome == "failed"}
    assert failed == {"model", "weights", "reference", "data", "golden_file"}
    assert second.tests.keys() >= NEVER_REUSED
    assert second.tests["same"]["outcome"] == "passed"
    assert second.tests["same"]["metrics"] == first.tests["same"]["metrics"]
    assert second.tests["same"]["inputs"] == first.tests["same"]["inputs"]
    assert "dot" not in second.tests["drawing"]["metrics"]  # that file lay in the first run's folder
    assert "reused: passed with the same inputs on" in second.out
    assert junit.read_text().count('name="reused"') == len(REUSED | one_core)


@pytest.mark.skipif(sys.platform == "win32", reason="its stand-in for Graphviz is a shell script")
def test_a_pass_lasts_only_while_the_flags_and_later_runs_allow(project):
    dot = project.write("bin/dot", '#!/bin/sh\nrm "$0.fault" || echo picture > graph.svg\n')
    dot.chmod(0o755)
    project.write(
        "matrix.yaml",
        """
        version: 1
        tests:
          only: {kind: dot, retries: 1, graph: 'g (float[2] x) => (float[2] y) { y = Relu(x) }'}
        """,
    )

    def result(*flags, **variables):
        path = f"{dot.parent}{os.pathsep}{os.environ['PATH']}"
        test = project.harness("run", *flags, env={"PATH": path, **variables}).tests["only"]
        return "reused" if test["reused"] else test["outcome"]

    assert [result("--reuse"), result("--reuse", CI_RUN="2")] == ["passed", "reused"]
    assert result("--reuse", "--repeat", "until-fail:2") == "passed"
    project.write("bin/dot.fault", "")
    assert [result("--reuse", "--fresh"), result("--reuse")] == ["flaky", "passed"]


def test_a_damaged_misplaced_or_pruned_pass_is_not_reused(project):
    relu = "{kind: parity, graph: 'g (float[2] x) => (float[2] y) { y = Relu(x) }'}"
    project.write("matrix.yaml", f"tests: {{a: {relu}, b: {relu}, c: {relu}}}")
    cache = ("--cache", str(project.path / "kept"))
    assert project.harness("run", *cache).code == 0
    files = {json.loads(it.read_text())[1]["name"]: it for it in project.path.glob("kept/passes/*")}
    files["a"].write_bytes(files["a"].read_bytes()[:-9])
    shutil.copy(files["c"], files["b"])
    assert reused(project.harness("run", "--reuse", *cache)) == {"c"}

    for file in files.values():
        os.utime(file, (0, 0))
    assert reused(project.harness("run", "--reuse", "-R", "^a$", *cache)) == {"a"}
    assert cli.main(["cache", "prune", *cache]) == 0
    assert reused(project.harness("run", "--reuse", *cache)) == {"a"}


def test_the_software_and_the_machine_are_in_the_key(bench, monkeypatch):
    bench.compare(**bench.counted(50, 50))
    library = bench / "library.so"
    library.write_text("another build")
    changes = [
        (onnx_files, "CPU_FEATURES", ("another",)),
        (machine, "runtime_binaries", lambda: [library]),
        (bench.context.cache, "code_digest", lambda: "edited"),
        (sys, "version", "4"),
        (reuse, "_packages", lambda: ["numpy-99.dist-info"]),
        (os, "environ", {**os.environ, "ORT_ANY": "1"}),
        (os, "environ", {**os.environ, "ORT_ANY": "1", "LD_PRELOAD": "other.so"}),
    ]
    seen = set()
    for change in [(sys, "version", sys.version), *changes]:
        monkeypatch.setattr(*change)
        onnx_files.runtime_fingerprint.cache_clear()  # as for a new test
        with vouching(RuntimeKeys(), bench.context):
            pass
        seen.add(bench.context.reuse_key)
    assert len(seen - {""}) == len(changes) + 1


def test_no_pass_is_kept_for_a_file_that_changed_while_the_test_ran(bench):
    keys = bench.counted(50, 50)
    bench.compare(**keys)
    with vouching(DotKeys(model=str(keys["fp32_model"])), bench.context):
        models.answering_model(keys["fp32_model"], LABELS)
    assert not bench.context.reuse_key


def test_another_provider_takes_no_short_cut():
    kinds = {kind.name: kind for kind in BUILTIN_KINDS}
    gpu = RuntimeKeys(provider="CUDAExecutionProvider")
    pair = {"model": "a", "reference": "b", "dataset": Npz(path="c")}
    assert traits_of(kinds["compare"], CompareKeys(**pair)) == Traits(True, True, True)
    assert traits_of(kinds["compare"], CompareKeys(**pair, reference_runtime=gpu)) == Traits()
    assert traits_of(kinds["parity"], ParityKeys(model="a", backend=gpu.provider)) == Traits()
    assert traits_of(Kind("own", CompareKeys, "own:run"), CompareKeys(**pair)) == Traits()


def test_a_reused_pass_is_held_to_the_baseline_of_the_day(project):
    write_inputs(project.path, "m")
    files = "fp32_model: m/fp32.onnx, quant_model: m/int8.onnx, dataset: {format: npz, path: m/data.npz}"
    project.write(
        "matrix.yaml", f"tests: {{held: {{kind: quant2, {files}, gates: {{top1: {{max_drift: 0.1}}}}}}}}"
    )
    baseline = project.harness("run").report
    baseline["tests"][0]["metrics"]["int8"]["top1"] = 0.5
    project.write("baseline.json", json.dumps(baseline))

    held = project.harness("run", "--reuse", "--baseline", "baseline.json").tests["held"]
    assert (held["reused"], held["outcome"]) == (True, "failed")
    assert "max_drift" in held["reason"]
