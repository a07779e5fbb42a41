"""Layouts of inputs and outputs that the tasks take, and damage that a headline alone would miss."""

import json

import numpy as np
import pytest
from PIL import Image
from seqeval.metrics import f1_score
from support import models
from support.datasets import write

from pytest_model_matrix.keys import USERS_OWN

RANDOM = np.random.default_rng(0)
TABLE = np.float32(RANDOM.normal(size=(12, 5)))
IDS = RANDOM.integers(0, 12, (7, 6))
MASK = np.int64(np.arange(6) >= np.arange(7)[:, None] % 4)  # padded on the left
TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]

LOOKUP = """g (int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, c] y) {
    y = Gather(table, input_ids) }"""
# The box is scaled by the mask's mean, so it is in its place only if the mask is all ones.
DETECTOR = """g (float[1, 3, 16, 16] x, int64[1, 64, 64] pixel_mask) => (float[1, 8, 7] y) {
    mask = Cast<to = 1>(pixel_mask)
    mean = ReduceMean<keepdims = 0>(mask)
    y = Mul(rows, mean) }"""


def pair(bench, text, reference, model):
    return {
        "reference": models.save_text_model(bench / "reference.onnx", text, **reference),
        "model": models.save_text_model(bench / "model.onnx", text, **model),
    }


def lookups(bench, table, labels=None, **dataset):
    path = models.save_dataset(bench / "tokens.npz", labels, input_ids=IDS, attention_mask=MASK)
    return pair(bench, LOOKUP, {"table": TABLE}, {"table": table}) | {
        "dataset": {"format": "npz", "path": path, **dataset}
    }


@pytest.mark.parametrize("batch_size", [1, 4])
def test_tags_in_an_npz_are_scored_without_padding_or_unscored_tokens(bench, batch_size):
    predicted = TABLE[IDS].argmax(axis=2)
    tags = np.where(IDS == 3, -100, np.where(IDS == 5, 1, predicted))
    is_scored = (MASK == 1) & (tags != -100)
    true, found = (
        [[TAGS[it] for it in row[keep]] for row, keep in zip(each, is_scored, strict=True)]
        for each in (tags, predicted)
    )
    keys = lookups(bench, 2 * TABLE, tags, classes=TAGS)
    judged = bench.compare(**keys, task={"name": "tagging"}, batch_size=batch_size)
    assert judged.failure is None
    assert judged.metrics["model"]["f1"] == pytest.approx(f1_score(true, found))
    assert judged.metrics["model"]["f1"] < 1


def test_wrong_labels_that_favour_a_ruined_model_do_not_pass_it(bench):
    ruined = np.roll(TABLE, 1, axis=1)
    tags = np.where(IDS < 2, TABLE[IDS].argmax(axis=2), ruined[IDS].argmax(axis=2))
    judged = bench.compare(**lookups(bench, ruined, tags, classes=TAGS), task={"name": "tagging"})
    assert judged.metrics["against"]["reference"]["loss"] < 0
    assert judged.headline.endswith("the default min is 50.00%")


def test_cls_pooling_takes_the_first_real_token(bench):
    other = TABLE + np.float32(RANDOM.normal(0, 0.3, TABLE.shape))
    first = IDS[np.arange(7), MASK.argmax(axis=1)]
    cosines = [
        a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(TABLE[first], other[first], strict=True)
    ]
    task = {"name": "similarity", "pooling": "cls"}
    judged = bench.compare(**lookups(bench, other), task=task, min_cosine=0.1, batch_size=4)
    assert judged.metrics["against"]["reference"]["cosine"] == pytest.approx(min(cosines))


def test_a_decoder_that_sees_the_next_token_fails_although_its_perplexity_is_lower(bench):
    text = """g (int64[n, 6] input_ids, float[n, 2, past, 4] "past_key_values.0.key",
        bool[1] use_cache_branch) => (float[n, 6, 12] logits) {
        fresh = Not(use_cache_branch)
        seen = Gather<axis = 1>(input_ids, places)
        scores = Gather(table, seen)
        logits = Where(fresh, scores, nan) }"""
    shared = {"table": np.float32(3 * np.eye(12)), "nan": np.float32("nan")}
    honest, peeking = (shared | {"places": np.roll(np.arange(6), -ahead)} for ahead in (0, 1))
    dataset = models.save_dataset(bench / "ids.npz", input_ids=IDS)
    judged = bench.compare(
        **pair(bench, text, honest, peeking), dataset=dataset, task={"name": "language_model"}
    )
    assert judged.metrics["against"]["reference"]["loss"] < 0
    assert judged.headline.endswith("the default min is 50.00%")


