"""The one grid on which values are compared, and exact arithmetic on shares."""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ticks = NDArray[np.int32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

TICKS_IN_ONE = 10**7
_SUM_TOLERANCE = 0.01 + 1e-6  # enough for probabilities that were saved with three decimals
_SUM_NOISE = 1e-6
# Round decimals often lie exactly on a half, where float noise would part two equal values.
_JUST_OVER_HALF = 0.500001


def to_ticks(values: Floats) -> Ticks:
    """Round non-negative values to whole multiples of 1e-7, halves upwards."""
    scaled = values * TICKS_IN_ONE
    scaled += _JUST_OVER_HALF
    return scaled.astype(np.int32)


def from_ticks(ticks: Ticks) -> NDArray[np.float32]:
    """Each tick up to 1 has a float32 of its own, so stored values compare as the ticks did."""
    return np.divide(ticks, TICKS_IN_ONE, dtype=np.float32)


def are_distributions(values: Floats) -> Mask:
    """Along the last axis. A value may be below 0 by a tick or so, as float32 leaves it."""
    is_valid = np.abs(np.einsum("...k->...", values) - 1) <= _SUM_TOLERANCE
    if not values.min(initial=0) >= 0:
        is_valid &= (values > -2 / TICKS_IN_ONE).all(axis=-1)
    return np.asarray(is_valid)


def normalised(distributions: Floats) -> Floats:
    """Those that sum to 1 but for float noise are left as they are, so that no tie between them is parted."""
    if distributions.min(initial=0) < 0:
        distributions = np.maximum(distributions, 0)
    sums = np.einsum("...k->...", distributions)[..., None]
    is_off = np.abs(sums - 1) > _SUM_NOISE
    return np.asarray(distributions / np.where(is_off, sums, 1)) if is_off.any() else distributions


def exact(share: float) -> Fraction:
    """The fraction that a user meant: in floats, 0.29 * 100 is below 29."""
    return Fraction(float(share)).limit_denominator(10**9)
