import numpy as np
import pytest
import reference
from crepes import WrapClassifier
from hypothesis import given, settings
from hypothesis import strategies as st
from mapie.classification import SplitConformalClassifier
from projects import FEATURES, Project, customers
from sklearn.ensemble import RandomForestClassifier

import batchcredal


@pytest.mark.parametrize(
    ("rows", "coverage", "rank"),
    [(0, 0.9, 0), (8, 0.9, 0), (9, 0.9, 1), (19, 0.9, 2), (20, 0.9, 2), (99, 0.55, 45), (149, 0.82, 27)],
)
def test_the_threshold_has_the_exact_rank(rows, coverage, rank):
    scores = np.arange(rows, 0, -1) / 1000
    thresholds = batchcredal.label_thresholds(np.c_[scores, 1 - scores], np.zeros(rows, int), coverage)
    assert thresholds.tolist() == [rank / 1000, 0]


@given(st.integers(0, 999), st.sampled_from([0.5, 0.8, 0.9, 0.95]), st.booleans(), st.sampled_from(["top", "keep"]))
def test_sets_equal_the_literal_reference(seed, coverage, per_class, empty):
    rng = np.random.default_rng(seed)
    probabilities = rng.multinomial(7, rng.dirichlet(np.ones(4), 80)) / 7
    labels = [rng.choice(4, p=row) for row in probabilities[:50]]
    thresholds = batchcredal.label_thresholds(probabilities[:50], labels, coverage, per_class)
    expected = reference.label_thresholds(probabilities[:50], labels, coverage, per_class)
    sets = batchcredal.label_sets(probabilities[50:], thresholds, empty)
    assert [np.flatnonzero(row).tolist() for row in sets] == [
        reference.label_set(row, expected, empty) for row in probabilities[50:]
    ]


@pytest.mark.slow
@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([0.5, 0.8, [0.5, 0.99, 0.6, 0.7]]))
def test_accretive_thresholds_equal_the_reference_and_leave_no_set_empty(seed, coverage):
    rng = np.random.default_rng(seed)
    probabilities = rng.multinomial(30, rng.dirichlet(np.full(4, 0.3), 60)) / 30
    labels = [rng.choice(4, p=row) for row in probabilities]
    thresholds = batchcredal.accretive_thresholds(
        probabilities, batchcredal.label_thresholds(probabilities, labels, coverage)
    )
    expected = reference.accretive_thresholds(
        probabilities, reference.label_thresholds(probabilities, labels, coverage, True)
    )
    assert (thresholds * 1e7).round().tolist() == expected
    assert batchcredal.label_sets(rng.dirichlet(np.ones(4), 2000), thresholds, "keep").any(axis=1).all()


def test_labels_must_be_class_positions():
    with pytest.raises(batchcredal.DataError, match="from 0 to 1, but hold 2"):
        batchcredal.label_thresholds([[0.5, 0.5]], [2])


@pytest.fixture(scope="module", params=[1, 5], ids="min_samples_leaf={}".format)
def peer_project(request, tmp_path_factory):
    forest = RandomForestClassifier(50, min_samples_leaf=request.param, random_state=0)
    return Project.create(
        tmp_path_factory.mktemp("peers"), customers(4000).fill_null(0), FEATURES, (1000, 1000), forest
    )


def stored_sets(project):
    return [project.positions(classes) for classes in project.predictions()["conformal_set"]]


@pytest.mark.slow
@pytest.mark.parametrize("coverage", [0.7, 0.9])
def test_overall_sets_equal_mapies(peer_project, coverage):
    project = peer_project
    project.run(conformal={"coverage": coverage, "per_class": False, "empty": "keep"})
    peer = SplitConformalClassifier(project.forest, confidence_level=coverage, conformity_score="lac", prefit=True)
    peer.conformalize(project.holdout[FEATURES].to_numpy(), project.holdout["outcome"].to_numpy())
    _, sets = peer.predict_set(project.source[FEATURES].to_numpy())
    assert stored_sets(project) == [np.flatnonzero(row).tolist() for row in sets[:, :, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("coverage", [0.7, 0.9])
def test_per_class_sets_equal_those_of_crepes(peer_project, coverage):
    project = peer_project
    project.run(conformal={"coverage": coverage, "empty": "keep"})
    peer = WrapClassifier(project.forest)
    peer.calibrate(project.holdout[FEATURES].to_numpy(), project.holdout["outcome"].to_numpy(), class_cond=True)
    # crepes keeps a class whose p-value equals the error level, where the rank r drops it.
    rows, just_below = project.source[FEATURES].to_numpy(), coverage - 1e-9
    sets = peer.predict_set(rows, confidence=just_below, smoothing=False, labels=False)
    assert stored_sets(project) == [np.flatnonzero(row).tolist() for row in sets]
