"""The grid to which values are rounded before they are compared, and exact arithmetic on shares.

A *tick* is one step of the grid, 1e-7. Probabilities, distances and gains are rounded once to whole ticks, and are then
compared exactly. Comparing floats within a tolerance could make dominance a cycle, which would empty a set.
"""

from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ticks = NDArray[np.int32]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

TICKS_IN_ONE = 10**7
_SUM_TOLERANCE = 0.01 + 1e-6  # enough for probabilities that were saved with three decimals
_SUM_NOISE = 1e-6  # a sum that is this near to 1 is off by floating-point error alone
# Short decimals often lie exactly halfway between two ticks. If rounding turned there, floating-point error could send
# two equal values to different ticks.
_JUST_OVER_HALF = 0.500001


def to_ticks(values: Floats) -> Ticks:
    """Round non-negative values to whole multiples of 1e-7, halves upwards."""
    scaled = values * TICKS_IN_ONE
    scaled += _JUST_OVER_HALF
    return scaled.astype(np.int32)


def from_ticks(ticks: Ticks) -> NDArray[np.float32]:
    """Convert ticks to float32. Each tick up to 1 has a float32 of its own, so they compare as the ticks did."""
    return np.divide(ticks, TICKS_IN_ONE, dtype=np.float32)


def normalised(values: Floats) -> tuple[Floats, Mask]:
    """Clip the distributions along the last axis at 0, scale each to sum to 1, and say whether each is valid.

    A valid one is non-negative and sums to 1, within a tolerance. A value may be below 0 by a tick or so, as arithmetic
    in float32 can leave it. Those that are off by floating-point error alone are not scaled, since that could break a
    tie between them.
    """
    sums = np.einsum("...k->...", values)
    is_valid = np.asarray(np.abs(sums - 1) <= _SUM_TOLERANCE)
    if not values.min(initial=0) >= 0:
        is_valid &= (values > -2 / TICKS_IN_ONE).all(axis=-1)
        values = np.where(is_valid[..., None], np.maximum(values, 0), values)
        sums = np.einsum("...k->...", values)
    is_off = is_valid & (np.abs(sums - 1) > _SUM_NOISE)
    return (values / np.where(is_off, sums, 1)[..., None] if is_off.any() else values), is_valid


def exact(share: float) -> Fraction:
    """Return the fraction that a user meant by a decimal share. In floats, 0.29 * 100 is below 29."""
    return Fraction(float(share)).limit_denominator(10**9)
