"""Does `golden` give ONNX's own node cases the verdict that calling onnxruntime directly gives?

Writes the cases out as test_data_set folders, runs them through pytest, runs them again with nothing but
onnxruntime and the comparison from ONNX's test runner, and prints every difference.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime
import yaml
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

ENCODERS = {
    "tensor_type": numpy_helper.from_array,
    "sequence_type": numpy_helper.from_list,
    "map_type": numpy_helper.from_dict,
    "optional_type": numpy_helper.from_optional,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only the cases whose names hold this text")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the cases overflow and divide by zero on purpose
    onnxruntime.set_default_logger_severity(4)
    cases = [case for case in load_model_tests(kind="node") if arguments.only in case.name]

    with tempfile.TemporaryDirectory() as name:
        for case in cases:
            write_case(case, Path(name, case.name))
        golden = run_golden(cases, Path(name))
    direct = {case.name: run_directly(case) for case in cases}

    differing = [
        name for name in direct if (direct[name] == "passed") != (golden[name]["outcome"] == "passed")
    ]
    print(f"onnx {onnx.__version__}, onnxruntime {onnxruntime.__version__}")
    print(f"{len(cases) - len(differing)} of {len(cases)} cases get the same verdict")
    pairs = Counter((direct[name], golden[name]["outcome"]) for name in direct)
    for (directly, through_golden), count in pairs.most_common():
        print(f"  {count:5}  directly: {directly}; golden: {through_golden}")
    for name in differing:
        headline = golden[name]["reason"].partition("\n")[0]
        print(f"{name}\n  directly: {direct[name]}\n  golden: {golden[name]['outcome']} {headline}")


def write_case(case: Any, folder: Path) -> None:
    folder.mkdir()
    onnx.save(case.model, folder / "model.onnx")
    graph = case.model.graph
    for number, (inputs, outputs) in enumerate(case.data_sets):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir()
        for side, infos, values in (("input", graph.input, inputs), ("output", graph.output, outputs)):
            for index, (info, value) in enumerate(zip(infos, values, strict=True)):
                is_proto = isinstance(value, onnx.TensorProto)
                proto = value if is_proto else ENCODERS[info.type.WhichOneof("value")](value, info.name)
                (data_set / f"{side}_{index}.pb").write_bytes(proto.SerializeToString())


def run_golden(cases: list[Any], folder: Path) -> dict[str, Any]:
    tests = {
        case.name: {
            "model": f"{case.name}/model.onnx",
            "data": case.name,
            "rtol": case.rtol,
            "atol": case.atol,
        }
        for case in cases
    }
    for test in tests.values():
        test.update(kind="golden", timeout=60)
    (folder / "matrix.yaml").write_text(yaml.safe_dump({"version": 1, "tests": tests}), encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "matrix.yaml", "-q", "--matrix-json=report.json"]
    run = subprocess.run([*command, "--matrix-cache=cache"], cwd=folder, capture_output=True, text=True)
    if not (folder / "report.json").exists():
        sys.exit(run.stdout + run.stderr)
    return {test["name"]: test for test in json.loads((folder / "report.json").read_bytes())["tests"]}


def run_directly(case: Any) -> str:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    verdict = "cannot load"
    try:
        session = onnxruntime.InferenceSession(
            case.model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        for inputs, expected in case.data_sets:
            verdict = "cannot run"
            names = [info.name for info in case.model.graph.input]
            outputs = session.run(None, dict(zip(names, map(as_value, inputs), strict=True)))
            verdict = "other outputs"
            Runner.assert_similar_outputs(list(map(as_value, expected)), outputs, case.rtol, case.atol)
    except Exception:  # onnxruntime's exceptions share no base class
        return verdict
    return "passed"


def as_value(value: Any) -> Any:
    """As it would be read from its file: some cases hold a TensorProto, or a numpy scalar."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


if __name__ == "__main__":
    main()
