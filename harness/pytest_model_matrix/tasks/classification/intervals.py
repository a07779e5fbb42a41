"""How far a loss that was counted on a sample may lie from the true one."""

import math

_Z = 1.959964  # 95%, two-sided
_BISECTIONS = 40


def paired_interval(lost: float, gained: float, samples: float) -> tuple[float, float]:
    """The 95% score interval (Tango, 1998) on the loss `(lost - gained) / samples`.

    Unlike the usual normal interval, it does not shrink to a point when few predictions flip.
    """
    return -_upper_limit(gained, lost, samples), _upper_limit(lost, gained, samples)


def samples_needed(lost: int, gained: int, samples: int, wanted_margin: float) -> int:
    """Roughly how many samples give that margin, if predictions keep flipping at this rate."""
    flip_rate = (lost + gained) / samples
    # The first term is the normal approximation; the second is exact when nothing flips.
    needed = max(_Z**2 * flip_rate / wanted_margin**2, _Z**2 / wanted_margin)
    step = 10 ** max(0, int(math.log10(needed)) - 1)
    return int(math.ceil(needed / step) * step)


def _upper_limit(lost: float, gained: float, samples: float) -> float:
    low, high = (lost - gained) / samples, 1.0
    for _ in range(_BISECTIONS):
        loss = (low + high) / 2
        if samples * loss - (lost - gained) > _Z * _deviation(lost, gained, samples, loss):
            high = loss
        else:
            low = loss
    return high


def _deviation(lost: float, gained: float, samples: float, loss: float) -> float:
    """The standard deviation of `lost - gained`, at the likeliest rate of gains for that true loss."""
    linear = loss * (2 * samples - lost + gained) - lost - gained
    discriminant = linear**2 + 8 * samples * gained * loss * (1 - loss)
    gain_rate = (math.sqrt(max(0.0, discriminant)) - linear) / (4 * samples)
    return math.sqrt(max(0.0, samples * (2 * gain_rate + loss * (1 - loss))))
