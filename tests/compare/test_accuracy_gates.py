import numpy as np
import pytest
from support import models

ONE_HOT = np.eye(50, dtype=np.float32)
LABELS = np.arange(50) % 10


def pair(bench, weights=None, **options):
    """The keys of a test whose two models are right on every sample, before `options` spoil them."""
    weights = np.eye(10)[LABELS] if weights is None else weights
    return {
        "fp32_model": models.linear_model(bench / "fp32.onnx", weights, **options),
        "quant_model": models.linear_model(bench / "int8.onnx", weights, quantized=True, **options),
        "dataset": models.save_dataset(bench / "data.npz", LABELS, x=ONE_HOT),
        "batch_size": 8,
    }


def with_int8(bench, weights=None, **options):
    """The same, where only int8 is spoilt."""
    weights = np.eye(10)[LABELS] if weights is None else weights
    spoilt = models.linear_model(bench / "spoilt.onnx", weights, quantized=True, **options)
    return pair(bench) | {"quant_model": spoilt}


@pytest.mark.parametrize(
    ("fp32", "int8", "threshold"), [(40, 35, 0.1), (50, 47, 0.06), (41, 41, 0), (30, 40, 0)]
)
def test_a_loss_of_exactly_what_is_allowed_passes(bench, fp32, int8, threshold):
    judged = bench.compare(**bench.counted(fp32, int8), acc_diff_threshold=threshold)
    assert judged.failure is None


def test_one_sample_more_fails_with_the_numbers_first(bench):
    judged = bench.compare(**bench.counted(40, 34), acc_diff_threshold=0.1)
    lines = judged.failure.splitlines()
    assert lines[:2] == ["int8 lost 12.00 points of top-1 against fp32; 10.00 is allowed", ""]
    assert lines[2].split()[:4] == ["target", "top-1", "top-5", "F1"]
    assert [line.split()[:3] for line in lines[3:6]] == [
        ["fp32", "80.00%", "(40/50)"],
        ["quant", "68.00%", "(34/50)"],
        ["int8", "68.00%", "(34/50)"],
    ]
    metrics = judged.metrics
    assert (metrics["fp32"]["correct"], metrics["int8"]["correct"], metrics["against"]["fp32"]["lost"]) == (
        40,
        34,
        6,
    )


def test_a_loss_just_over_the_threshold_shows_enough_digits(bench):
    judged = bench.compare(**bench.counted(40, 35), acc_diff_threshold=0.09999)
    assert judged.headline == "int8 lost 10.000 points of top-1 against fp32; 9.999 is allowed"


def test_fp32_has_a_threshold_of_its_own(bench):
    keys = bench.counted(40, 35)
    assert bench.compare(**keys, acc_diff_threshold=0, fp32_diff_threshold=0.1).failure is None
    assert "against fp32" in bench.compare(**keys, acc_diff_threshold=0.5, fp32_diff_threshold=0).headline


def test_int8_is_held_against_its_own_simulation(bench):
    # The runtime removes a second Q and DQ pair when it optimizes, and here that pair decides the class.
    twice = """
        fine = QuantizeLinear(scores, step, zero)
        once = DequantizeLinear(fine, step, zero)
        coarse = QuantizeLinear(once, big_step, zero)
        y = DequantizeLinear(coarse, big_step, zero)
    """
    weights = np.eye(10)[LABELS] * 0.5
    weights[:10] = np.eye(10)[0] * 0.75 + np.eye(10)[1] * 0.875
    keys = with_int8(bench, weights, then=twice, big_step=np.float32(0.45))
    labels = np.where(np.arange(50) < 10, 0, LABELS)
    judged = bench.compare(
        quant_model=keys["quant_model"], dataset=models.save_dataset(bench / "d.npz", labels, x=ONE_HOT)
    )
    assert judged.headline == "int8 lost 20.00 points of top-1 against quant; 1.00 is allowed"


def test_every_target_must_be_above_min_accuracy(bench):
    assert bench.compare(**bench.counted(26, 26)).failure is None
    assert bench.compare(**bench.counted(25, 40)).headline == (
        "top-1 is not above min_accuracy (50.00%): fp32 50.00% (25/50)"
    )


def test_shuffled_labels_fail_and_are_named(bench):
    shuffled = np.random.default_rng(0).permutation(LABELS)
    keys = pair(bench) | {"dataset": models.save_dataset(bench / "d.npz", shuffled, x=ONE_HOT)}
    judged = bench.compare(**keys)
    assert "min_accuracy" in judged.headline
    assert "the labels are shuffled" in judged.failure


def test_labels_counted_from_one_are_named(bench):
    keys = pair(bench, np.eye(11)[LABELS])
    keys["dataset"] = models.save_dataset(bench / "d.npz", LABELS + 1, x=ONE_HOT)
    assert "the labels are off by one" in bench.compare(**keys).failure


