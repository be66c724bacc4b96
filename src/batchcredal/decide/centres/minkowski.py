"""The reference point under a Minkowski distance, the Euclidean included, by a damped Newton's method.

The norm has a kink at every member, so it is smoothed: each |d| becomes sqrt(d² + blur), and the blur shrinks as a row
converges. The coordinates are those of `newton.norm_centre`. A class's *floor* is where its probability is 0.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from batchcredal.decide.centres.newton import RELATIVE_GAP, BalancedSystem
from batchcredal.decide.grid import Floats, Indices, Mask

_MOST_STEPS = 1000
_FIRST_BLUR = 1e-3
_BLUR_FACTOR = 0.02  # multiplies the blur whenever it is the blur that limits progress
_FIRST_DAMPING = 0.05
_DAMPING_FACTOR = 8  # divides the damping after a step that helped, and multiplies it after one that did not
_PINNED = 1e30  # a curvature so large that a Newton step does not move the class


@dataclass
class _ByRow:
    """A dataclass whose fields are all arrays with the rows as their first axis."""

    def of_rows(self, rows: Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass
class _Search(_ByRow):
    """The state of the search in the rows that have not converged. A single value for each row is [rows, 1]."""

    rows: Indices
    members: Floats
    weights: Floats
    depth: Floats
    point: Floats
    best_point: Floats
    best_value: Floats
    blur: Floats
    damping: Floats


@dataclass
class _Surface(_ByRow):
    """The smoothed sum of distances at the current point, with its derivatives.

    Its Hessian is diag(diagonal) - slopes.T @ diag(bends) @ slopes.
    """

    value: Floats
    gradient: Floats
    diagonal: Floats
    slopes: Floats
    bends: Floats
    blur_error: Floats  # a bound on the error that the smoothing causes
    level: Floats  # the gradient that all classes would share at the optimum, estimated from the diagonal alone


def solve_minkowski(members: Floats, weights: Floats, depth: Floats, power: float) -> Floats:
    """Find the Minkowski point of each row, with the arguments and result of a `newton.Solver`."""
    result = np.zeros_like(depth)
    ones = np.ones((len(depth), 1))
    search = _Search(
        rows=np.arange(len(depth)),
        members=members,
        weights=weights,
        depth=depth,
        point=np.zeros_like(depth),
        best_point=np.zeros_like(depth),
        best_value=ones * np.inf,
        blur=ones * _FIRST_BLUR / depth.shape[1] ** (2 / power),
        damping=ones * _FIRST_DAMPING,
    )
    for _ in range(_MOST_STEPS):
        surface = _survey(search, power)
        unsettled = _proven_gap(search, surface) > RELATIVE_GAP
        result[search.rows] = np.where(unsettled[:, None], search.best_point, search.point)
        if not unsettled.any():
            break
        if not unsettled.all():
            search, surface = search.of_rows(unsettled), surface.of_rows(unsettled)
        _advance(search, surface)
    return result


def _survey(search: _Search, power: float) -> _Surface:
    """Evaluate the smoothed sum of distances and its derivatives at each row's current point."""
    differences = search.point[:, None, :] - search.members
    squares = np.square(differences)
    squares += search.blur[:, :, None]
    if power == 2:  # every class then counts alike, which saves most of the work
        slopes = differences
        sums = np.einsum("rsk->rs", squares)
        shares = search.weights / np.sqrt(sums)
        stiffness = diagonal = np.broadcast_to(shares.sum(axis=1, keepdims=True), search.point.shape)
    else:
        emphasis = squares ** (power / 2 - 1)
        slopes = emphasis * differences
        sums = np.einsum("rsk,rsk->rs", emphasis, squares)
        shares = search.weights * sums ** (1 / power - 1)
        stiffness = np.vecmat(shares, emphasis)
        emphasis /= squares
        diagonal = (power - 1) * stiffness - (power - 2) * search.blur * np.vecmat(shares, emphasis)
    gradient = np.vecmat(shares, slopes)
    diagonal = diagonal + search.damping * (diagonal + 0.01) + 1e-9
    return _Surface(
        value=np.vecdot(shares, sums)[:, None],
        gradient=gradient,
        diagonal=diagonal,
        slopes=slopes,
        bends=(power - 1) * shares / sums,
        blur_error=search.blur * stiffness.sum(axis=1, keepdims=True),
        level=_level(gradient, diagonal, search.point + search.depth),
    )


def _level(gradient: Floats, diagonal: Floats, room: Floats) -> Floats:
    """Return the Lagrange multiplier that keeps the sum of the probabilities at 1 in a simplified Newton step.

    That step uses only the Hessian's diagonal, and lets no class fall below its floor.
    """
    is_pinned = np.zeros(room.shape, dtype=bool)
    while True:
        mobility = ~is_pinned / diagonal
        level = (mobility * gradient + room * is_pinned).sum(axis=1, keepdims=True) / mobility.sum(
            axis=1, keepdims=True
        )
        falls = ~is_pinned & (gradient - level > room * diagonal + 1e-12)
        if not falls.any():
            return np.asarray(level)
        is_pinned |= falls


def _proven_gap(search: _Search, surface: _Surface) -> Floats:
    """Return an upper bound on how far each row's sum of distances is above the optimum.

    The sum is convex, so it lies above its tangent plane throughout the box that holds the optimum.
    """
    excess = surface.gradient - surface.level
    reach = search.point - np.where(excess > 0, -np.minimum(search.depth, 1), 1)
    return np.asarray(np.vecdot(excess, reach) + surface.blur_error[:, 0])


def _advance(search: _Search, surface: _Surface) -> None:
    """Take a Newton step if the point is the best so far, or else backtrack. Adjust the damping and the blur."""
    step = _newton_step(surface, search.point + search.depth)
    is_best = surface.value <= search.best_value + 1e-13
    search.best_point = np.where(is_best, search.point, search.best_point)
    search.best_value = np.where(is_best, surface.value, search.best_value)
    search.point = search.best_point + np.where(is_best, step, (search.point - search.best_point) / 4)
    more_damping = np.clip(search.damping * _DAMPING_FACTOR, 1e-4, 1e3)
    search.damping = np.where(is_best, search.damping / _DAMPING_FACTOR, more_damping)
    blur_is_the_obstacle = -np.vecdot(surface.gradient, step)[:, None] < 3 * surface.blur_error
    sharpen = is_best & blur_is_the_obstacle & (surface.blur_error > RELATIVE_GAP / 4)
    search.blur = np.where(sharpen, search.blur * _BLUR_FACTOR, search.blur)


def _newton_step(surface: _Surface, room: Floats) -> Floats:
    """Return a Newton step in which classes that would cross their floors stop there, and the rest make up."""
    is_pinned = surface.gradient - surface.level >= room * surface.diagonal
    fall = -room * is_pinned
    push = np.vecmat(surface.bends * np.matvec(surface.slopes, fall), surface.slopes) - surface.gradient
    system = BalancedSystem(np.where(is_pinned, _PINNED, surface.diagonal), surface.slopes, surface.bends)
    moved = np.maximum(room + system.solve(push, -fall.sum(axis=1, keepdims=True)), 0) * ~is_pinned
    return np.asarray(moved * room.sum(axis=1, keepdims=True) / moved.sum(axis=1, keepdims=True) - room)
