"""Gates as the matrix spells them: which are refused when it is read, and what the others mean."""

import numpy as np
import pytest
from support import models
from support.comparisons import Bench

from pytest_model_matrix.tasks.likeness import cosine, wary_cosine

RANDOM = np.random.default_rng(0)
REFUSED = {
    "acc_diff_threshold: 1": "allows any loss: top-1 runs from 0 to 1. For 1%, write 1% or 0.01",
    "fp32_diff_threshold: 100%": "'fp32_diff_threshold' of 1 allows any loss",
    "min_agreement: 0": "'min_agreement' of 0 cannot fail",
    "min_accuracy: 1": "cannot be met",
    "expect_accuracy: 0.9, accuracy_tolerance: 1": "cannot fail with a tolerance of 1",
    "min_int8_share: 50%, verify_int8: false": "cannot fail while",
    "gates: {top1: {}}": "this gate checks nothing",
    "gates: {top_1: {min: 0.5}}": "no metric 'top_1' (did you mean 'top1'?)",
    "gates: {top1: {max: 1}}": "'max' of top1 of 1 cannot fail",
    "gates: {top1: {min: 90}}": "cannot be met",
    "gates: {top1: {max_loss: 100%}}": "cannot fail",
    "gates: {top1: {max_loss: much}}": "a percentage such as 1%",
    "gates: {top1: {tolerance: 0.1}}": "'tolerance' is a distance from 'expect'",
    "gates: {cosine: {max_loss: 0.1}}": "is of a pair of targets",
    "task: similarity, gates: {spearman: {max_loss: 1}}": "allows any loss",
    "task: language_model, gates: {kl: {max: .inf}}": "must be a finite number",
    "task: language_model, gates: {kl: {min: 0}}": "cannot fail",
    "task: tagging, acc_diff_threshold: 0.01": "the task 'tagging' has no metric 'top1'",
    "task: taging": "did you mean 'tagging'?",
    "task: {name: similarity, pooling: max}": "'pooling' takes",
}


def test_a_gate_that_cannot_fail_or_apply_is_refused_at_its_line(project):
    shared = (
        "defaults: {kind: quant2, fp32_model: a.onnx, quant_model: b.onnx, dataset: {format: npz, path: d}}"
    )
    rows = [f"  t{number}: {{{keys}}}" for number, keys in enumerate(REFUSED)]
    project.write("matrix.yaml", "\n".join([shared, "tests:", *rows]))
    lines = project.harness("list").out.splitlines()
    for number, said in enumerate(REFUSED.values(), start=3):
        assert any(f"matrix.yaml:{number}:" in line and said in line for line in lines), (said, lines)


def test_a_percentage_is_points_for_the_old_keys_and_relative_for_max_loss(project):
    Bench(project.path).counted(40, 35)
    project.write(
        "matrix.yaml",
        """
        datasets: {data: {format: npz, path: data.npz}}
        defaults: {kind: quant2, fp32_model: fp32.onnx, quant_model: int8.onnx, dataset: data}
        tests:
          points: {acc_diff_threshold: 10%}
          relative: {gates: {top1: {max_loss: 12.5%, min: 70%, expect: 0.8}}}
          red_relative: {gates: {top1: {max_loss: 10%}}}
          red_by_default: {gates: {f1: {min: 0.1}}}
        """,
    )
    run = project.pytest()
    assert all((outcome == "failed") == name.startswith("red") for name, outcome in run.outcomes.items()), (
        run.out
    )
    assert "int8 is 12.50% worse in top-1 than fp32 (80.00% to 70.00%); 10.00% is allowed" in run.out


def regression(bench, fp32, int8, labels):
    return {
        "fp32_model": models.linear_model(bench / "fp32.onnx", np.c_[fp32] / 32),
        "quant_model": models.linear_model(bench / "int8.onnx", np.c_[int8] / 32, quantized=True),
        "dataset": models.save_dataset(bench / "data.npz", labels, x=np.eye(len(fp32), dtype=np.float32)),
        "task": {"name": "regression"},
    }


def test_the_default_gate_sees_a_wrong_scale_which_keeps_the_ranks(bench):
    keys = regression(bench, [1, 2, 3, 4], [4, 8, 12, 16], [0.1, 0.2, 0.3, 0.4])
    assert bench.compare(**keys).headline.endswith("is 7.3485; the default max is 0.2500")
    assert bench.compare(**keys, gates={"spearman": {"max_loss": 0.01}}).failure is None


def test_a_gate_that_a_worse_model_meets_does_not_replace_the_default(bench):
    keys = regression(bench, [1, 2, 3, 4], [4, 3, 2, 1], [0.1, 0.2, 0.3, 0.4])
    for gates in ({"spearman": {"max": 0.9}}, {"rmse": {"min": 0.01}}):
        assert "worse in spearman" in bench.compare(**keys, gates=gates).headline
    keys = regression(bench, [1, 2, 3, 4], [4, 3, 2, 1], None)
    assert "so that a worse model fails" in bench.error(**keys, gates={"rank_agreement": {"max": 0.99}})


