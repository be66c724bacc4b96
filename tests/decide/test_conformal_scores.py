"""APS and RAPS, against the literal reference and against MAPIE."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from mapie.classification import SplitConformalClassifier
from mapie.conformity_scores import APSConformityScore
from mapie.conformity_scores.sets.raps import RAPSConformityScore
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from batchcredal.decide.conformal import ConformalMethod
from batchcredal.decide.conformal_scores import AdaptiveScore
from batchcredal.decide.grid import to_ticks


def as_published(score, ticks):
    return (1 - ticks / 1e7) * (1 + score.penalty * max(0, ticks.shape[1] - score.free_ranks))


@given(
    st.lists(st.integers(0, 4), min_size=2, max_size=7).filter(any),
    st.floats(0, 1),
    st.sampled_from([0, 0.01, 0.3]),
    st.integers(1, 8),
)
def test_the_scores_are_the_literal_ones_with_ties_and_zeros(votes, noise, penalty, free_ranks):
    probabilities, score = np.array([votes]) / sum(votes), AdaptiveScore(penalty, free_ranks)
    ticks = score.of(to_ticks(probabilities), np.array([noise]))
    expected = reference.adaptive_scores(probabilities[0].tolist(), noise, penalty, free_ranks)
    assert as_published(score, ticks)[0] == pytest.approx(expected, abs=1e-6)
    assert 0 <= ticks.min() <= ticks.max() == ticks[0, np.argmax(votes)] <= 10**7


@pytest.fixture(scope="module")
def mapie():
    rows, labels = make_classification(2000, 8, n_informative=6, n_classes=6, random_state=0)
    model = LogisticRegression().fit(rows[:500], labels[:500])
    fitted = SplitConformalClassifier(model, 0.9, APSConformityScore(), random_state=7).conformalize(
        rows[500:1505], labels[500:1505]
    )
    return fitted, model.predict_proba(rows[500:1505]), labels[500:1505], rows[1505:], model.predict_proba(rows[1505:])


def test_aps_gives_mapies_scores_and_sets_for_the_same_random_numbers(mapie):
    fitted, calibration, labels, rows, probabilities = mapie
    method = ConformalMethod([0.9] * 6, False, "top", AdaptiveScore())
    # MAPIE takes its random share off the sum that includes the class, so its number is one minus ours.
    scores = method.score.of(to_ticks(calibration), 1 - np.random.RandomState(7).uniform(size=len(labels)))
    own = scores[np.arange(len(labels)), labels]
    assert 1 - own / 1e7 == pytest.approx(fitted._mapie_classifier.conformity_scores_[:, 0], abs=1e-6)
    thresholds, _ = method.fit(own, labels, scores[:0])
    # With its last label always in, or always out, MAPIE's set is ours for the random number 0, or 1.
    for noise, last_label in ((0.0, True), (1.0, False)):
        sets, _ = method.sets(
            method.score.of(to_ticks(probabilities), np.full(len(rows), noise)), thresholds, thresholds
        )
        _, expected = fitted.predict_set(rows, conformity_score_params={"include_last_label": last_label})
        assert (sets == expected[:, :, 0]).all()


def test_raps_adds_mapies_penalty(mapie):
    fitted, calibration, labels, _, _ = mapie
    score = AdaptiveScore(0.05, 2)
    ticks = score.of(to_ticks(calibration), 1 - np.random.RandomState(7).uniform(size=len(labels)))
    ranks = (calibration > calibration[np.arange(len(labels)), labels][:, None]).sum(axis=1) + 1
    expected = RAPSConformityScore._regularize_conformity_score(
        np.array([2]), 0.05, fitted._mapie_classifier.conformity_scores_, ranks
    )
    assert as_published(score, ticks)[np.arange(len(labels)), labels] == pytest.approx(expected.ravel(), abs=1e-6)
