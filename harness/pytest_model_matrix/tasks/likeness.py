"""How alike two lists of numbers are."""

import math

import numpy as np

from pytest_model_matrix.datasets.inputs import Array

_LEAST_WIDTH = 8  # fewer numbers have no offset to speak of
_OFFSET_RATIO = 3  # of the mean to the spread around it
_SCALE_GAP = 16
_LEAST_SMALL_SHARE = 1 / 8


def cosine(first: Array, second: Array) -> float:
    first, second = (
        first.ravel().astype(np.float64, copy=False),
        second.ravel().astype(np.float64, copy=False),
    )
    lengths = math.sqrt(_dot(first, first) * _dot(second, second))
    if lengths == 0:
        return 0.0 if first.any() or second.any() else 1.0
    value = _dot(first, second) / lengths
    return min(value, 1.0) if math.isfinite(value) else 0.0


def wary_cosine(reference: Array, model: Array) -> float:
    """The cosine, or that of what large numbers would hide in it if that is lower.

    Logits may share an offset that softmax ignores, and a detector's scores lie beside boxes in pixels.
    """
    cosines = [cosine(reference, model)]
    if reference.shape != model.shape or reference.ndim > 2:
        return cosines[0]
    if reference.shape[-1] >= _LEAST_WIDTH:
        offsets = reference.mean(axis=-1, keepdims=True, dtype=np.float64)
        varying = reference - offsets
        if (
            np.square(offsets).mean()
            > _OFFSET_RATIO**2 * _dot(varying.ravel(), varying.ravel()) / varying.size
        ):
            cosines.append(cosine(varying, model - model.mean(axis=-1, keepdims=True, dtype=np.float64)))
    sizes = np.abs(reference, dtype=np.float32)
    for axis in range(reference.ndim):
        peaks = sizes.max(axis=1 - axis) if reference.ndim == 2 else sizes
        if (small := _small_channels(peaks)) is not None:
            cosines.append(cosine(reference.compress(small, axis), model.compress(small, axis)))
    return min(cosines)


def _small_channels(peaks: Array) -> Array | None:
    """Those on a far smaller scale than the rest. Probabilities, all up to 1, count as one scale."""
    if peaks.max() <= _SCALE_GAP:
        return None
    ordered = np.maximum(np.sort(peaks), 1)
    gaps = np.flatnonzero(ordered[1:] > _SCALE_GAP * ordered[:-1])
    if not gaps.size:
        return None
    small: Array = peaks <= ordered[gaps[-1]]
    return small if (small & (peaks > 0)).mean() >= _LEAST_SMALL_SHARE else None


def spearman(first: Array, second: Array) -> float:
    """NaN where either is constant."""
    ranks = [it - it.mean() for it in map(_ranks, (first, second))]
    return cosine(*ranks) if all(it.any() for it in ranks) else math.nan


def _ranks(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Array = (counts.cumsum() - (counts - 1) / 2)[positions]
    return ranks


def _dot(first: Array, second: Array) -> float:
    # `@` would wake BLAS's threads, one for each core, which other tests are using.
    return float(np.einsum("i,i", first, second))
