"""The Minkowski point, the Euclidean one included, by a damped Newton's method on a smoothed norm.

The norm has a kink at every member. So each |d| becomes sqrt(d² + blur), and the blur shrinks as a row settles.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from batchcredal.decide.centres.newton import RELATIVE_GAP, BalancedSystem
from batchcredal.decide.grid import Floats, Indices, Mask

_MOST_STEPS = 1000
_FIRST_BLUR, _BLUR_FACTOR = 1e-3, 0.02
_FIRST_DAMPING, _DAMPING_FACTOR = 0.05, 8
_PINNED = 1e30  # a curvature that holds a class still


@dataclass
class _ByRow:
    def of_rows(self, rows: Mask) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass
class _Search(_ByRow):
    """The rows that are not yet settled. Single values are [rows, 1]."""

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
    """The smoothed sum around a point. Its Hessian is diag(diagonal) - slopes' diag(bends) slopes."""

    value: Floats
    gradient: Floats
    diagonal: Floats
    slopes: Floats
    bends: Floats
    blur_error: Floats  # the most by which the blur misleads
    level: Floats  # the gradient that every class would have at the optimum, as far as the diagonal tells


def solve_minkowski(members: Floats, weights: Floats, depth: Floats, power: float) -> Floats:
    result, ones = np.zeros_like(depth), np.ones((len(depth), 1))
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
    differences = search.point[:, None, :] - search.members
    squares = np.square(differences)
    squares += search.blur[:, :, None]
    if power == 2:  # every class then counts alike, which saves most of the work
        slopes, sums = differences, np.einsum("rsk->rs", squares)
        shares = search.weights / np.sqrt(sums)
        stiffness = diagonal = np.broadcast_to(shares.sum(axis=1, keepdims=True), search.point.shape)
    else:
        emphasis = squares ** (power / 2 - 1)
        slopes, sums = emphasis * differences, np.einsum("rsk,rsk->rs", emphasis, squares)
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
    """The multiplier of the step that ignores how the classes interact, but lets none fall through its floor."""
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
    """The sum is convex, so it lies above its tangent throughout the box that holds the optimum."""
    excess = surface.gradient - surface.level
    reach = search.point - np.where(excess > 0, -np.minimum(search.depth, 1), 1)
    return np.asarray(np.vecdot(excess, reach) + surface.blur_error[:, 0])


def _advance(search: _Search, surface: _Surface) -> None:
    """Step on from a point that is the best so far, and back from any other."""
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
    """Classes that are headed for their floors go there, and the others make up for them."""
    is_pinned = surface.gradient - surface.level >= room * surface.diagonal
    fall = -room * is_pinned
    push = np.vecmat(surface.bends * np.matvec(surface.slopes, fall), surface.slopes) - surface.gradient
    system = BalancedSystem(np.where(is_pinned, _PINNED, surface.diagonal), surface.slopes, surface.bends)
    moved = np.maximum(room + system.solve(push, -fall.sum(axis=1, keepdims=True)), 0) * ~is_pinned
    return np.asarray(moved * room.sum(axis=1, keepdims=True) / moved.sum(axis=1, keepdims=True) - room)
