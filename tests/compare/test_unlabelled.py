import tracemalloc

import numpy as np
from support import models

VECTORS = np.random.default_rng(0).integers(1, 32, (50, 16)) / 32


def embedding_keys(bench, spoilt_row=None, **options):
    weights = VECTORS.copy()
    if spoilt_row is not None:
        weights[spoilt_row] = weights[spoilt_row, ::-1]
    return {
        "fp32_model": models.linear_model(bench / "fp32.onnx", VECTORS, **options),
        "quant_model": models.linear_model(bench / "int8.onnx", weights, quantized=True, **options),
        "dataset": models.save_dataset(bench / "data.npz", x=np.eye(50, dtype=np.float32)),
        "batch_size": 8,
    }


def token_model(path, at_padding, quantized):
    """A vector for each token, in which `at_padding` is added wherever the mask is 0."""
    text = """encoder (int64[n, t] input_ids, int64[n, t] attention_mask) => (float[n, t, 16] y) {
        vectors = Gather(table, input_ids)
        hidden = MatMul(vectors, w)
        mask = Cast<to = 1>(attention_mask)
        padding = Sub(one, mask)
        column = Unsqueeze(padding, last)
        extra = Mul(column, at_padding)
        y = Add(hidden, extra)
    }"""
    constants = {"one": np.float32(1), "last": np.int64([-1]), "at_padding": np.float32(at_padding)}
    models.save_text_model(path, text, table=np.float32(VECTORS), w=np.float32(VECTORS[:16]), **constants)
    return models.quantize_dynamic(path, path.with_stem("dynamic")) if quantized else path


def test_without_labels_a_gate_on_outputs_is_required(bench):
    keys = embedding_keys(bench)
    assert "has no labels, so there is no accuracy to gate" in bench.error(**keys)
    assert "expect_accuracy cannot apply" in bench.error(**keys, min_cosine=0.9, expect_accuracy=0.9)


def test_equal_embeddings_pass_with_no_accuracy_reported(bench):
    judged = bench.compare(**embedding_keys(bench), min_cosine=1, min_agreement=1)
    assert (judged.failure, judged.notes) == (None, [])
    assert (judged.metrics["int8"]["samples"], judged.metrics["int8"]["top1"]) == (50, None)


def test_thresholds_on_accuracy_do_not_lapse_in_silence(bench):
    judged = bench.compare(**embedding_keys(bench), min_cosine=0.9, acc_diff_threshold=0.05)
    assert judged.notes == ["the dataset has no labels, so the thresholds on accuracy do not apply"]


def test_min_cosine_is_of_the_worst_sample(bench):
    judged = bench.compare(**embedding_keys(bench, spoilt_row=37), min_cosine=0.99)
    assert "min_cosine is 0.9900 (1 of 50 samples are under it)" in judged.headline
    assert f"cosine {judged.metrics['against']['fp32']['cosine']:.4f}: sample 37" in judged.failure


def test_an_output_of_zeros_has_no_likeness(bench):
    keys = embedding_keys(bench)
    models.linear_model(keys["quant_model"], VECTORS * (np.arange(50) != 4)[:, None], quantized=True)
    assert "falls to 0.0000" in bench.compare(**keys, min_cosine=0.5).headline


def test_models_that_ignore_their_input_do_not_pass_by_agreeing(bench):
    keys = embedding_keys(bench)
    for name, quantized in (("fp32_model", False), ("quant_model", True)):
        models.linear_model(keys[name], VECTORS[[0] * 50], quantized=quantized)
    assert "is constant" in bench.compare(**keys, min_cosine=0.9).headline

    keys["dataset"] = models.save_dataset(bench / "same.npz", x=np.eye(50, dtype=np.float32)[[0] * 5])
    assert bench.compare(**keys, min_cosine=0.9).failure is None


def test_a_single_number_has_no_cosine(bench):
    keys = embedding_keys(bench, then="y = ReduceMean<axes = [1]>(scores)", gives="float[n, 1] y")
    assert bench.error(**keys, min_cosine=0.5).startswith("min_cosine cannot apply")


def test_of_several_outputs_one_must_be_chosen(bench):
    keys = embedding_keys(
        bench, then="y = Identity(scores)\nz = Neg(scores)", gives="float[n, c] y, float[n, c] z"
    )
    assert "say which with 'output'" in bench.error(**keys, min_cosine=0.9)
    assert bench.compare(**keys, min_cosine=0.9, output="z").failure is None


def test_padding_counts_neither_for_nor_against(bench):
    tokens = np.random.default_rng(0).integers(0, 50, (20, 16))
    mask = np.int64(np.arange(16) < np.arange(20)[:, None] % 8 + 1)
    dataset = models.save_dataset(bench / "tokens.npz", input_ids=tokens, attention_mask=mask)
    keys = {"fp32_model": token_model(bench / "fp32.onnx", 1000, False), "dataset": dataset, "batch_size": 6}

    differs_at_padding = token_model(bench / "a.onnx", -1000, True)
    assert bench.compare(**keys, quant_model=differs_at_padding, min_cosine=0.999).failure is None

    agrees_at_padding = models.scaled(
        token_model(bench / "b.onnx", 1000, True), bench / "c.onnx", "w_scale", -1
    )
    assert "falls to -" in bench.compare(**keys, quant_model=agrees_at_padding, min_cosine=0.9).headline


def test_large_outputs_are_not_held_in_memory_nor_left_behind(bench):
    keys = embedding_keys(bench, then="y = Tile(scores, times)", times=np.int64([1, 4096]))
    tracemalloc.start()
    try:
        judged = bench.compare(**keys | {"batch_size": 1}, min_cosine=0.99)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert judged.failure is None
    assert peak < 50 * 16 * 4096 * 4 / 3
    assert list(judged.out.iterdir()) == []


def test_agreement_on_one_class_alone_is_remarked_on(bench):
    keys = embedding_keys(bench, then="y = Max(scores, bias)", bias=np.float32(9 * np.eye(16)[3]))
    judged = bench.compare(**keys, min_agreement=1)
    assert judged.failure is None
    (note,) = judged.notes
    assert note.startswith("fp32 predicts the same for every sample")


def test_labels_under_another_name_do_not_turn_off_the_accuracy_gates(bench):
    keys = embedding_keys(bench)
    models.save_dataset(keys["dataset"], x=np.eye(50, dtype=np.float32), y=np.zeros(50, np.int64))
    assert "give the dataset `labels: y`" in bench.error(**keys)
    assert "give the dataset `labels: y`" in bench.error(**keys, min_agreement=1, min_accuracy=0.5)
    assert bench.compare(**keys, min_agreement=1).failure is None


def test_embeddings_are_compared_by_cosine_although_the_dataset_has_labels(bench):
    tokens = np.random.default_rng(0).integers(0, 50, (20, 16))
    arrays = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    keys = {
        "fp32_model": token_model(bench / "fp32.onnx", 0, False),
        "quant_model": token_model(bench / "a.onnx", 0, True),
        "dataset": models.save_dataset(bench / "tokens.npz", np.arange(20) % 2, **arrays),
    }
    judged = bench.compare(**keys, min_cosine=0.999)
    assert (judged.failure, judged.metrics["int8"]["top1"]) == (None, None)
    assert "min_cosine takes the place of the accuracy gates" in judged.notes[0]
    assert "falls to" in bench.compare(**keys, min_cosine=1).headline
    assert "top-1 needs one score" in bench.error(**keys, min_cosine=0.999, acc_diff_threshold=0.01)