def test_labels_beyond_the_classes_fail(bench):
    labels = np.where(np.arange(50) == 44, 10, LABELS)
    error = bench.error(**pair(bench) | {"dataset": models.save_dataset(bench / "d.npz", labels, x=ONE_HOT)})
    assert error.startswith("labels go beyond the model's classes: sample 44 has the label 10")


def test_a_column_of_labels_is_not_broadcast(bench):
    keys = bench.counted(40, 40)
    keys["dataset"] = models.save_dataset(bench / "d.npz", LABELS[:, None], x=ONE_HOT)
    assert bench.compare(**keys, batch_size=50).metrics["int8"]["correct"] == 40


@pytest.mark.parametrize(
    ("samples", "labels", "said"), [(0, 0, "the dataset is empty"), (50, 51, "more labels than samples")]
)
def test_faulty_datasets_are_errors(bench, samples, labels, said):
    dataset = models.save_dataset(bench / "d.npz", np.arange(labels) % 10, x=ONE_HOT[:samples])
    assert said in bench.error(**pair(bench) | {"dataset": dataset})


@pytest.mark.parametrize(
    ("then", "fault"), [("y = Div(scores, scores)", "NaN"), ("y = Log(scores)", "an infinite")]
)
def test_outputs_that_are_not_finite_fail(bench, then, fault):
    weights = np.eye(10)[LABELS] * 0.5 + 0.25
    weights[21, 5] = 0
    assert f"holds {fault}" in (headline := bench.compare(**with_int8(bench, weights, then=then)).headline)
    assert headline.endswith("first at sample 21")


def test_nan_in_another_output_fails_unless_one_was_chosen(bench):
    keys = pair(
        bench, then="y = Identity(scores)\nz = Div(scores, scores)", gives="float[n, c] y, float[n, c] z"
    )
    assert "the output 'z' of fp32 holds NaN" in bench.compare(**keys).headline
    assert bench.compare(**keys, output="y").failure is None


def test_a_constant_output_fails_even_where_it_scores_well(bench):
    labels = np.where(np.arange(50) < 45, 3, 4)
    keys = pair(bench, np.eye(10)[[3] * 50])
    keys["dataset"] = models.save_dataset(bench / "d.npz", labels, x=ONE_HOT)
    judged = bench.compare(**keys)
    assert judged.metrics["int8"]["top1"] == 0.9
    assert (
        judged.headline
        == "the output of fp32 and quant and int8 is constant: the same values for all 50 samples"
    )


def test_a_model_that_is_mostly_right_by_ties_fails(bench):
    tied = np.maximum(np.eye(10)[LABELS], np.eye(10)[9])
    judged = bench.compare(**with_int8(bench, tied))
    assert judged.metrics["int8"]["correct"] == 50
    assert "is a tie on 45 of 50 samples" in judged.headline


def test_a_pass_that_rests_on_a_few_ties_says_so(bench):
    weights = np.eye(10)[LABELS]
    weights[:3, 9] = 1
    judged = bench.compare(**with_int8(bench, weights))
    assert judged.failure is None
    assert judged.metrics["int8"]["ties"] == 3
    assert any("the pass against fp32 rests on ties: on 3 samples" in note for note in judged.notes)


@pytest.mark.parametrize("then", ["y = Sigmoid(scores)", "y = Identity(scores)"])
def test_one_score_for_each_sample_is_a_probability_or_a_logit(bench, then):
    keys = pair(bench, np.where(LABELS[:, None] < 4, 0.25, -0.25), then=then)
    assert "is one score, for the classes 0 and 1" in bench.error(**keys)
    keys["dataset"] = models.save_dataset(bench / "d.npz", LABELS < 4, x=ONE_HOT)
    assert bench.compare(**keys, expect_accuracy=1).failure is None
    strict = bench.compare(**keys, task={"name": "classification", "threshold": 0.9})
    assert strict.metrics["int8"]["correct"] == 30


def test_a_model_may_give_the_class_itself(bench):
    keys = pair(bench, then="y = ArgMax<axis = 1, keepdims = 0>(scores)", gives="int64[n] y")
    assert bench.compare(**keys).metrics["int8"]["correct"] == 50


def test_an_output_without_a_row_for_each_sample_fails(bench):
    keys = pair(bench, then="y = Transpose(scores)", gives="float[c, n] y")
    assert "not a row for each sample" in bench.error(**keys)


def test_models_with_different_classes_fail(bench):
    judged = bench.compare(**with_int8(bench, np.eye(12)[LABELS]))
    assert "differs in shape for sample 0: 10 values from fp32, 12 values from int8" in judged.headline


