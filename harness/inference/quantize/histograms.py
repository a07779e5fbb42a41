"""Ranges that leave out the outliers of a tensor."""

import numpy as np

from harness.inference.datasets.inputs import Array

_BINS = 2048
_LEVELS = 256
_BINS_BETWEEN_CANDIDATES = 8


class Histogram:
    """Of the magnitudes of a tensor whose extremes are known."""

    def __init__(self, low: float, high: float) -> None:
        self._low, self._high = low, high
        self._peak = max(-low, high)
        self._counts = np.zeros(_BINS, np.int64)
        self._zeros = 0

    def add(self, values: Array) -> None:
        scaled = np.abs(values.reshape(-1))
        self._zeros += scaled.size - int(np.count_nonzero(scaled))
        scaled /= np.float32(self._peak)
        scaled *= _BINS
        counts = np.bincount(scaled.astype(np.intp), minlength=_BINS)
        self._counts += counts[:_BINS]
        self._counts[-1] += counts[_BINS:].sum()

    def percentile_range(self, percentile: float) -> tuple[float, float]:
        below = np.cumsum(self._counts)
        return self._range(int(np.searchsorted(below, below[-1] * (percentile / 100))) + 1)

    def entropy_range(self) -> tuple[float, float]:
        """The range whose quantized distribution has the least Kullback-Leibler divergence."""
        counts = self._counts.astype(np.float64)
        counts[0] -= self._zeros  # exact in any range, and after a Relu they would outweigh the rest
        levels = _LEVELS // 2 if self._low < 0 < self._high else _LEVELS
        widest_first = range(_BINS, levels - 1, -_BINS_BETWEEN_CANDIDATES)
        return self._range(min(widest_first, key=lambda bins: _divergence(counts, bins, levels)))

    def _range(self, bins: int) -> tuple[float, float]:
        limit = self._peak * bins / _BINS
        return max(self._low, -limit), min(self._high, limit)


def _divergence(counts: Array, bins: int, levels: int) -> float:
    """Between the values, clipped to the first `bins`, and those within them, merged into `levels`."""
    kept = counts[:bins]
    clipped = kept.copy()
    clipped[-1] += counts[bins:].sum()
    used = clipped > 0
    level = np.arange(bins) * levels // bins
    merged = np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1)
    # Both are shares of all values. Scaling the second up to 1 would hide what clipping costs.
    actual, quantized = clipped[used] / counts.sum(), merged[level][used] / counts.sum()
    if not quantized.all():
        return np.inf
    return float(np.sum(actual * np.log(actual / quantized)))
