"""Reference points, and the members' distances from them, under every distance but sqeuclidean.

Under sqeuclidean the reference point is the mean, and ranking.py has a quicker way to the distances.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from batchcredal.decide.centres.chebyshev import solve_chebyshev
from batchcredal.decide.centres.closed_forms import KL_FLOOR, common_quantile, geometric_mean, top_classes
from batchcredal.decide.centres.jensen_shannon import jensen_shannon_centre
from batchcredal.decide.centres.minkowski import solve_minkowski
from batchcredal.decide.centres.newton import norm_centre
from batchcredal.decide.grid import Floats, Ticks, to_ticks
from batchcredal.decide.members import Members

Centre = Callable[[Floats, Floats], Floats]


def locate(members: Members, distance: str) -> tuple[Floats, Ticks]:
    """Return each row's reference point, [rows, classes], and each entry's distance from it, [entries]."""
    centre, between = _functions(distance, members.member_count)
    reference = np.empty((members.row_count, members.distributions.class_count))
    distances = np.empty(len(members.ids), dtype=np.int32)
    for rows, entries in members.blocks(np.arange(members.row_count)):
        points = members.distributions.probabilities.take(members.ids[entries], axis=0)
        # The repeated entries that pad a short row must get no weight.
        is_own = np.arange(len(entries))[:, None] < members.lengths[rows]
        reference[rows] = point = centre(points, members.counts[entries] * is_own / members.member_count)
        distances[entries] = to_ticks(between(point, points))
    return reference, distances


def _functions(distance: str, member_count: int) -> tuple[Centre, Callable[[Floats, Floats], Floats]]:
    """Return a distance's two functions: one finds reference points, and one measures from them to the members."""
    if distance == "kl":
        return geometric_mean, _kl
    if distance == "jensen_shannon":
        return jensen_shannon_centre, _jensen_shannon
    if distance == "inner_product":
        return top_classes, lambda point, points: np.maximum(1 - np.vecdot(points, point), 0)
    power = {"l1": 1, "euclidean": 2, "chebyshev": np.inf}.get(distance) or float(distance.removeprefix("minkowski:"))
    norm = partial(_norm, power=power)
    if power == 1:
        solve: Centre = partial(common_quantile, member_count=member_count)
    else:
        solver = solve_chebyshev if power == np.inf else partial(solve_minkowski, power=power)
        solve = partial(norm_centre, norm=norm, solve=solver)
    return partial(_screened, solve=solve, power=power), lambda point, points: norm(points - point)


def _screened(points: Floats, weights: Floats, solve: Centre, power: float) -> Floats:
    """Find the reference points under a norm, and call `solve` only for the rows that have no closed form.

    Most rows of a forest have one.
    """
    # Under any norm, a distribution that more than half of the members share is the reference point.
    centre = points[weights.argmax(axis=0), np.arange(points.shape[1])]
    is_open = weights.max(axis=0) <= 0.5
    # Under these two norms, the distance to a corner (a distribution that is certain of one class) is linear in the
    # point. So a row that has only corners has the same reference point as under the inner product.
    if power in (1, np.inf):
        all_corners = is_open & (points.max(axis=2) == 1).all(axis=0)
        centre[all_corners] = top_classes(points[:, all_corners], weights[:, all_corners])
        is_open &= ~all_corners
    if is_open.any():
        centre[is_open] = solve(points[:, is_open], weights[:, is_open])
    return np.asarray(centre)


def _norm(differences: Floats, power: float) -> Floats:
    if power == np.inf:
        return np.asarray(np.abs(differences).max(axis=-1))
    return np.asarray(np.einsum("...k->...", np.abs(differences) ** power) ** (1 / power))


def _kl(point: Floats, points: Floats) -> Floats:
    """Return the Kullback-Leibler divergence (equation 14), clipped at 0 since KL_FLOOR can take it just below."""
    cross_entropy = -np.vecdot(np.log(np.maximum(points, KL_FLOOR)), point)
    return np.asarray(np.maximum(cross_entropy + _negative_entropy(point), 0))


def _jensen_shannon(point: Floats, points: Floats) -> Floats:
    """Return the Jensen-Shannon divergence, in nats."""
    return (_negative_entropy(point) + _negative_entropy(points)) / 2 - _negative_entropy((point + points) / 2)


def _negative_entropy(points: Floats) -> Floats:
    return np.asarray(np.vecdot(points, np.log(np.maximum(points, np.finfo(float).tiny))))