def test_a_loss_above_all_that_the_reference_has_cannot_fail(bench):
    keys = bench.counted(20, 1) | {"min_accuracy": 0}
    said = bench.error(**keys, gates={"top1": {"max_loss": 0.5}})
    assert said.endswith("allows 50.00 points, and the top-1 of fp32 is only 40.00%")


def test_agreement_says_nothing_of_a_regressor(bench):
    keys = regression(bench, [20, 22, 24, 26], [31, 25, 29, 17], None) | {"task": {"name": "classification"}}
    assert "Use `task: regression`" in bench.error(**keys, min_agreement=0.99)


def test_a_pass_on_too_few_samples_is_remarked_on(bench):
    keys = regression(bench, [1, 2, 3, 4, 5, 6], [2, 1, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6])
    judged = bench.compare(**keys, gates={"spearman": {"max_loss": 0.06}})
    assert judged.failure is None
    assert judged.notes[0].startswith("6 samples are too few to see a loss of 0.0600 in spearman")
    two = bench.compare(**regression(bench, [1, 2], [1, 2], [1, 2]))
    assert two.notes == ["2 samples are too few to see a loss of 0.0100 in spearman"]


def test_an_expectation_alone_leaves_the_default_loss_in_force(bench):
    keys = regression(bench, [1, 2, 3, 4], [1, 3, 2, 4], [0.1, 0.2, 0.3, 0.4])
    assert "worse in spearman" in bench.compare(**keys, gates={"spearman": {"expect": 1}}).headline
    assert bench.compare(**keys, gates={"spearman": {"expect": 1, "min": 0.7}}).failure is None
    missed = bench.compare(**keys, gates={"spearman": {"expect": 0.999, "min": 0.7}})
    assert missed.headline == "the spearman of fp32 is 1.0000; expect is 0.9990"


@pytest.mark.parametrize(
    ("labels", "said"), [([4, 3, 2, 1], "no loss could show"), ([1] * 4, "meets no gate")]
)
def test_two_models_that_are_equally_useless_do_not_pass(bench, labels, said):
    assert said in bench.compare(**regression(bench, [1, 2, 3, 4], [1, 2, 3, 4], labels)).headline


def test_a_gate_that_needs_labels_is_an_error_without_them(bench):
    keys = regression(bench, [1, 2, 3, 4], [1, 2, 3, 4], None)
    gates = {"rank_agreement": {"min": 0.9}}
    assert bench.compare(**keys, gates=gates).failure is None
    assert "the gate on rmse cannot apply" in bench.error(**keys, gates=gates | {"rmse": {"max": 1}})


def test_labels_that_no_gate_needs_may_be_anything(bench):
    keys = regression(bench, [1, 2, 3, 4], [1, 2, 3, 4], [0.5, np.nan, 1, 2])
    assert "the label of sample 1 is nan" in bench.error(**keys)
    judged = bench.compare(**keys, gates={"max_error": {"max": 0.1}})
    assert (judged.failure, judged.metrics["int8"]["rmse"]) == (None, None)


def test_labels_of_another_sort_are_set_aside_but_a_damaged_one_is_not(bench):
    def labelled(labels):
        return keys | {
            "dataset": models.save_dataset(bench / "d.npz", labels, x=np.eye(50, dtype=np.float32))
        }

    keys = bench.counted(50, 50)
    for labels in (np.full(50, -1), np.arange(50) / 4):
        assert "labels are set aside" in bench.compare(**labelled(labels), min_agreement=0.9).notes[0]
        assert "not a class number" in bench.error(**labelled(labels))
    damaged = np.where(np.arange(50) == 7, -1, np.arange(50) % 10)
    assert "the label of sample 7 is -1" in bench.error(**labelled(damaged), min_agreement=0.9)


@pytest.mark.parametrize("shape", [(20, 300), (300,)])
def test_an_offset_hides_no_damage_from_the_cosine(shape):
    logits, noise = RANDOM.normal(-80, 3, shape), RANDOM.normal(0, 3, shape)
    assert cosine(logits, logits + noise) > 0.999
    assert wary_cosine(logits, logits + noise) < 0.8
    assert wary_cosine(logits, logits + noise / 50) > 0.999


@pytest.mark.parametrize("turn", [np.asarray, np.transpose, np.ravel])
def test_boxes_hide_no_lost_scores_from_the_cosine(turn):
    found = np.vstack([RANDOM.uniform(100, 640, (4, 200)), RANDOM.random((3, 200)) ** 8])
    assert wary_cosine(turn(found), turn(found * (found > 1))) == 0
    assert wary_cosine(turn(found), turn(found * RANDOM.normal(1, 0.01, found.shape))) > 0.999


def test_the_cosine_of_ordinary_outputs_is_the_plain_one():
    for output in (
        RANDOM.normal(size=(12, 384)),
        RANDOM.dirichlet([0.01] * 9, 12),
        RANDOM.normal(0, 9, 1000),
    ):
        rounded = np.round(output, 2)
        assert wary_cosine(output, rounded) == cosine(output, rounded)
