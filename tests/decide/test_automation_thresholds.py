"""Learn then Test, against the literal reference and against its own promise."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from batchcredal.decide.automation import NEVER, fit_cutoff


def fitted(values, wrong, max_error=0.05, confidence=0.95):
    return fit_cutoff(np.array(values, dtype=np.int32), np.array(wrong, dtype=bool), max_error, confidence)


@pytest.mark.slow
@given(
    st.integers(0, 2**32),
    st.integers(0, 300),
    st.sampled_from([2, 12, 60]),
    st.sampled_from([0.1, 0.2, 0.45]),
    st.sampled_from([0.8, 0.95]),
)
def test_the_threshold_is_the_literal_one(seed, count, distinct, max_error, confidence):
    rng = np.random.default_rng(seed)
    values = rng.integers(distinct, size=count)
    wrong = rng.random(count) < rng.random() * 3 * max_error * (1.1 - values / distinct)
    expected = reference.automation_threshold(values.tolist(), wrong.tolist(), max_error, confidence)
    cutoff = fitted(values, wrong, max_error, confidence)
    assert cutoff.ticks == (NEVER if expected is None else expected)
    assert (cutoff.rows, cutoff.errors) == ((values >= cutoff.ticks).sum(), wrong[values >= cutoff.ticks].sum())
    assert (cutoff.obstacle is None) == (expected is not None)


def test_an_early_error_does_not_end_the_search():
    wrong = np.arange(400) < 2
    assert fitted(np.arange(400, 0, -1), wrong).rows == 400


@pytest.mark.parametrize(
    ("rows", "errors", "max_error", "obstacle", "needed"),
    [
        (80, 0, 0.05, None, None),
        (79, 0, 0.05, "too few rows", 80),
        (0, 0, 0.05, "no single answers", 80),
        (500, 30, 0.05, "too many errors", None),
        (500, 0, 0, "turned off", None),
    ],
)
def test_a_class_that_is_not_automated_has_its_reason(rows, errors, max_error, obstacle, needed):
    cutoff = fitted([7] * rows, np.arange(rows) < errors, max_error)
    assert (cutoff.obstacle, cutoff.rows_needed) == (obstacle, needed)


def test_the_rows_that_a_class_is_said_to_need_are_enough_at_its_rate_of_errors():
    needed = fitted([7] * 100, np.arange(100) < 2).rows_needed
    assert fitted([7] * needed, np.arange(needed) < int(0.02 * needed)).obstacle is None
    assert fitted([7] * (needed - 50), np.arange(needed - 50) < 0.02 * (needed - 50)).obstacle == "too few rows"


def test_the_true_error_is_seldom_above_its_limit():
    # A row with the score s in [0, 1) is wrong with probability 0.3 * (1 - s), so the true error from t up is known.
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(300):
        scores = rng.random(3000)
        cutoff = fitted(scores * 10**7, rng.random(3000) < 0.3 * (1 - scores))
        errors.append(0.15 * (1 - min(1, cutoff.ticks / 10**7)))
    assert np.mean(np.array(errors) > 0.05) <= 0.05
    assert np.median(errors) > 0.025
