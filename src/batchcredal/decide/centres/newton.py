"""The change of coordinates and the linear systems that the Chebyshev and Minkowski solvers share."""

from collections.abc import Callable

import numpy as np

from batchcredal.decide.centres.closed_forms import mean
from batchcredal.decide.grid import Floats

# Solvers stop once they can prove that they are this near the optimum, which is at least 0.5 in their units.
RELATIVE_GAP = 4e-5
_JUST_OVER_ONE = 1 + 1e-11  # keeps a system solvable where the optimum is not unique

Norm = Callable[[Floats], Floats]
# A solver takes the members, [rows, slots, classes], their weights, [rows, slots], and the depth, [rows, classes],
# which is how far each class may fall below the mean. It returns the optimum's offset from the mean, which sums to 0.
Solver = Callable[[Floats, Floats, Floats], Floats]


def norm_centre(points: Floats, weights: Floats, norm: Norm, solve: Solver) -> Floats:
    """Find the reference points under a norm, by calling `solve` in centred and scaled coordinates.

    The origin is the members' mean, and the unit is their average distance from it. In those coordinates the least
    average distance is between 0.5 and 1, and is reached within 1 of the origin, however close together the members
    are.
    """
    centre = mean(points, weights)
    offsets = points - centre
    unit = np.maximum((weights * norm(offsets)).sum(axis=0), 1e-15)[:, None]
    members = np.ascontiguousarray((offsets / unit).transpose(1, 0, 2))
    solved = np.maximum(
        centre + unit * solve(members, np.ascontiguousarray(weights.T), np.minimum(centre / unit, 2)), 0
    )
    # The optimum is often a member itself, which an iteration only approaches.
    distances = norm(points - solved)
    nearest = points[distances.argmin(axis=0), np.arange(len(solved))]
    gain = (weights * (distances - norm(points - nearest))).sum(axis=0)
    # Take the member only if it is close. A distant one that is no worse may merely be one end of a segment of optima.
    is_member = (gain >= 0) & (distances.min(axis=0) < 0.01 * unit[:, 0])
    return np.asarray(np.where(is_member[:, None], nearest, solved))


class BalancedSystem:
    """A linear system for each row, whose solution is a step with a chosen sum.

    It is (diag(diagonal) - factor.T @ diag(weights) @ factor) @ step = push + c, where the constant c is whatever gives
    the step that sum. `factor` is [rows, slots, classes]. The matrix that is solved has the size of the shorter of the
    last two axes.
    """

    def __init__(self, diagonal: Floats, factor: Floats, weights: Floats) -> None:
        self._by_slot = factor.shape[1] < factor.shape[2]
        if self._by_slot:  # by Woodbury's identity
            self._diagonal = diagonal[:, :, None]
            self._factor = factor * np.sqrt(weights)[:, :, None]
            self._matrix = -self._factor @ (self._factor.mT / self._diagonal)
            diagonal = np.ones_like(weights)
        else:
            self._matrix = factor.mT @ (factor * -weights[:, :, None])
        np.einsum("rii->ri", self._matrix)[...] += diagonal * _JUST_OVER_ONE

    def solve(self, push: Floats, total: Floats | float = 0) -> Floats:
        sides = np.stack([push, np.ones_like(push)], axis=2)
        if self._by_slot:
            inner = np.linalg.solve(self._matrix, self._factor @ (sides / self._diagonal))
            solved = (sides + self._factor.mT @ inner) / self._diagonal
        else:
            solved = np.linalg.solve(self._matrix, sides)
        free, uniform = solved[:, :, 0], solved[:, :, 1]
        return np.asarray(
            free + uniform * (total - free.sum(axis=1, keepdims=True)) / uniform.sum(axis=1, keepdims=True)
        )
