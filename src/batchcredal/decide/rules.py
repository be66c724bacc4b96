"""The decision rules, which turn the vertices of each row's hull into a set of classes.

Each takes the classes' gains at the vertices, [vertices, rows, classes], where higher is better. It returns whether
each class is in the set, [rows, classes].
"""

from collections.abc import Callable

import numpy as np

from batchcredal.decide.games import can_break_even
from batchcredal.decide.grid import Indices, Mask, Ticks
from batchcredal.decide.members import BLOCK_VALUES
from batchcredal.vocabulary import Rule


def maximality(gains: Ticks) -> Mask:
    """Keep the classes that are not dominated: no other class is as good at every vertex and better at one.

    A dominated class has a smaller total gain than the class that dominates it. So the leader, the class with the
    largest total, is maximal. It dominates most of the others, and only the survivors are compared with each other.
    """
    every_row = np.arange(gains.shape[1])
    totals = gains.sum(axis=0, dtype=np.int64)
    leader = totals.argmax(axis=1)
    maximal = np.asarray((gains > gains[:, every_row, leader][:, :, None]).any(axis=0))
    maximal |= totals == totals[every_row, leader][:, None]
    # A class that dominates a survivor is a survivor too. So where only two survive, both are maximal.
    is_crowded = np.einsum("rk->r", maximal, dtype=np.int32) > 2
    if is_crowded.any():
        doubtful = np.flatnonzero(maximal & is_crowded[:, None])
        totals[~maximal] = -1
        step = max(1, BLOCK_VALUES // gains.shape[2])
        for start in range(0, len(doubtful), step):
            np.put(maximal, _dominated(gains, totals, doubtful[start : start + step]), False)
    return maximal


def _dominated(gains: Ticks, totals: Indices, cells: Indices) -> Indices:
    """Return those of the `cells` that are dominated. A cell is a flat index into [rows, classes].

    Few rivals match a class at the vertex where it does best, so only those are compared with it at every vertex.
    """
    vertex_count, row_count, class_count = gains.shape
    by_cell = gains.reshape(vertex_count, -1)
    rows = cells // class_count
    own = by_cell.take(cells, axis=1)
    at_own_best = gains.reshape(-1, class_count).take(own.argmax(axis=0) * row_count + rows, axis=0)
    is_rival = (at_own_best >= own.max(axis=0)[:, None]) & (totals.take(rows, axis=0) > totals.take(cells)[:, None])
    contested, rivals = np.divmod(np.flatnonzero(is_rival), class_count)
    rival_gains = by_cell.take(rows[contested] * class_count + rivals, axis=1)
    return np.asarray(cells[contested[(rival_gains >= own.take(contested, axis=1)).all(axis=0)]])


def e_admissibility(gains: Ticks) -> Mask:
    """Keep the maximal classes that are best, ties included, at some point of the hull (equations 28 to 30)."""
    admissible = maximality(gains)
    sizes = np.einsum("rk->r", admissible, dtype=np.int32)
    crowded = np.flatnonzero(sizes > 2)  # of two maximal classes, each is best at some vertex
    if len(crowded):
        gains = gains[:, crowded]
        maximal = admissible[crowded]
        rows, classes = np.nonzero(maximal & ~(gains == gains.max(axis=2, keepdims=True)).any(axis=0))
        rivals = np.argsort(~maximal, axis=1, kind="stable")[:, : sizes.max()]
        step = max(1, BLOCK_VALUES // (len(gains) * rivals.shape[1]))
        for start in range(0, len(rows), step):
            row, own = rows[start : start + step], classes[start : start + step]
            margins = gains[:, row, own][:, :, None] - gains[:, row[:, None], rivals[row]]
            margins[:, rivals[row] == own[:, None]] = 1  # a class is no rival to itself
            admissible[crowded[row], own] = can_break_even(margins.transpose(1, 0, 2))
    return admissible


def interval_dominance(gains: Ticks) -> Mask:
    """Keep each class unless another's worst gain is at least its best gain.

    Two classes whose gains are the same single number do not drop each other.
    """
    worst, best = gains.min(axis=0), gains.max(axis=0)
    # One rival is enough to compare with: the class with the highest worst gain, and on a tie the highest best gain.
    # It drops every class that any other would.
    highest_worst = worst.max(axis=1, keepdims=True)
    its_best = np.where(worst == highest_worst, best, -1).max(axis=1, keepdims=True)
    return np.asarray((best > highest_worst) | (worst == its_best))


RULES: dict[Rule, Callable[[Ticks], Mask]] = {
    "maximality": maximality,
    "e_admissibility": e_admissibility,
    "interval_dominance": interval_dominance,
}
