import os
import shutil
import threading

import numpy as np
import pytest
from support import models
from support.comparisons import Bench

from pytest_model_matrix import machine
from pytest_model_matrix.errors import SetupError
from pytest_model_matrix.store.entry import Entry
from pytest_model_matrix.store.locks import try_lock


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def cached(judged):
    return {target for target in ("fp32", "quant", "int8") if judged.metrics[target]["cached"]}


def overwrite(file, write):
    """Change a file's contents, but neither its size nor its time."""
    before = file.stat()
    write(file)
    assert file.stat().st_size == before.st_size
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_references_are_reused_unless_a_setting_or_a_timing_gate_forbids(bench):
    keys = bench.counted(40, 40)
    assert cached(bench.compare(**keys)) == set()
    assert cached(bench.compare(**keys, acc_diff_threshold=0.2, skip_batch_num=3)) == {"fp32", "quant"}
    assert cached(bench.compare(**keys, ops_to_quantize=["matmul"])) == {"fp32", "quant"}
    assert cached(bench.compare(**keys, min_speedup=1e-6)) == {"quant"}
    assert cached(bench.compare(**keys, level="extended")) == {"quant"}
    for change in ({"batch_size": 5}, {"batch_num": 30}, {"min_cosine": 0.5}):
        assert cached(bench.compare(**keys, **change)) == set()
    scaled = {"format": "npz", "path": keys["dataset"], "scale": 2}
    assert cached(bench.compare(**keys | {"dataset": scaled})) == set()


def test_files_changed_in_place_give_nothing_stale(bench):
    keys = bench.counted(40, 40)
    labels = np.arange(50) % 10
    assert bench.compare(**keys).failure is None

    overwrite(keys["fp32_model"], lambda file: models.answering_model(file, labels))
    assert bench.compare(**keys).metrics["fp32"]["correct"] == 50

    overwrite(keys["quant_model"], lambda file: models.answering_model(file, labels, quantized=True))
    assert bench.compare(**keys).metrics["quant"]["correct"] == 50

    swapped = np.eye(50, dtype=np.float32)[[1, 0, *range(2, 50)]]
    overwrite(keys["dataset"], lambda file: models.save_dataset(file, labels, x=swapped))
    metrics = bench.compare(**keys).metrics
    assert (metrics["fp32"]["correct"], metrics["quant"]["correct"]) == (48, 48)


def test_external_weights_are_part_of_the_model(bench):
    keys = bench.counted(50, 50)
    keys["fp32_model"] = models.with_external_weights(keys["fp32_model"], bench / "external.onnx")
    assert bench.compare(**keys).failure is None

    weights = bench / "external.weights"
    overwrite(weights, lambda file: file.write_bytes(np.float32(np.eye(10)[np.arange(1, 51) % 10]).tobytes()))
    assert bench.compare(**keys).metrics["fp32"]["correct"] == 0

    weights.unlink()
    with pytest.raises(SetupError, match=r"keeps its weights in .*external\.weights, which does not exist"):
        bench.compare(**keys)


def test_another_runtime_or_cpu_shares_nothing(bench, monkeypatch):
    binary = bench / "libonnxruntime.so"
    binary.write_text("one build")
    monkeypatch.setattr(machine, "runtime_binaries", lambda: [binary])
    monkeypatch.setattr("pytest_model_matrix.models.onnx_files._QUICK_TO_READ", 0)
    keys = bench.counted(40, 40)
    bench.compare(**keys)
    assert cached(bench.compare(**keys)) == {"fp32", "quant"}

    overwrite(binary, lambda file: file.write_text("new build"))
    assert cached(bench.compare(**keys)) == set()
    monkeypatch.setattr("pytest_model_matrix.models.onnx_files.CPU_FEATURES", ["another_feature"])
    assert cached(bench.compare(**keys)) == set()
    assert len(list((bench.cache / "kernels").glob("*/data"))) == 3


def test_the_proof_of_a_small_model_is_kept_only_if_its_weights_lie_elsewhere(bench):
    keys = bench.counted(40, 40)
    bench.compare(**keys)
    assert not (bench.cache / "kernels").exists()
    bench.compare(
        **keys | {"quant_model": models.with_external_weights(keys["quant_model"], bench / "far.onnx")}
    )
    assert len(list((bench.cache / "kernels").glob("*/data"))) == 1


def test_a_missing_model_under_test_is_an_error_and_no_failure(bench):
    with pytest.raises(SetupError, match=r"absent\.onnx does not exist"):
        bench.compare(**bench.counted(40, 40) | {"quant_model": bench / "absent.onnx"})


def test_a_test_does_its_other_work_before_it_waits_for_a_shared_reference(bench):
    keys = bench.counted(40, 40)
    bench.compare(**keys)
    entries = [it.parent for it in (bench.cache / "predictions").glob("*/manifest.json")]
    (fp32,) = (it for it in entries if "fp32 of" in (it / "manifest.json").read_text())
    for entry in entries:
        shutil.move(entry, bench / entry.name)
    lock = try_lock(Entry(bench.cache, "predictions", fp32.name).lock_file)
    stages = []

    def finish_fp32_elsewhere():
        shutil.move(bench / fp32.name, fp32)
        lock.release()

    def on_stage(text):
        stages.append(text)
        if text.startswith("waiting"):
            threading.Timer(0.05, finish_fp32_elsewhere).start()

    bench.on_stage = on_stage
    assert cached(bench.compare(**keys)) == {"fp32"}
    assert stages.index("running quant") < stages.index("running int8") < len(stages) - 2
    assert stages[-2].startswith("waiting for")


def test_a_file_that_changes_during_the_run_is_not_cached_under_its_old_contents(bench):
    keys = bench.counted(40, 40)

    def replace_fp32(stage):
        if stage == "running fp32":
            models.answering_model(keys["fp32_model"], np.arange(50) % 10)

    bench.on_stage = replace_fp32
    with pytest.raises(SetupError, match="changed while the test ran"):
        bench.compare(**keys)
    bench.on_stage = lambda stage: None
    assert bench.compare(**bench.counted(40, 40)).metrics["fp32"]["correct"] == 40
