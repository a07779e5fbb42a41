"""Time every kind, dataset format and command at a usual and a tenfold size, to find what scales badly.

Every run starts with an empty cache. Linux only.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import suites
from measuring import (
    HARNESS,
    PYTEST,
    Command,
    cmake_program,
    emptied,
    measure,
    megabytes,
    parse_arguments,
    prepared,
    print_table,
    progress,
)
from sides import matrix_file

SYNTHETIC = "make_synthetic.py"
SCALES = (1, 10)
HEADINGS = ("Case", "Usual size", "Through", "Usual", "Tenfold", "Growth", "Memory, usual", "Memory, tenfold")
RUNNERS = {"harness run": (*HARNESS, "run")}

# Inputs are linked into each case's folder as `in`.
IMAGE_BIN = {"format": "image_bin", "path": "in/data.bin", "shape": [3, 32, 32]}
TENSOR_LINES = {"format": "tensor_lines", "path": "in/tokens.txt", "labels": "in/labels.txt"}
# The models have random weights, so the gates are wide open: only the time is of interest.
GATES = {"batch_size": 50, "acc_diff_threshold": 0.99, "min_accuracy": 0}
QUANT = {"kind": "quant", "quant_model": "in/net_qdq.onnx", "dataset": IMAGE_BIN, **GATES}
QUANT2 = {**QUANT, "kind": "quant2", "fp32_model": "in/net.onnx"}
NLP = {"kind": "nlp", "fp32_model": "in/text.onnx", "quant_model": "in/text_qdq.onnx", **GATES}
SAMPLES, LAYERS, TESTS = "2,000 samples", "20 layers", "1,000 tests"


@dataclass
class Case:
    size: str
    files: Callable[[int, Path], Mapping[str, str]]  # from the scale, and the folder of inputs
    commands: Mapping[str, Command] = field(default_factory=lambda: RUNNERS)
    set_up: Sequence[Command] = ()  # not timed
    inputs: Callable[[int], Sequence[str]] = lambda scale: (SYNTHETIC, "wide", str(scale))


def one_test(size: str, test: dict[str, Any], **sections: Any) -> Case:
    return Case(size, lambda *_: matrix_file({"version": 1, **sections, "tests": {"case": test}}))


def derived(size: str, model: str, test: dict[str, Any], **settings: Any) -> Case:
    models = {"derived": {"quantize": {"model": model, **settings}}}
    return one_test(size, {**test, "quant_model": "derived"}, models=models)


def task(name: str, size: str, gates: dict[str, Any], **dataset: Any) -> Case:
    models = {"reference": f"in/{name}.onnx", "model": f"in/{name}_other.onnx"}
    test = {"kind": "compare", **models, "task": name, "dataset": dataset, "gates": gates, "batch_size": 50}
    return replace(one_test(size, test), inputs=lambda scale: ("make_tasks.py", str(scale)))


def command(size: str, files: Callable[[int, Path], Mapping[str, str]], *words: str, set_up=()) -> Case:
    return Case(size, files, {f"harness {words[0]}": (*HARNESS, *words)}, set_up)


def commands(scale: int, _: Path, *, each: int = 1000) -> dict[str, str]:
    return matrix_file(suites.trivial_commands(each * scale))


def scripts(scale: int, _: Path) -> dict[str, str]:
    test = {"script": "empty.py", "matrix": {"n": list(range(10 * scale))}, "args": ["$n"]}
    return {"empty.py": "", **matrix_file({"version": 1, "tests": {"case": test}})}


def download(_: int, inputs: Path, *, pinned: bool = True) -> dict[str, str]:
    assets = suites.archives(inputs, inputs.as_uri())
    if not pinned:
        del assets["weights"]["sha256"]
    return matrix_file(suites.one_download(assets))


def cmake_project(scale: int, _: Path) -> dict[str, str]:
    source = f"""
        cmake_minimum_required(VERSION 3.25)
        project(wide NONE)
        enable_testing()
        foreach(n RANGE 1 {1000 * scale})
          add_test(NAME case_${{n}} COMMAND /bin/true ${{n}})
        endforeach()
    """
    return {"CMakeLists.txt": source}


def models(scale: int, inputs: Path) -> dict[str, str]:
    return {"copy.sh": f"for n in $(seq {10 * scale}); do cp '{inputs}/net.onnx' net$n.onnx; done; rm in"}


def gtest_cases(scale: int, _: Path) -> dict[str, str]:
    tests = {f"unit{number}": {"cases": "gtest", "command": ["in/unit"]} for number in range(scale)}
    return matrix_file({"version": 1, "tests": tests})


def nights(scale: int, _: Path) -> dict[str, str]:
    def report(night: int) -> str:
        tests = [
            {"name": f"t{it}", "outcome": "passed", "metrics": {"error": it + night // 9}}
            for it in range(1000)
        ]
        return json.dumps({"version": 1, "provenance": {"started": 86400 * night}, "tests": tests})

    return {f"night{night}.json": report(night) for night in range(36 * scale)}


def small_tests(scale: int, _: Path) -> dict[str, str]:
    return matrix_file({"version": 1, "tests": {f"net{number}": QUANT2 for number in range(10 * scale)}})


DEEP = {"model": "in/deep.onnx"}
CALIBRATION = {"calibration": IMAGE_BIN, "warmup_batch_size": 0}
WORDS = {"tokenizer": "in/vocab.txt"}
TEXT = {"format": "text", **WORDS}
CLOSE = {"max_error": {"max": 1}}
AGREEING = {"agreement": {"min": 0.5}}
SHARDS = [(*HARNESS, "run", "--shard", f"{n}/2", "--json", f"{n}.json") for n in (1, 2)]
MERGED = ("--json=all.json", "--junit=all.xml", "--markdown=all.md", "--html=all.html")
FULL_SIZE = {"format": "image_bin", "path": "in/data.bin"}
CASES = {
    "command": Case("100 tests", partial(commands, each=100)),
    "script": Case("10 tests", scripts),
    "quant": one_test(SAMPLES, QUANT),
    "quant2-image_bin": one_test(SAMPLES, QUANT2),
    "nlp-tensor_lines": one_test(SAMPLES, {**NLP, "dataset": TENSOR_LINES}),
    "save": one_test(LAYERS, {"kind": "save", "quant_model": "in/deep_qdq.onnx"}),
    "dot": one_test(LAYERS, {"kind": "dot", "model": "in/deep_qdq.onnx"}),
    "golden": one_test(
        LAYERS, {"kind": "golden", **DEEP, "inputs": "in/inputs.npz", "expect": "in/expected.npz"}
    ),
    "parity": one_test(LAYERS, {"kind": "parity", **DEEP, "max_relative_error": 0.01}),
    "graph": one_test(
        LAYERS, {"kind": "graph", **DEEP, "passes": ["extended"], "expect": {"ops": {"Relu": 0}}}
    ),
    "static": derived(SAMPLES, "in/net.onnx", QUANT2, **CALIBRATION),
    "percentile": derived(SAMPLES, "in/net.onnx", QUANT2, **CALIBRATION, algorithm="percentile"),
    "dynamic": derived(SAMPLES, "in/text.onnx", {**NLP, "dataset": TENSOR_LINES}, method="dynamic"),
    "npz": one_test(SAMPLES, {**QUANT2, "dataset": {"format": "npz", "path": "in/data.npz"}}),
    "idx": one_test(
        SAMPLES,
        {**QUANT2, "dataset": {"format": "idx", "path": "in/images.idx.gz", "labels": "in/labels.idx.gz"}},
    ),
    "images": one_test(
        SAMPLES,
        {**QUANT2, "dataset": {"format": "images", "path": "in/pictures", "labels": "in/pictures.txt"}},
    ),
    "text-tsv": one_test(SAMPLES, {**NLP, "dataset": {**TEXT, "path": "in/text.tsv"}}),
    "text-jsonl": one_test(SAMPLES, {**NLP, "dataset": {**TEXT, "path": "in/text.jsonl"}}),
    "weights": derived(SAMPLES, "in/text.onnx", {**NLP, "dataset": TENSOR_LINES}, method="weights"),
    "regression": task("regression", SAMPLES, CLOSE, format="npz", path="in/rows.npz"),
    "npy": task("regression", SAMPLES, CLOSE, format="npy", path="in/rows.npy"),
    "table-parquet": task("regression", SAMPLES, CLOSE, format="table", path="in/rows.parquet"),
    "table-jsonl": task("regression", SAMPLES, CLOSE, format="table", path="in/rows.jsonl"),
    "similarity": task(
        "similarity", SAMPLES, {"cosine": {"min": 0.5}}, **TEXT, path="in/pairs.csv", text=["a", "b"]
    ),
    "tagging-conll": task(
        "tagging",
        SAMPLES,
        AGREEING,
        format="conll",
        path="in/words.conll",
        classes=["O", "B-A", "I-A", "B-B", "I-B"],
        **WORDS,
    ),
    "language_model-corpus": task(
        "language_model",
        "500 windows",
        {"kl": {"max": 1}},
        format="corpus",
        path="in/corpus.txt",
        window=128,
        **WORDS,
    ),
    "segmentation": task("segmentation", SAMPLES, AGREEING, format="npz", path="in/masks.npz"),
    "detection-coco": task(
        "detection",
        "200 pictures",
        AGREEING,
        format="coco",
        path="in/pictures",
        labels="in/coco.json",
        resize=[32, 32],
    ),
    "gtest": Case(TESTS, gtest_cases, inputs=lambda _: (SYNTHETIC, "gtest")),
    "reuse": replace(
        command("10 tests", small_tests, "run", "--reuse", set_up=[(*HARNESS, "run")]),
        inputs=lambda _: (SYNTHETIC, "wide", "1"),
    ),
    "history": Case(
        "36 nights of 1,000 tests",
        nights,
        {"harness history": ("sh", "-c", '"$@" night*.json', "-", *HARNESS, "history", "--html=all.html")},
    ),
    "huge-image_bin": Case(
        "0.5 GB",
        one_test("", {**QUANT2, "dataset": FULL_SIZE}).files,
        inputs=lambda scale: (SYNTHETIC, "sparse", str(0.5 * scale)),
    ),
    "list": Case(
        TESTS, commands, {"pytest --co": (*PYTEST, "--co", "matrix.yaml"), "harness list": (*HARNESS, "list")}
    ),
    "shard": command(TESTS, commands, "list", "--shard", "1/16"),
    "show": command(TESTS, commands, "show", "true0"),
    "check": command(TESTS, commands, "check"),
    "fetch": command("15 MB", download, "fetch"),
    "pin": command("15 MB", partial(download, pinned=False), "pin"),
    "cache": command("15 MB", download, "cache", "verify", set_up=[(*HARNESS, "fetch")]),
    "import": command(
        TESTS, cmake_project, "import", "build", set_up=[(cmake_program("cmake"), "-B", "build")]
    ),
    "merge": command(TESTS, commands, "merge", "1.json", "2.json", *MERGED, set_up=SHARDS),
    "init": command("10 models", models, "init", set_up=[("sh", "copy.sh")]),
    "schema": command("none", lambda *_: {}, "schema"),
}


def run_once(case: Case, words: Command, scale: int, work: Path) -> tuple[float, int]:
    inputs = prepared(work, *case.inputs(scale))
    folder = emptied(work / "wide")
    (folder / "in").symlink_to(inputs)
    for name, text in case.files(scale, inputs).items():
        (folder / name).write_text(text)
    for step in (*case.set_up, words):
        measurement = measure([step], folder, watch_every=0.05)
        if measurement.code:
            raise ChildProcessError(f"{measurement.output[-3000:]}\nexit code {measurement.code}")
    return measurement.seconds, measurement.peak_memory


def figures(case: Case, words: Command, work: Path, repeats: int) -> list[str]:
    rounds = [[run_once(case, words, scale, work) for scale in SCALES] for _ in range(repeats)]
    by_scale = list(zip(*rounds, strict=True))
    usual, tenfold = (median(seconds for seconds, _ in runs) for runs in by_scale)
    memory = [megabytes(max(peak for _, peak in runs)) for runs in by_scale]
    return [f"{usual:.2f} s", f"{tenfold:.2f} s", f"{tenfold / usual:.1f}x", *memory]


def main() -> int:
    arguments = parse_arguments(__doc__, list(CASES), repeats=1)
    rows = []
    for name in arguments.only:
        case = CASES[name]
        for through, words in case.commands.items():
            try:
                cells = figures(case, words, arguments.work, arguments.repeats)
            except ChildProcessError as error:
                progress(str(error))
                cells = ["failed"] * 5
            rows.append([name, case.size, f"`{through}`", *cells])
            progress(", ".join(rows[-1]))
    emptied(arguments.work / "wide")
    print_table(
        HEADINGS,
        rows,
        f"Medians of {arguments.repeats} runs with an empty cache, start-up included. Memory is the peak "
        "proportional set size of all processes, sampled every 50 ms during the timed runs.",
    )
    return int(any("failed" in row for row in rows))


if __name__ == "__main__":
    raise SystemExit(main())
