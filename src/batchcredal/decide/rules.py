"""Decision rules. Each takes the classes' gains at the vertices, [vertices, rows, classes], higher being better."""

import numpy as np

from batchcredal.decide.grid import Mask, Ticks


def maximality(gains: Ticks) -> Mask:
    """The classes that no other matches at every vertex and beats at one.

    A dominated class has a smaller total than its dominator. So the undecided class with the largest total is
    maximal, and only such classes need comparing with the rest: a few passes instead of one for each class.
    """
    totals = gains.sum(axis=0, dtype=np.int64)
    maximal = np.ones(totals.shape, dtype=bool)
    rows = np.arange(len(totals))
    while len(rows):
        within = np.arange(len(rows))
        leader = totals.argmax(axis=1)
        survives = (gains > gains[:, within, leader][:, :, None]).any(axis=0)
        survives |= totals == totals[within, leader][:, None]
        is_decided = totals < 0
        maximal[rows] &= survives | is_decided
        survives[within, leader] = False
        survives &= ~is_decided
        # A lone survivor has nobody left to dominate it.
        still_open = np.flatnonzero(np.einsum("rk->r", survives, dtype=np.int32) > 1)
        rows, gains = rows[still_open], gains[:, still_open]
        totals = np.where(survives[still_open], totals[still_open], -1)
    return maximal
