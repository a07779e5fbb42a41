import numpy as np
import pytest
from support import models

from pytest_model_matrix.models.simulation import open_simulated
from pytest_model_matrix.tasks.classification.intervals import paired_interval, samples_needed


@pytest.fixture(scope="module")
def hard_images():
    return models.noisy_images(203, noise=2.0)


def test_counts_equal_those_of_plain_onnxruntime(bench, deep, hard_images):
    images, labels = hard_images
    dataset = models.save_dataset(bench / "hard.npz", labels, x=images)
    metrics = bench.compare(**deep.keys(dataset=dataset, min_cosine=0)).metrics

    def plain(model, **options):
        parts = [images[start : start + 25] for start in range(0, len(images), 25)]
        return np.concatenate([models.plain_outputs(model, {"x": part}, **options) for part in parts])

    scores = {"fp32": plain(deep.fp32), "quant": plain(deep.qdq, optimized=False), "int8": plain(deep.qdq)}
    right = {target: it.argmax(axis=1) == labels for target, it in scores.items()}
    assert 0.3 < right["fp32"].mean() < 0.95
    for target, it in scores.items():
        top5 = (np.argsort(-it, axis=1, kind="stable")[:, :5] == labels[:, None]).any(axis=1)
        assert (metrics[target]["correct"], metrics[target]["top5"]) == (right[target].sum(), top5.mean())
    for reference in ("fp32", "quant"):
        theirs, ours, difference = scores[reference], scores["int8"], metrics["against"][reference]
        cosines = (theirs * ours).sum(axis=1) / np.linalg.norm(theirs, axis=1) / np.linalg.norm(ours, axis=1)
        assert difference["lost"] == (right[reference] & ~right["int8"]).sum()
        assert difference["gained"] == (~right[reference] & right["int8"]).sum()
        assert difference["agreement"] == (theirs.argmax(axis=1) == ours.argmax(axis=1)).mean()
        assert difference["cosine"] == pytest.approx(cosines.min(), abs=1e-6)


def test_a_fixed_batch_size_is_filled_up_and_not_counted(bench, deep):
    fixed = models.deep_model(bench / "fixed.onnx", deep.images, deep.labels, batch=16)
    score = bench.compare(**deep.keys(fp32_model=fixed, batch_size=7, batch_num=3)).metrics["fp32"]
    assert (score["correct"], score["samples"]) == (21, 21)


@pytest.mark.parametrize("form", [lambda source, _: source, models.inside_if, models.with_external_weights])
def test_the_quick_simulation_is_bit_for_bit_the_unoptimized_model(bench, deep, form):
    model, feed = form(deep.qdq, bench / "form.onnx"), {"x": deep.images}
    session = open_simulated(model, 1)
    assert [it.name for it in session.inputs] == ["x"]
    assert np.array_equal(session.run(feed)["logits"], models.plain_outputs(model, feed, optimized=False))


def test_with_no_flips_the_interval_is_wilsons():
    limit = 1.959964**2 / (20 + 1.959964**2)
    assert paired_interval(0, 0, 20) == pytest.approx((-limit, limit))


@pytest.mark.parametrize(("lose", "gain"), [(0.02, 0.005), (0.1, 0.1), (0.01, 0.0)])
def test_the_interval_covers_the_true_loss_about_95_times_in_100(lose, gain):
    draws = np.random.default_rng(0).multinomial(300, [lose, gain, 1 - lose - gain], size=600)
    intervals = [paired_interval(int(lost), int(gained), 300) for lost, gained, _ in draws]
    assert 0.92 < np.mean([low <= lose - gain <= high for low, high in intervals]) < 0.995


def test_the_interval_stays_in_range_when_every_sample_flips():
    low, high = paired_interval(5, 0, 5)
    assert -1 < low < high == 1


def test_the_advised_number_of_samples_is_enough():
    needed = samples_needed(2, 2, 100, 0.01)
    low, high = paired_interval(0.02 * needed, 0.02 * needed, needed)
    assert (high - low) / 2 == pytest.approx(0.01, rel=0.1)
