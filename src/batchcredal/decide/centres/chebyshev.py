"""The reference point under the Chebyshev distance, by Mehrotra's predictor-corrector interior-point method.

Each row is a linear program, and all are solved together. It minimises the weighted sum of radii, where each member's
radius is at least |point - member| in every class.

The coordinates are those of `newton.norm_centre`. A class's *floor* is where its probability is 0, and a *price* is a
dual variable.
"""

from dataclasses import dataclass

import numpy as np

from batchcredal.decide.centres.newton import RELATIVE_GAP, BalancedSystem
from batchcredal.decide.grid import Floats, Mask

_FIRST_CLASSES = 4  # how many classes may leave their floors in the first attempt
_MOST_STEPS = 200
_TO_BOUNDARY = 0.95  # a step goes at most this share of the way to where a variable would reach 0


@dataclass
class _Variables:
    """The primal and dual variables, or a step in them. A member's prices are per unit of its weight."""

    # [2 * classes + 1, rows, slots]: by how much a member's radius exceeds each of its lower bounds. Those are
    # point - member in each class, member - point in each class, and the least radius that the held classes allow.
    # The bounds come first, since numpy is slow along a last axis that is so short.
    slack: Floats
    price: Floats
    room: Floats  # [rows, classes]: how far the point is above each class's floor
    floor_price: Floats

    def gap(self, weights: Floats) -> Floats:
        """The duality gap, [rows, 1]."""
        members = np.vecdot(np.einsum("brs,brs->rs", self.slack, self.price), weights)
        return np.asarray(members + np.vecdot(self.room, self.floor_price))[:, None]

    def of_rows(self, rows: Mask) -> _Variables:
        slack, price = self.slack.compress(rows, axis=1), self.price.compress(rows, axis=1)
        return _Variables(slack, price, self.room[rows], self.floor_price[rows])

    def moved(self, change: _Variables) -> _Variables:
        """Step along `change` as far as keeps every variable positive, and at most the whole way."""
        slack, price = change.slack / self.slack, change.price / self.price
        primal = _step_length(slack, change.room / self.room)
        dual = _step_length(price, change.floor_price / self.floor_price)
        np.multiply(change.slack, primal, out=slack)
        np.multiply(change.price, dual, out=price)
        slack += self.slack
        price += self.price
        return _Variables(slack, price, self.room + primal * change.room, self.floor_price + dual * change.floor_price)


def solve_chebyshev(members: Floats, weights: Floats, depth: Floats, free_count: int = _FIRST_CLASSES) -> Floats:
    """Find the Chebyshev point of each row, with the arguments and result of a `newton.Solver`.

    The optimum seldom uses many classes. So only the `free_count` likeliest are free, and the others are held at their
    floors. Rows whose prices show that a held class would help are solved again, with twice as many free classes.
    """
    rows = np.arange(len(depth))[:, None]
    free = np.argsort(-depth.round(9), axis=1, kind="stable")[:, :free_count]
    heights = members + depth[:, None, :]  # above the floors
    held = heights.copy()
    np.put_along_axis(held, free[:, None, :], 0, axis=2)
    farthest = np.abs(held).argmax(axis=2)
    farthest_height = np.take_along_axis(held, farthest[:, :, None], axis=2)
    solved = _solve(np.take_along_axis(heights, free[:, None, :], axis=2), np.abs(farthest_height), weights, depth)
    result = -depth
    result[rows, free] += solved.room

    # Compare what a unit of probability would save in each held class (`worth`) with what it saves in the free ones.
    worth = np.zeros_like(depth)
    np.add.at(worth, (rows, farthest), weights * solved.price[-1] * np.sign(farthest_height[:, :, 0]))
    going_rate = solved.floor_price[:, :1] - _pull(solved.price, weights)[:, :1]
    forgone = np.maximum(worth - going_rate, 0) * (1 + depth)
    forgone[rows, free] = 0
    again = forgone.sum(axis=1) > RELATIVE_GAP / 4
    if again.any():
        result[again] = solve_chebyshev(members[again], weights[again], depth[again], 2 * free_count)
    return result