def test_outputs_are_matched_by_name(bench):
    both = "good = Identity(scores)\nbad = Neg(scores)"
    keys = pair(bench, then=both, gives="float[n, c] good, float[n, c] bad")
    weights = np.eye(10)[LABELS]
    models.linear_model(keys["fp32_model"], weights, then=both, gives="float[n, c] bad, float[n, c] good")
    assert bench.compare(**keys).metrics["fp32"]["correct"] == 50
    assert "has no output 'god' (did you mean 'good'?)" in bench.error(**keys, output="god")

    models.linear_model(keys["fp32_model"], weights)
    assert "outputs are matched by name" in bench.compare(**keys).headline


def test_lone_outputs_may_differ_in_name(bench):
    assert (
        bench.compare(**with_int8(bench, then="z = Identity(scores)", gives="float[n, c] z")).failure is None
    )


def test_expect_accuracy_holds_to_the_nearest_sample(bench):
    keys = bench.counted(40, 40)
    assert bench.compare(**keys, expect_accuracy=0.805).failure is None
    assert bench.compare(**keys, expect_accuracy=0.82, accuracy_tolerance=0.02).failure is None
    assert bench.compare(**keys, expect_accuracy=0.82).headline == (
        "the top-1 of fp32 is 80.00% (40/50); expect_accuracy is 82.00% (41/50)"
    )
    assert "of int8" in bench.compare(**keys, expect_accuracy={"fp32": 0.8, "int8": 0.7}).headline

    del keys["fp32_model"]
    assert "names fp32, but this test runs only" in bench.error(**keys, expect_accuracy={"fp32": 0.8})


def test_min_agreement_sees_flips_that_cancel_out(bench):
    keys = bench.counted(40, 40)
    answers = np.where(np.arange(50) < 10, (LABELS + 1) % 10, LABELS)
    keys["quant_model"] = models.answering_model(bench / "other.onnx", answers, quantized=True)
    assert bench.compare(**keys, min_agreement=0.6).failure is None
    judged = bench.compare(**keys, min_agreement=0.61)
    assert judged.headline == "int8 agrees with fp32 on 60.00% of samples (30/50); min_agreement is 61.00%"
    difference = judged.metrics["against"]["fp32"]
    assert (difference["loss"], difference["lost"], difference["gained"]) == (0, 10, 10)


def test_min_speedup_fails_when_missed_or_when_nothing_is_timed(bench):
    keys = pair(bench)
    assert (
        "times as fast as fp32; min_speedup is 1000000.00" in bench.compare(**keys, min_speedup=1e6).headline
    )
    assert "cannot apply" in bench.compare(**keys, min_speedup=1e-6, skip_batch_num=7).headline
    assert bench.compare(**keys, min_speedup=1e-6, skip_batch_num=6).failure is None


@pytest.mark.parametrize("batching", [{"batch_size": 7}, {"batch_size": 64}, {"skip_batch_num": 45}])
def test_every_sample_counts_once_however_it_is_batched(bench, batching):
    score = bench.compare(**bench.counted(43, 43), **batching).metrics["int8"]
    assert (score["correct"], score["samples"]) == (43, 50)


def test_asking_for_more_batches_than_there_are_prints_the_count(bench):
    judged = bench.compare(**bench.counted(43, 43), batch_size=8, batch_num=9)
    assert judged.metrics["int8"]["samples"] == 50
    assert "batch_num asks for 72 samples, but the dataset has 50; each counts once" in judged.notes


def test_a_subset_of_one_class_is_remarked_on(bench):
    labels = np.sort(LABELS)
    keys = pair(bench, np.eye(10)[labels]) | {
        "dataset": models.save_dataset(bench / "d.npz", labels, x=ONE_HOT)
    }
    judged = bench.compare(**keys | {"batch_size": 2, "batch_num": 2})
    assert judged.failure is None
    assert any("holds one class only" in note for note in judged.notes)


def test_too_few_samples_get_a_remark_and_still_pass(bench):
    small = bench.compare(**bench.counted(20, 20, count=20), acc_diff_threshold=0.1)
    assert small.failure is None
    assert small.notes[0].startswith("20 samples are too few to see a loss of 10.00 points")
    assert bench.compare(**bench.counted(50, 50), acc_diff_threshold=0.1).notes == []


def test_nan_in_the_data_is_not_rounded_away(bench):
    inputs = ONE_HOT.copy()
    inputs[13, 0] = np.nan
    keys = pair(bench) | {"dataset": models.save_dataset(bench / "d.npz", LABELS, x=inputs)}
    del keys["fp32_model"]
    assert bench.error(**keys).endswith("the input 'x' holds NaN, first at sample 13")
