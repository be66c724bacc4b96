import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from projects import FORMULAS
from strategies import DISTANCES, ensembles

import batchcredal

NESTED_RULES = ["e_admissibility", "maximality", "interval_dominance"]


def votes(*counts):
    return np.repeat(np.eye(len(counts)), counts, axis=0).tolist()


def set_of(members, *arguments, **options):
    return np.flatnonzero(batchcredal.credal_sets([members], *arguments, **options)[0]).tolist()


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


@pytest.mark.parametrize(
    ("members", "options", "expected"),
    [
        pytest.param([[0.5, 0.1, 0.4], [0.1, 0.5, 0.4]], {}, [[0, 1, 2]] * 3, id="best only inside the hull"),
        pytest.param([[0.8, 0, 0.2], [0, 0.8, 0.2]], {}, [[0, 1], [0, 1, 2], [0, 1, 2]], id="maximal but best nowhere"),
        pytest.param(
            [[2 / 3, 0, 1 / 3], [0, 2 / 3, 1 / 3]],
            {"include_reference": False},
            [[0, 1, 2]] * 3,
            id="tied at one point",
        ),
        pytest.param([[0.6, 0.4, 0], [0.2, 0.1, 0.7]], {}, [[0, 2], [0, 2], [0, 1, 2]], id="intervals forget"),
        pytest.param([[0.5, 0.5]], {}, [[0, 1]] * 3, id="the same single number"),
        pytest.param([[0.9, 0.1]], {"costs": [[0, 1], [10, 0]]}, [[1]] * 3, id="a costly miss"),
        pytest.param(votes(6, 3, 1), {"distance": "l1", "discard": 0.3}, [[0, 1]] * 3, id="the mean breaks a tie"),
    ],
)
def test_worked_examples_of_each_rule(members, options, expected):
    assert [set_of(members, rule=rule, **{"discard": 0} | options) for rule in NESTED_RULES] == expected


@pytest.mark.slow
@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=25)
@given(ensembles(), discards, st.booleans(), st.booleans(), st.randoms())
def test_sets_equal_the_literal_reference_hold_the_prediction_and_nest(
    distance, members, discard, include_reference, has_costs, random
):
    classes = range(members.shape[2])
    costs = (
        [[random.choice([0, 1, 1, 2.5, 10]) or (y == k == 0) for k in classes] for y in classes] if has_costs else None
    )
    method = {"distance": distance, "costs": costs, "include_reference": include_reference}
    sets = [batchcredal.credal_sets(members, discard, rule=rule, **method) for rule in NESTED_RULES]
    points = batchcredal.reference_points(members, distance)
    for number, row in enumerate(members.tolist()):
        point = None if distance in FORMULAS else points[number].tolist()
        for rule, found in zip(NESTED_RULES, sets, strict=True):
            expected = reference.Credal(row, discard, rule=rule, point=point, **method)
            assert np.flatnonzero(found[number]).tolist() == expected.set != []
            assert found[number, expected.prediction] or not include_reference
    assert (sets[0] <= sets[1]).all() and (sets[1] <= sets[2]).all()


@pytest.mark.slow
@pytest.mark.parametrize("draws", [7, 12, 10**6])
def test_e_admissibility_equals_scipys_where_many_programs_are_needed(draws):
    members = (
        np.random.default_rng(0).multinomial(draws, np.random.default_rng(1).dirichlet(np.full(9, 2), (60, 5))) / draws
    )
    sets = batchcredal.credal_sets(members, 0, rule="e_admissibility")
    expected = [reference.Credal(row, 0, rule="e_admissibility").set for row in members.tolist()]
    assert [np.flatnonzero(row).tolist() for row in sets] == expected
    best_at_a_vertex = (members == members.max(axis=2, keepdims=True)).any(axis=1)
    assert (sets & ~best_at_a_vertex).sum() > 10 and (batchcredal.credal_sets(members, 0) & ~sets).sum() > 5


@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=15)
@given(ensembles(most_members=40), discards, st.randoms())
def test_the_order_of_members_and_the_other_rows_change_no_set(distance, members, discard, random):
    rows, order = random.sample(range(len(members)), 3), random.sample(range(members.shape[1]), members.shape[1])
    expected = batchcredal.credal_sets(members, discard, distance)[rows]
    assert (batchcredal.credal_sets(members[np.ix_(rows, order)], discard, distance) == expected).all()


@given(ensembles(), discards, st.sampled_from(NESTED_RULES), st.sampled_from([1e-6, 1, 1e9]))
def test_equal_costs_of_any_size_are_the_default(members, discard, rule, cost):
    costs = cost * (1 - np.eye(members.shape[2])) if members.shape[2] > 1 else None
    expected = batchcredal.credal_sets(members, discard, rule=rule)
    assert (batchcredal.credal_sets(members, discard, rule=rule, costs=costs) == expected).all()


def test_a_long_array_equals_its_rows_one_by_one():
    members = np.random.default_rng(0).dirichlet(np.full(30, 0.1), (1500, 50))
    sets = batchcredal.credal_sets(members)
    for row in range(0, len(members), 97):
        assert np.flatnonzero(sets[row]).tolist() == reference.Credal(members[row].tolist(), 0.4).set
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
        ([[[1, 0]]], {"distance": "cosine"}, "Use one of"),
        ([[[1, 0]]], {"distance": "minkowski:0.5"}, "from 1 to 10"),
        ([[[1, 0]]], {"costs": [[0, 1]]}, r"shape \[2, 2\]"),
        ([[[1, 0]]], {"costs": [[0, 1], [-1, 0]]}, "none below 0"),
    ],
)
def test_bad_arguments_are_named(members, options, message):
    with pytest.raises(batchcredal.BatchcredalError, match=message):
        batchcredal.credal_sets(members, **options)
