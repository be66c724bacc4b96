"""The reference point under the Jensen-Shannon divergence, by Newton's method on log probabilities."""

import numpy as np

from batchcredal.decide.centres.closed_forms import mean
from batchcredal.decide.grid import Floats

_MOST_STEPS = 100
_SETTLED = 1e-6  # a row stops after a step this small, since the error that remains is about its square
_FLOOR = 1e-200  # keeps the divisions finite for a class to which no member gives any probability


def jensen_shannon_centre(points: Floats, weights: Floats) -> Floats:
    """Find the Jensen-Shannon point of each row, starting from the mean.

    At the optimum, the mean of log(1 + member / point) is the same for every class that some member allows.
    """
    result = mean(points, weights)
    rows = np.arange(len(result))
    for _ in range(_MOST_STEPS):
        point = np.maximum(result[rows], _FLOOR)
        ratios = points / point
        pulls = mean(np.log1p(ratios), weights)
        ratios /= ratios + 1
        slopes = mean(ratios, weights)
        mobility = np.divide(1, slopes, out=np.zeros_like(slopes), where=slopes > _FLOOR)
        level = (point * mobility * pulls).sum(axis=1, keepdims=True) / (point * mobility).sum(axis=1, keepdims=True)
        moved = point * np.exp((pulls - level) * mobility) * (mobility > 0)
        result[rows] = moved = moved / moved.sum(axis=1, keepdims=True)
        # Divergences are relative, so a small class must settle on its own scale.
        unsettled = (np.abs(moved - point) > _SETTLED * np.sqrt(point)).any(axis=1)
        if not unsettled.any():
            break
        rows, points, weights = rows[unsettled], points[:, unsettled], weights[:, unsettled]
    return result
