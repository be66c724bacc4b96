"""Functions that are given by a table of knots: bins, straight lines between the knots, and the normal quantile."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev
from scipy.special import ndtri

from batchcredal.decide.grid import Floats
from batchcredal.export.nodes.tensor import Accuracy, Tensor

# Knots and thresholds are often values from the training rows, so other rows lie exactly on them. An inexact value that
# is this near to one, as a share of its size, is taken to be on it.
NEARNESS = 1e-12

# The normal quantile is given for shares that are at least this far from 0 and 1.
_LEAST_SHARE = 5e-8
# A polynomial of this degree gives the normal quantile of those shares to the precision of a float64.
_QUANTILE_DEGREE = 24


def knots_reached(x: Tensor, knots: Sequence[Floats]) -> Tensor:
    """Count the knots that are at most x. Each column has its own, in ascending order. `x` must not be rough.

    ONNX has no search, so this is a binary search whose steps are all written out.
    """
    depth = max(map(len, knots)).bit_length()
    table = _padded(knots, 2**depth, np.inf)
    if x.accuracy > Accuracy.EXACT:
        table -= NEARNESS * np.abs(np.where(np.isfinite(table), table, 0)).max(axis=1, keepdims=True)
    starts = np.arange(len(knots)) * table.shape[1]
    position = x.node("Where", np.isnan(x), starts, starts)
    for step in 2 ** np.arange(depth)[::-1]:
        position = position + step * x.node("GreaterOrEqual", x, (position + (step - 1)).picking(table))
    return replace(position - starts, accuracy=Accuracy.EXACT)


def interpolated(x: Tensor, knots: Sequence[Floats], values: Sequence[Floats]) -> Tensor:
    """Do what `numpy.interp` does, with its own knots and values for each column."""
    # Segment n starts at knot n - 1. The first lies before all the knots and the last after them, so both are level.
    starts = [np.r_[own[0], own] for own in knots]
    levels = [np.r_[own[0], own] for own in values]
    with np.errstate(divide="ignore", invalid="ignore"):  # Nothing lies between two equal knots.
        slopes = [np.r_[0, np.diff(y) / np.diff(t), 0] for t, y in zip(knots, values, strict=True)]
    width = max(map(len, starts))
    segment = knots_reached(x, knots) + np.arange(len(knots)) * width
    start, level, slope = (segment.picking(_padded(own, width, 0)) for own in (starts, levels, slopes))
    return slope * (x - start).clip(0) + level


def normal_quantile(share: Tensor) -> Tensor:
    """Invert the normal distribution function, after moving a share of 0 or 1 a little inwards.

    ONNX has no such operator. In terms of log(-log(tail)) the function is very smooth, so a Chebyshev series is fitted
    to scipy's, and summed by Clenshaw's recurrence.
    """
    ends = np.log(-np.log([0.5, _LEAST_SHARE]))
    series = Chebyshev.interpolate(lambda u: -ndtri(np.exp(-np.exp(u))), _QUANTILE_DEGREE, ends)
    offset, scale = series.mapparms()
    u: Any = offset + scale * np.log(-np.log(np.minimum(share, 1 - share).clip(_LEAST_SHARE)))
    later = last = 0 * u
    for coefficient in series.coef[:0:-1]:
        later, last = last, coefficient + 2 * u * last - later
    return np.sign(share - 0.5) * (series.coef[0] + u * last - later)


def _padded(rows: Sequence[Floats], width: int, fill: float) -> Floats:
    table = np.full((len(rows), width), fill, dtype=np.float64)
    for padded, row in zip(table, rows, strict=True):
        padded[: len(row)] = row
    return table
