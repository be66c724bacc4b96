import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import batchcredal


def votes(*counts):
    return np.repeat(np.eye(len(counts)), counts, axis=0).tolist()


def set_of(members, *arguments, **options):
    return np.flatnonzero(batchcredal.credal_sets([members], *arguments, **options)[0]).tolist()


@st.composite
def ensembles(draw, most_classes=6, most_members=12):
    """Small whole weights, so that members coincide, sit in corners and tie."""
    classes, members = draw(st.integers(1, most_classes)), draw(st.integers(1, most_members))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    weights = rng.multinomial(draw(st.sampled_from([1, 2, 3, 7, 1000])), np.ones(classes) / classes, (6, members))
    return weights / weights.sum(axis=2, keepdims=True)


discards = st.integers(0, 100).map(lambda hundredths: hundredths / 100)


@pytest.mark.parametrize(
    ("members", "discard", "expected"),
    [
        pytest.param(votes(1, 1, 0), 0, [0, 1], id="a class with no probability is out"),
        pytest.param([[0.5, 0.5]] * 2, 0, [0, 1], id="classes that always tie both stay"),
        pytest.param([[0.5, 0.5], [0.6, 0.4]], 0, [0], id="one tie does not save a loser"),
        pytest.param(votes(6, 2, 2), 0.3, [0, 1, 2], id="ties with the last kept member are kept"),
        pytest.param(votes(6, 2, 2), 0.4, [0], id="a cut between two distances"),
        pytest.param(votes(44, 30, 26), 0.55, [0, 1], id="45 are kept where floats give 44"),
        pytest.param(votes(71, 29), 0.29, [0], id="29 are discarded where floats give 28"),
        pytest.param(votes(2, 1), 1 / 3, [0], id="a third of three is one"),
        pytest.param([[0.9, 0.1], [0.4, 0.6], [0.1, 0.9]], 1, [1], id="one member always stays"),
        pytest.param([[0.1 + 0.2, 0.3, 0.4], [0.5, 0.5, 0]], 0, [0, 1, 2], id="float noise parts no tie"),
    ],
)
def test_worked_examples(members, discard, expected):
    assert set_of(members, discard) == expected


def test_the_reference_point_keeps_the_prediction_in_the_set():
    members = [[0.45, 0.55]] * 3 + [[1, 0]] * 2
    assert set_of(members, 0.4) == [0, 1]
    assert set_of(members, 0.4, include_reference=False) == [1]


@settings(max_examples=300)
@given(ensembles(), discards, st.booleans())
def test_sets_equal_the_literal_reference(members, discard, include_reference):
    sets = batchcredal.credal_sets(members, discard, include_reference=include_reference)
    expected = [reference.credal_set(row, discard, include_reference) for row in members.tolist()]
    assert [np.flatnonzero(row).tolist() for row in sets] == expected


@given(ensembles(most_members=40), discards, st.randoms())
def test_the_order_of_members_rows_and_classes_changes_no_set(members, discard, random):
    rows, order, classes = (random.sample(range(size), size) for size in members.shape)
    expected = batchcredal.credal_sets(members, discard)[np.ix_(rows, classes)]
    assert (batchcredal.credal_sets(members[np.ix_(rows, order, classes)], discard) == expected).all()


def test_a_long_array_equals_its_rows_one_by_one():
    members = np.random.default_rng(0).dirichlet(np.full(30, 0.1), (1500, 50))
    sets = batchcredal.credal_sets(members)
    for row in range(0, len(members), 97):
        assert np.flatnonzero(sets[row]).tolist() == reference.credal_set(members[row].tolist(), 0.4)
    np.testing.assert_allclose(batchcredal.reference_points(members), members.mean(axis=1))


def test_no_rows_give_no_sets():
    assert batchcredal.credal_sets(np.empty((0, 5, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    ("members", "options", "message"),
    [
        ([[0.5, 0.5]], {}, r"shape \[rows, members, classes\], but has \[1, 2\]"),
        ([[[0.5, 0.5], [1.0]]], {}, "rectangular"),
        ([[[0.5, 0.5], [2.0, 3.0]]], {}, r"members\[0, 1\] is \[2.0, 3.0\]"),
        ([[[1.5, -0.5]]], {}, "not a distribution"),
        ([[[np.nan, 1]]], {}, "not a distribution"),
        ([[[1, 0]]], {"discard": 40}, "share from 0 to 1"),
        ([[[1, 0]]], {"rule": "maximal"}, 'Did you mean "maximality"'),
        ([[[1, 0]]], {"distance": "cosine"}, "must be one of"),
    ],
)
def test_bad_arguments_are_named(members, options, message):
    with pytest.raises(batchcredal.BatchcredalError, match=message):
        batchcredal.credal_sets(members, **options)
