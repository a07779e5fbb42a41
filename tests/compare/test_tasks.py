"""Every task in one real run: a sound model is green, a spoilt one red, and the libraries agree."""

import json

import msgspec
import numpy as np
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy.special import log_softmax, rel_entr, softmax
from scipy.stats import spearmanr
from sklearn.metrics import f1_score, jaccard_score
from support import models
from support.datasets import write

from pytest_model_matrix.report.markdown import write_markdown
from pytest_model_matrix.results import Report
from pytest_model_matrix.tasks.tagging.scoring import entities

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "##s", *(f"w{number}" for number in range(27))]
TAGS = ["O", "B-A", "I-A", "B-B", "I-B"]
RANDOM = np.random.default_rng(0)
TABLE = np.float32(RANDOM.normal(size=(len(WORDS), 24)))
ROWS = np.float32(RANDOM.normal(size=(60, 24)))
PIXELS = np.float32(RANDOM.normal(size=(6, 8, 8, 24)))
SENTENCES = [RANDOM.integers(5, len(WORDS), RANDOM.integers(3, 9)) for _ in range(80)]
COLOURS = np.uint8(255 * np.eye(3))

BY_TOKEN = (
    "g (int64[n, t] input_ids) => (float[n, t, c] y) { e = Gather(table, input_ids)\n y = MatMul(e, w) }"
)
DECODER = """g (int64[n, t] input_ids, float[n, 2, past, 4] "past_key_values.0.key")
    => (float[n, t, c] logits, float[n, 2, past, 4] "present.0.key") {
    e = Gather(table, input_ids)
    s = MatMul(e, w)
    logits = Sub(s, offset)
    "present.0.key" = Identity("past_key_values.0.key")
}"""
ONE_PRODUCT = "g (float[n, 24] x) => (float[n, c] y) { y = MatMul(x, w) }"
BY_PIXEL = """g (float[n, 8, 8, 24] x) => (float[n, c, 8, 8] y) { s = MatMul(x, w)
    y = Transpose<perm = [0, 3, 1, 2]>(s) }"""
# A picture's colour chooses its detections, which are the rows of `w`.
DETECTOR = """g (float[n, 3, 16, 16] x) => ({outputs}) {{
    colour = ReduceMax<axes = [2, 3], keepdims = 0>(x)
    pure = Floor(colour)
    flat = MatMul(pure, w)
    {tail}
}}"""
DETR = DETECTOR.format(
    outputs="float[n, 2, 5] logits, float[n, 2, 4] pred_boxes",
    tail="""both = Reshape(flat, shape)
    scores, pred_boxes = Split<axis = 2>(both, sizes)
    logits = Mul(scores, ten)""",
)
YOLO = DETECTOR.format(
    outputs="float[n, 6, 8] y", tail="shares = Reshape(flat, shape)\n y = Mul(shares, to_pixels)"
)
BOXES = (
    np.float32([[[0.3, 0.4, 0.4, 0.3], [0.7, 0.6, 0.3, 0.3]]] * 3)
    + np.float32([0, 0.03, 0.06])[:, None, None]
)
CATEGORIES = [1, 3]

USERS = """
import numpy as np
from pytest_model_matrix import Metric, Samples, Task


class Rows(Samples):
    def __init__(self, path, count):
        data = np.load(path)
        self.rows = data["x"][:count]
        super().__init__(path, count, labels=[{"wanted": it} for it in data["labels"][:count]])

    def read(self, indices, inputs):
        return [self.rows[indices]]


class Misses(Task):
    metrics = [Metric("miss", "lower", "mm", least=0), Metric("drift", "lower", least=0, of_pair=True)]

    def measure(self, output, label):
        import units

        return {"miss": abs(output[0] - label["wanted"]) * units.MILLIMETRES}

    def keep(self, output):
        return output

    def pair(self, reference, model):
        return {"drift": abs(reference - model).max()}
"""


def weights(columns):
    return np.float32(np.random.default_rng(columns).normal(size=(24, columns)))


def save_models(folder, name, text, w, **more):
    models.save_text_model(folder / f"{name}.onnx", text, w=w, **more)
    spoilt = np.random.default_rng(1).permutation(w)[::-1] * np.float32(-1 if name in ("detr", "yolo") else 1)
    models.save_text_model(folder / f"{name}_spoilt.onnx", text, w=spoilt, **more)


def embedding(ids):
    return (TABLE[[2, *ids, 3]] @ weights(16)).mean(axis=0)


def similarities():
    pairs = zip(map(embedding, SENTENCES[::2]), map(embedding, SENTENCES[1::2]), strict=True)
    return np.array([a @ b / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs])


def spelt(ids):
    return " ".join(WORDS[it] for it in ids)


