"""Batches that run side by side on borrowed cores, and other work that is not done twice."""

import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image
from support.datasets import model_input
from support.processes import wait_until

from pytest_model_matrix import machine
from pytest_model_matrix.datasets import labels, open_dataset
from pytest_model_matrix.datasets.images import Images, reader
from pytest_model_matrix.datasets.npz import Npz
from pytest_model_matrix.kinds.comparison import cores, predictions

PATIENCE = 60


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    monkeypatch.setattr(cores, "_ALONE_SECONDS", -1)
    monkeypatch.setattr(predictions, "_LONG_RUN_SECONDS", 0)
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)
    monkeypatch.setattr(machine, "memory", lambda: (1, 100))


def test_jobs_overlap_and_their_results_keep_their_order():
    together = threading.Barrier(3, timeout=PATIENCE)
    jobs = [lambda: 0, *(partial(lambda it: (together.wait(), it)[1], it) for it in range(1, 7))]
    assert list(cores.in_order(iter(jobs), lambda: 2, lambda: True)) == list(range(7))


@pytest.mark.parametrize(("lent", "free"), [(0, 100), (3, 1)])
def test_without_a_loan_or_the_memory_one_job_runs_at_a_time(monkeypatch, lent, free):
    monkeypatch.setattr(machine, "memory", lambda: (1, free))
    alone = threading.Lock()

    def job():
        was_alone = alone.acquire(blocking=False)
        threading.Event().wait(0.01)
        alone.release()
        return was_alone

    assert all(cores.in_order(itertools.repeat(job, 10), lambda: lent, lambda: True))


def test_the_first_fault_is_the_one_that_is_raised():
    read_on = threading.Event()

    def fail():
        assert read_on.wait(PATIENCE)
        raise ValueError("in a job")

    def jobs():
        yield from (lambda: None, fail)
        read_on.set()
        raise KeyError("in reading the next")

    with pytest.raises(ValueError, match="in a job"):
        list(cores.in_order(jobs(), lambda: 1, lambda: True))


def test_borrowed_cores_change_no_number(bench, deep, monkeypatch):
    def measured(cache):
        bench.cache = bench / cache
        metrics = bench.compare(**deep.keys(batch_size=3, skip_batch_num=5, min_cosine=0.5)).metrics
        return json.loads(
            json.dumps(metrics),
            object_hook=lambda it: {key: it[key] for key in it.keys() - {"samples_per_second", "speedup"}},
        )

    alone, asked = measured("alone"), []
    monkeypatch.setattr(
        cores, "_side_by_side", partial(lambda it, *given: asked.append(1) or it(*given), cores._side_by_side)
    )
    bench.loan_file = bench / "loan"
    bench.loan_file.write_bytes(bytes(3))
    assert measured("borrowing") == alone
    assert asked


def test_labels_in_one_compressed_stream_can_be_read_from_several_threads(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "_BLOCK_VALUES", 1)
    masks = np.arange(300, dtype=np.int16)[:, None].repeat(2000, axis=1)
    np.savez_compressed(tmp_path / "data.npz", x=masks, labels=masks)
    stored = open_dataset(Npz(path=str(tmp_path / "data.npz"))).stored_labels
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(stored.__getitem__, range(300))), masks)


def test_idle_slots_are_lent_and_taken_back(project, deep):
    """The comparison waits for its dataset, a pipe, so commands can watch its loan."""
    project.write(
        "watch.py",
        """
        import glob, os, sys, time
        while [os.path.getsize(it) for it in glob.glob(".harness/latest/logs/*.loan")] != eval(sys.argv[1]):
            time.sleep(0.01)
        """,
    )
    if not hasattr(os, "mkfifo"):
        pytest.skip("needs a named pipe")
    os.mkfifo(project.path / "pipe")
    project.write(
        "matrix.yaml",
        f"""
        version: 1
        defaults: {{timeout: {PATIENCE}}}
        tests:
          long: {{kind: quant, quant_model: {deep.qdq}, dataset: {{format: tensor_lines, path: pipe}}}}
          two_lent: {{script: watch.py, args: ["[2]"]}}
          one_lent: {{script: watch.py, args: ["[1]"], threads: 2, needs: two_lent}}
          none_lent: {{script: watch.py, args: ["[]"], threads: 3, needs: one_lent}}
          stop: {{command: [touch, done], needs: none_lent}}
        """,
    )
    process = project.start("--matrix-jobs=4")
    wait_until((project.path / "done").exists)
    process.terminate()
    outcomes = project.finish(process).outcomes
    assert [outcomes[it] for it in ("two_lent", "one_lent", "none_lent")] == ["passed"] * 3


def test_a_picture_is_decoded_once_for_all_tests_until_it_changes(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    Image.new("RGB", (8, 8), "red").save(picture := tmp_path / "in/a.png")
    opened, open_picture = [], reader.open_picture
    monkeypatch.setattr(reader, "open_picture", lambda *given: opened.append(1) or open_picture(*given))

    def read(side):
        samples = open_dataset(Images(path=str(picture.parent), resize=[side]))
        samples.decoded = str(tmp_path / "decoded")
        return samples.batch([0], [model_input("x", "float32", None, 3, None, None)])["x"]

    assert np.array_equal(read(4), read(4))
    assert len(opened) == 1
    assert read(6).shape == (1, 3, 6, 6)
    Image.new("RGB", (9, 9), "blue").save(picture)
    assert read(4)[0, :, 0, 0].tolist() == [0, 0, 1]
