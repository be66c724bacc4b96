import numpy as np
import pytest
import reference
import solvers
from hypothesis import given, settings
from projects import FORMULAS
from strategies import DISTANCES, ensembles

import batchcredal

# SLSQP says so when it clips a step of its own.
pytestmark = pytest.mark.filterwarnings("ignore:Values in x were outside bounds", "error::RuntimeWarning:batchcredal")


def assert_optimal(members, distance):
    points = batchcredal.reference_points(members, distance)
    assert points.min() >= 0
    np.testing.assert_allclose(points.sum(axis=1), 1, atol=1e-9)
    for point, row in zip(points, members, strict=True):
        least = solvers.distances(solvers.solve(row, distance), row, distance).sum()
        assert solvers.distances(point, row, distance).sum() <= least + 1e-4 * abs(least) + 1e-12


@pytest.mark.slow
@pytest.mark.parametrize("distance", DISTANCES)
@settings(max_examples=25)
@given(ensembles(most_classes=9))
def test_the_summed_distance_is_as_small_as_scipys(distance, members):
    assert_optimal(members, distance)


@pytest.mark.slow
@pytest.mark.parametrize("distance", DISTANCES)
def test_so_it_is_for_many_classes_with_sparse_members_and_for_members_beside_corners(distance):
    rng = np.random.default_rng(0)
    assert_optimal(rng.multinomial(5, rng.dirichlet(np.ones(20), (6, 1)), (6, 40)) / 5, distance)
    beside_corners = rng.multinomial(1, [0.4, 0.3, 0.2, 0.1, 0], (6, 9)) + 1e-6 * rng.random((6, 9, 5))
    assert_optimal(beside_corners / beside_corners.sum(axis=2, keepdims=True), distance)


@pytest.mark.parametrize("distance", FORMULAS)
@given(ensembles())
def test_closed_forms_equal_their_formulas(distance, members):
    expected = [reference.centre(row, distance) for row in members.tolist()]
    np.testing.assert_allclose(batchcredal.reference_points(members, distance), expected, atol=1e-12)


@pytest.mark.parametrize("distance", ["l1", "euclidean", "minkowski:3", "chebyshev"])
def test_a_segment_of_optima_favours_neither_end(distance):
    members = [[[0.9, 0.1, 0], [0.1, 0.9, 0]], [[0.1, 0.9, 0], [0.9, 0.1, 0]]]
    np.testing.assert_allclose(batchcredal.reference_points(members, distance), [[0.5, 0.5, 0]] * 2, atol=1e-4)


def test_the_euclidean_point_is_exactly_a_member_that_outweighs_the_rest():
    members = np.eye(8)[[0, 0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7]]
    assert batchcredal.reference_points([members], "euclidean").tolist() == [members[0].tolist()]