def tags(ids, mistaken=False):
    numbers = (TABLE[ids] @ weights(5)).argmax(axis=1)
    return [TAGS[(it + (mistaken and word == 7)) % 5] for it, word in zip(numbers, ids, strict=True)]


SCORES = np.round(4 * similarities() + RANDOM.normal(0, 0.3, 40), 1)
TARGETS = np.round((ROWS @ weights(1))[:, 0] + RANDOM.normal(0, 3, 60))
MASKS = np.where(
    RANDOM.random((6, 8, 8)) < 0.3, RANDOM.choice([0, 255], (6, 8, 8)), (PIXELS @ weights(4)).argmax(3)
)
CLASSES = np.where(RANDOM.random(60) < 0.2, 0, (ROWS @ weights(7)).argmax(axis=1))
TEXT = [5]
for _ in range(99):
    TEXT.append(5 + RANDOM.choice(27, p=softmax(np.float64(TABLE[TEXT[-1]] @ weights(32))[5:] / 4)))


def save_detection(folder):
    objects, found = [], []
    for number, colour in enumerate(COLOURS):
        (folder / "pictures").mkdir(exist_ok=True)
        Image.new("RGB", (200, 100), tuple(colour)).save(folder / f"pictures/{number}.png")
        for (x, y, width, height), category in zip(BOXES[number].tolist(), CATEGORIES, strict=True):
            box = [200 * (x - width / 2), 100 * (y - height / 2), 200 * width, 100 * height]
            shared = {"image_id": 10 + number, "category_id": category}
            found.append({**shared, "bbox": box, "score": 0.9 - number / 10})
            moved = [box[0] + 7 * number, *box[1:]]
            objects.append({**shared, "id": len(found), "bbox": moved, "iscrowd": 0, "area": box[2] * box[3]})
    pictures = [{"id": 10 + at, "file_name": f"{at}.png", "width": 200, "height": 100} for at in range(3)]
    categories = [{"id": it, "name": f"thing {it}"} for it in CATEGORIES]
    write(
        folder / "instances.json",
        json.dumps({"images": pictures, "annotations": objects, "categories": categories}),
    )
    write(folder / "found.json", json.dumps(found))

    confidence = np.float32([0.9, 0.8, 0.7])[:, None, None]
    detr = np.concatenate([np.eye(5)[CATEGORIES] * confidence, BOXES], axis=2)
    constants = {"shape": np.int64([-1, 2, 9]), "sizes": np.int64([5, 4]), "ten": np.float32(10)}
    save_models(folder, "detr", DETR, np.float32(detr.reshape(3, -1)), **constants)

    # In a letterbox, the picture is the middle half. Each object is found by four anchors.
    boxed = BOXES * [1, 0.5, 1, 0.5] + [0, 0.25, 0, 0]
    yolo = np.tile(np.concatenate([boxed, np.eye(2) * confidence], axis=2), (1, 4, 1)).transpose(0, 2, 1)
    constants = {"shape": np.int64([-1, 6, 8]), "to_pixels": np.float32([[16]] * 4 + [[1]] * 2)}
    save_models(folder, "yolo", YOLO, np.float32(yolo.reshape(3, -1)), **constants)


@pytest.fixture(scope="module")
def folder(module_project):
    folder = module_project.path
    write(folder / "vocab.txt", "\n".join(WORDS))
    write(folder / "corpus.txt", "\ufeff" + spelt(TEXT).replace("w1 ", "w1\r\n"))
    pairs = zip(SENTENCES[::2], SENTENCES[1::2], SCORES, strict=True)
    write(folder / "pairs.csv", "".join(f"{spelt(a)},{spelt(b)},{score}\r\n" for a, b, score in pairs))
    # The plural is a second token, whose tag must not count.
    lines = (map("{}s\tNN\t{}\r\n".format, spelt(it).split(), tags(it, mistaken=True)) for it in SENTENCES)
    write(folder / "words.conll", "-DOCSTART- -X- O\r\n\r\n" + " \r\n".join(map("".join, lines)))
    write(folder / "config.json", json.dumps({"id2label": dict(enumerate(TAGS))}))
    models.save_dataset(folder / "targets.npz", TARGETS, x=ROWS)
    models.save_dataset(folder / "one_hot.npz", np.eye(7)[CLASSES], x=ROWS)
    models.save_dataset(folder / "masks.npz", np.uint8(MASKS), x=PIXELS)
    save_models(folder, "regression", ONE_PRODUCT, weights(1))
    save_models(folder, "classification", ONE_PRODUCT, weights(7))
    save_models(folder, "similarity", BY_TOKEN, weights(16), table=TABLE)
    save_models(folder, "tagging", BY_TOKEN, weights(5), table=TABLE)
    save_models(folder, "language_model", DECODER, weights(32) / 4, table=TABLE, offset=np.float32(80))
    save_models(folder, "segmentation", BY_PIXEL, weights(4))
    save_detection(folder)
    write(folder / "own/mine.py", USERS)
    write(folder / "own/units.py", "MILLIMETRES = 1")
    return folder


