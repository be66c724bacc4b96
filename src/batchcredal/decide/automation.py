"""Decides which rows may be acted on without review, with a bound on the error among them.

The thresholds come from Learn then Test, by Angelopoulos, Bates, Candès, Jordan and Lei (2021).
"""

import bisect
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Indices, Mask, Ticks

NEVER = TICKS_IN_ONE + 1  # the threshold of a class that is not automated, since no probability reaches it

# The search for a threshold starts from these multiples of the fewest rows that could pass. With the first alone, one
# early error would end it. The chance of a broken promise is divided equally among the starts.
_STARTS = (1, 4, 16)
_MOST_ROWS_NEEDED = 10**9  # where the estimate of the rows that a class needs is cut off

Obstacle = Literal["turned off", "no single answers", "too few rows", "too many errors"]


@dataclass(frozen=True)
class Cutoff:
    """One class's threshold, with the candidates that reach it and the errors among them.

    If the class is never automated, `obstacle` says why. For want of rows, `rows_needed` says how many candidates would
    be enough, if they were wrong as often as the present ones.
    """

    ticks: int = NEVER
    rows: int = 0
    errors: int = 0
    obstacle: Obstacle | None = None
    rows_needed: int | None = None


def are_candidates(sets: Mask, was_empty: Mask, prediction: Indices) -> Mask:
    """Return whether each row's conformal set is its prediction alone, and was not filled from empty."""
    is_single = np.einsum("rk->r", sets, dtype=np.int16) == 1
    return np.asarray(is_single & at_prediction(sets, prediction) & ~was_empty)


def at_prediction[Value: np.generic](values: NDArray[Value], prediction: Indices) -> NDArray[Value]:
    """Pick the predicted class's value from each row of [rows, classes]."""
    return values.take(np.arange(0, values.size, values.shape[1]) + prediction)


def fit_cutoff(probabilities: Ticks, is_wrong: Mask, max_error: float, confidence: float) -> Cutoff:
    """Find the lowest threshold at which the error of one class's candidates is shown to be at most `max_error`.

    The arrays have an entry for each calibration row that is a candidate for the class.
    """
    if max_error == 0:
        return Cutoff(obstacle="turned off")
    level = (1 - confidence) / len(_STARTS)
    fewest = _rows_to_pass(0, max_error, level)
    if not len(probabilities):
        return Cutoff(obstacle="no single answers", rows_needed=fewest)
    order = np.argsort(-probabilities)
    descending = probabilities[order]
    # A threshold cannot part equal probabilities, so there is one cut after each run of them.
    rows = np.flatnonzero(np.diff(descending, append=-1)) + 1
    errors = np.cumsum(is_wrong[order].astype(np.intp))[rows - 1]
    passes = _p_values(errors, rows, max_error) <= level
    starts = np.minimum(np.searchsorted(rows, fewest * np.array(_STARTS)), len(rows) - 1)
    # From each start, the cuts are tested in a fixed order until one fails, which needs no correction for their number.
    ends = [start + np.argmin([*passes[start:], False]) - 1 for start in starts if passes[start]]
    if ends:
        lowest = max(ends)
        return Cutoff(int(descending[rows[lowest] - 1]), int(rows[lowest]), int(errors[lowest]))
    needed = [
        -(-_rows_to_pass(errors[start] / rows[start], max_error, level) * len(probabilities) // int(rows[start]))
        for start in starts
        if errors[start] < max_error * rows[start]
    ]
    return Cutoff(obstacle="too few rows", rows_needed=min(needed)) if needed else Cutoff(obstacle="too many errors")


def _p_values(errors: Indices | float, rows: Indices | int, max_error: float) -> Floats:
    """Return the chance of so few errors if the true rate were `max_error`: the binomial distribution function.

    It is written as an incomplete beta function, which also takes a count of errors that is not whole.
    """
    from scipy.special import betainc  # A run that reuses its calibration is spared this import.

    return np.where(errors < rows, betainc(rows - errors, errors + 1, 1 - max_error), 1.0)


def _rows_to_pass(error: float, max_error: float, level: float) -> int:
    """Return the fewest rows that pass the test, if the share `error` of them is wrong."""
    counts = range(1, _MOST_ROWS_NEEDED)
    return 1 + bisect.bisect(counts, False, key=lambda rows: bool(_p_values(error * rows, rows, max_error) <= level))