@pytest.fixture
def yolov5(bench):
    """The keys for a picture of one thing, and models that give it so much objectness."""
    (bench / "pictures").mkdir()
    Image.new("RGB", (32, 32)).save(bench / "pictures/a.png")
    contents = {
        "images": [{"id": 1, "file_name": "a.png", "width": 32, "height": 32}],
        "categories": [{"id": 4}, {"id": 9}],
        "annotations": [{"image_id": 1, "category_id": 9, "bbox": [8, 12, 16, 8]}],
    }
    labels = write(bench / "instances.json", json.dumps(contents))
    dataset = {"format": "coco", "path": bench / "pictures", "labels": labels, "resize": [16, 16]}

    def rows(objectness):
        # The second has the higher class score, but is no object.
        found = [[8, 8, 8, 4, objectness, 0, 0.9], [2, 2, 2, 2, objectness / 9, 0, 1], *[[0] * 7] * 6]
        return {"rows": np.float32([found])}

    return lambda reference, model: (
        pair(bench, DETECTOR, rows(reference), rows(model))
        | {"dataset": dataset, "task": {"name": "detection"}}
    )


def test_yolov5_is_told_by_its_shape_and_a_pixel_mask_is_fed(bench, yolov5):
    judged = bench.compare(**yolov5(0.9, 0.8))
    assert (judged.failure, judged.metrics["model"]["map"]) == (None, pytest.approx(1))
    unsure = bench.compare(**yolov5(0.3, 0.2))
    assert (unsure.failure, unsure.metrics["against"]["reference"]["agreement"]) == (None, None)


def test_a_detector_whose_scores_have_sunk_fails_although_its_map_holds(bench, yolov5):
    judged = bench.compare(**yolov5(0.9, 0.05))
    assert judged.metrics["against"]["reference"]["loss"] == 0
    assert judged.headline.endswith("is 0.00%; the default min is 50.00%")


def test_masks_whose_foreground_is_the_ignored_value_are_refused(bench):
    pixels = np.float32(RANDOM.normal(size=(3, 4, 4)))
    text = "g (float[n, 4, 4] x) => (float[n, 4, 4] y) { y = Add(x, bias) }"
    keys = pair(bench, text, {"bias": np.float32(0)}, {"bias": np.float32(-9)})
    keys["task"] = {"name": "segmentation", "threshold": 0}
    as_pictures = models.save_dataset(bench / "a.npz", np.uint8(255 * (pixels > 0)), x=pixels)
    assert "store a mask of 0 and 255 as 0 and 1" in bench.error(**keys, dataset=as_pictures)
    as_classes = models.save_dataset(bench / "b.npz", pixels > 0, x=pixels)
    assert "worse in mIoU" in bench.compare(**keys, dataset=as_classes).headline


USERS = """
from pytest_model_matrix import Metric, Task


class Found(Task):
    needs_labels = False
    metrics = [Metric("hits"), Metric("misses", "lower", "%"), Metric("gap", "lower", of_pair=True)]

    def __init__(self, above):
        self.above = above

    def measure(self, output, label):
        return {"hits": 0, "misses": 1}

    def keep(self, output):
        return output if output.max() > self.above else None

    def pair(self, reference, model):
        return {"gap": abs(reference - model).max()}


class Gap(Task):
    metrics = [Metric("gap", "lower", of_pair=True)]
    pair = Found.pair
"""


def test_a_users_pair_gets_whole_outputs_by_default(bench):
    task = {"name": USERS_OWN, "source": f"{write(bench / 'gap.py', USERS)}:Gap"}
    keys = lookups(bench, TABLE + np.float32(0.5)) | {"task": task}
    assert "has no default gate: gate gap" in bench.error(**keys)
    assert "is 0.5000; max is 0.1000" in bench.compare(**keys, gates={"gap": {"max": 0.1}}).headline


def test_a_users_task_passes_no_model_by_default_or_by_a_slip(bench):
    source = f"{write(bench / 'found.py', USERS)}:Found"

    def keys(above):
        return lookups(bench, TABLE / 2) | {
            "task": {"name": USERS_OWN, "source": source, "settings": {"above": above}}
        }

    assert "the hits of reference is 0.0000, so no loss" in bench.compare(**keys(-9)).headline
    assert "no loss could show" in bench.compare(**keys(-9), gates={"misses": {"max_loss": 0.01}}).headline
    assert "For 5%, write 5% or 0.05" in bench.error(**keys(-9), gates={"misses": {"max": 5}})
    assert "Found.keep gave None for sample" in bench.error(**keys(float(TABLE.max()) / 2))