TOKENS = {"tokenizer": "vocab.txt"}
COCO_KEYS = {"format": "coco", "path": "pictures", "labels": "instances.json", "resize": [16, 16]}
PAIRS = {"columns": ["a", "b", "score"], "text": ["a", "b"], "label": "score"}
CASES = {
    "classification": {"dataset": {"format": "npz", "path": "one_hot.npz"}},
    "regression": {"dataset": {"format": "npz", "path": "targets.npz"}},
    "similarity": {"dataset": {"format": "text", "path": "pairs.csv", **PAIRS, **TOKENS}},
    "tagging": {"dataset": {"format": "conll", "path": "words.conll", "classes": TAGS, **TOKENS}},
    "language_model": {"dataset": {"format": "corpus", "path": "corpus.txt", "window": 16, **TOKENS}},
    "segmentation": {"dataset": {"format": "npz", "path": "masks.npz"}},
    "detr": {"dataset": COCO_KEYS, "task": "detection"},
    "yolo": {"dataset": COCO_KEYS | {"letterbox": True}, "task": {"name": "detection", "nms_iou": 0.5}},
    "own": {
        "dataset": {"format": "own/mine.py:Rows", "path": "targets.npz", "count": 50},
        "task": "own/mine.py:Misses",
    },
}


@pytest.fixture(scope="module")
def run(module_project, folder):
    tests, derived = {}, {}
    for name, keys in CASES.items():
        model = "regression" if name == "own" else name
        shared = {"kind": "quant2", "fp32_model": f"{model}.onnx", "task": name, "batch_size": 3, **keys}
        for test, source in ((name, model), (f"{name}_spoilt", f"{model}_spoilt")):
            quantize = {"model": f"{source}.onnx", "method": "dynamic", "weight_type": "uint8"}
            derived[f"{source}8"] = {"quantize": quantize}
            tests[test] = {**shared, "quant_model": f"{source}8"}
    tests["any_two"] = {
        "kind": "compare",
        "reference": "language_model.onnx",
        "model": "language_model_spoilt.onnx",
        "task": "language_model",
        "gates": {"kl": {"max": 0.05}, "agreement": {"min": "90%"}},
        **CASES["language_model"],
    }
    tests["wrong_task"] = tests["classification"] | {
        "task": "language_model",
        "xfail": "no excuse for a mistake",
    }
    tests["own_typo"] = tests["own"] | {"gates": {"mis": {"max": 1}}}
    tests["own_breaks"] = tests["own"] | {"dataset": CASES["regression"]["dataset"], "xfail": "nor for this"}
    matrix = json.loads(json.dumps({"models": derived, "tests": tests}))  # so that YAML needs no aliases
    write(folder / "matrix.yaml", yaml.safe_dump(matrix))
    return module_project.pytest("matrix.yaml", "--matrix-html=page.html")


def fp32(run, name):
    return run.tests[name]["metrics"]["fp32"]


@pytest.mark.parametrize("name", CASES)
def test_the_default_gate_passes_a_sound_model_and_fails_a_spoilt_one(run, name):
    sound, spoilt = run.tests[name], run.tests[f"{name}_spoilt"]
    assert sound["outcome"] == "passed", sound["reason"]
    assert spoilt["outcome"] == "failed", spoilt["reason"]
    assert "is allowed" in spoilt["reason"]
    assert "most noise is added by" in spoilt["reason"]
    assert "could not be made" not in spoilt["reason"]
    difference = spoilt["metrics"]["against"]["fp32"]
    assert difference["interval"][0] <= difference["loss"] <= difference["interval"][1]
    if name != "own":  # whose tests do not wait for each other
        assert sorted([fp32(run, name)["cached"], fp32(run, f"{name}_spoilt")["cached"]]) == [False, True]
    assert sound["metrics"]["int8_share"] == 1


def test_the_metrics_equal_those_of_scipy_and_scikit_learn(run):
    values = (ROWS @ weights(1))[:, 0]
    assert fp32(run, "regression")["spearman"] == pytest.approx(spearmanr(values, TARGETS).statistic)
    assert fp32(run, "regression")["rmse"] == pytest.approx(np.sqrt(np.mean((values - TARGETS) ** 2)))
    assert fp32(run, "similarity")["spearman"] == pytest.approx(spearmanr(similarities(), SCORES).statistic)
    predicted = (ROWS @ weights(7)).argmax(axis=1)
    assert fp32(run, "classification")["f1"] == pytest.approx(f1_score(CLASSES, predicted, average="macro"))
    pixels = (PIXELS @ weights(4)).argmax(axis=3)[MASKS != 255]
    assert fp32(run, "segmentation")["miou"] == pytest.approx(
        jaccard_score(MASKS[MASKS != 255], pixels, average="macro")
    )