def _solve(heights: Floats, least_radii: Floats, weights: Floats, depth: Floats) -> _Variables:
    """Solve the linear programs over the free classes.

    The iterates start strictly inside the feasible region and stay feasible. They end in the middle of the optimal
    face.
    """
    room = np.maximum(np.vecmat(weights, heights), 0) + 0.05
    room *= depth.sum(axis=1, keepdims=True) / room.sum(axis=1, keepdims=True)
    differences = room[:, None, :] - heights
    bounds = np.concatenate([differences, -differences, least_radii], axis=2).transpose(2, 0, 1).copy()
    slack = bounds.max(axis=0) + 0.3 - bounds
    now = _Variables(slack, np.full_like(slack, 1 / len(slack)), room, np.full_like(room, 2 / len(slack)))
    result = now.of_rows(np.ones(len(room), dtype=bool))
    rows = np.arange(len(room))
    for _ in range(_MOST_STEPS):
        now = _step(now, weights)
        result.price[:, rows], result.room[rows], result.floor_price[rows] = now.price, now.room, now.floor_price
        unsettled = now.gap(weights)[:, 0] > RELATIVE_GAP * 3 / 4
        if not unsettled.any():
            break
        if not unsettled.all():
            rows, weights, now = rows[unsettled], weights[unsettled], now.of_rows(unsettled)
    return result


def _step(now: _Variables, weights: Floats) -> _Variables:
    """Take one predictor-corrector step. A constraint's stiffness is its price divided by its slack."""
    count = now.room.shape[1]
    stiffness = now.price / now.slack
    floor_stiffness = now.floor_price / now.room
    radius_stiffness = stiffness.sum(axis=0)
    coupling = stiffness[:count] - stiffness[count:-1]
    diagonal = np.vecdot(stiffness[:-1], weights).reshape(2, count, -1).sum(axis=0).T + floor_stiffness
    system = BalancedSystem(diagonal, coupling.transpose(1, 2, 0), weights / radius_stiffness)

    def direction(drift: Floats, floor_drift: Floats) -> _Variables:
        """Solve for a Newton direction: each price changes by its drift, less stiffness times its slack's change."""
        radius_drift = drift.sum(axis=0) / radius_stiffness
        point = system.solve(floor_drift - _pull(drift, weights) + np.vecdot(coupling, weights * radius_drift).T)
        radii = radius_drift + np.vecmat(point, coupling.swapaxes(0, 1)) / radius_stiffness
        slack = np.empty_like(drift)
        np.add(radii, np.concatenate([-point.T, point.T, 0 * point.T[:1]])[:, :, None], out=slack)
        drift -= stiffness * slack
        return _Variables(slack, drift, point, floor_drift - floor_stiffness * point)

    trial = direction(-now.price, -now.floor_price)
    gap = now.gap(weights)
    target = (now.moved(trial).gap(weights) / gap) ** 3 * gap / (3 * count + 1)
    drift = (target - trial.slack * trial.price) / now.slack - now.price
    return now.moved(direction(drift, (target - trial.room * trial.floor_price) / now.room - now.floor_price))


def _pull(prices: Floats, weights: Floats) -> Floats:
    """The net downward pull of the members on each class."""
    from_below, from_above = np.split(np.vecdot(prices[:-1], weights), 2)
    return np.asarray(from_below - from_above).T


def _step_length(member_rates: Floats, floor_rates: Floats) -> Floats:
    """Return the length of each row's step, from the relative rates at which its variables change."""
    fastest_fall = -np.minimum(member_rates.min(axis=0).min(axis=1), floor_rates.min(axis=1))
    return np.asarray(_TO_BOUNDARY / np.maximum(fastest_fall, _TO_BOUNDARY))[:, None]