def test_entities_are_counted_as_seqeval_counts_them(run):
    from seqeval.metrics import f1_score as entity_f1
    from seqeval.metrics.sequence_labeling import get_entities

    expected = entity_f1([tags(it, mistaken=True) for it in SENTENCES], [tags(it) for it in SENTENCES])
    assert 0.5 < expected < 1
    assert fp32(run, "tagging")["f1"] == pytest.approx(expected)
    for sequence in np.random.default_rng(0).choice([*TAGS, "E-A", "S-A", "S-B"], (200, 8)).tolist():
        assert entities(sequence) == {(kind, start, end + 1) for kind, start, end in get_entities(sequence)}


def test_perplexity_and_kl_are_over_whole_windows(run, folder):
    windows = np.reshape(TEXT[:96], (6, 16))
    log_p = log_softmax(TABLE[windows] @ weights(32) / 4, axis=2)
    perplexity = np.exp(-np.take_along_axis(log_p[:, :-1], windows[:, 1:, None], axis=2).mean())
    assert fp32(run, "language_model")["perplexity"] == pytest.approx(perplexity, rel=1e-4)

    feed = {"input_ids": windows, "past_key_values.0.key": np.zeros((6, 2, 0, 4), np.float32)}
    spoilt = softmax(models.plain_outputs(folder / "language_model_spoilt.onnx", feed), axis=2)
    test = run.tests["any_two"]
    assert test["metrics"]["against"]["reference"]["kl"] == pytest.approx(
        rel_entr(np.exp(log_p), spoilt).sum(2).mean(), rel=1e-4
    )
    assert "the KL between model and reference is" in test["reason"]
    assert "min is 90.00%" in test["reason"]


@pytest.mark.parametrize("layout", ["detr", "yolo"])
def test_map_is_that_of_pycocotools_on_the_same_detections(run, folder, layout):
    truth = COCO(folder / "instances.json")
    evaluation = COCOeval(truth, truth.loadRes(str(folder / "found.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert 0.3 < evaluation.stats[0] < 0.9
    assert [fp32(run, layout)[it] for it in ("map", "map50")] == pytest.approx(evaluation.stats[:2])
    assert run.tests[layout]["metrics"]["against"]["fp32"]["agreement"] == 1


def test_a_mistake_is_an_error_that_names_its_place(run):
    assert run.outcomes["wrong_task"] == run.outcomes["own_typo"] == run.outcomes["own_breaks"] == "error"
    assert "mine.py:Misses: IndexError" in run.tests["own_breaks"]["reason"]
    assert "has shape [7] for sample 0, but a language model" in run.tests["wrong_task"]["reason"]
    assert "no metric 'mis' (did you mean 'miss'?)" in run.tests["own_typo"]["reason"]


def test_every_report_prints_a_metric_that_it_has_never_heard_of(run, folder):
    metrics = run.tests["own"]["metrics"]
    assert {"name": "miss", "better": "lower", "unit": "mm"}.items() <= metrics["definitions"][0].items()
    assert {"metric": "miss", "rule": "max_loss", "value": 0.01, "relative": True}.items() <= metrics[
        "gates"
    ][0].items()
    write_markdown(msgspec.convert(run.report, Report), folder / "page.md")
    for text in (run.out, (folder / "page.html").read_text(), (folder / "page.md").read_text()):
        assert f"{metrics['int8']['miss']:.4f} mm" in text
        assert "drift" in text


def test_a_module_that_a_users_task_imports_is_part_of_the_key(run, module_project, folder):
    write(folder / "own/units.py", "MILLIMETRES = 1000")
    again = module_project.pytest("matrix.yaml::own")
    assert fp32(again, "own")["miss"] == pytest.approx(1000 * fp32(run, "own")["miss"])


def test_init_picks_the_task_from_the_model_and_the_data(module_project, folder):
    assert module_project.harness("init", "drafted.yaml").code == 0
    tests = yaml.safe_load((folder / "drafted.yaml").read_text())["tests"]
    for name in ("regression", "similarity", "tagging", "language_model", "segmentation"):
        assert tests[f"{name}_int8"]["task"] == name
    for name in ("detr_int8", "yolo_int8"):
        assert tests[name]["gates"] == {"map": {"max_loss": "1%"}, "agreement": {"min": 0.5}}
    assert "acc_diff_threshold" in tests["classification_int8"]
