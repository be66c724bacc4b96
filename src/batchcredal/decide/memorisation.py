"""Telling rows that an ensemble was trained on from rows that it has not seen."""

import math

import numpy as np

from batchcredal.decide.grid import Floats, Indices
from batchcredal.decide.members import Members

_OUT_OF_BAG = 1 / math.e
_DOUBTED = 0.15
_CERTAIN = 0.95
_LEAST_ROWS = 50


def shares_against(members: Members, labels: Indices) -> Floats:
    """For each row, the share of members that give its true class no probability at all."""
    is_against = members.distributions.ticks[members.ids, labels[members.rows]] == 0
    return np.asarray(np.bincount(members.rows, members.counts * is_against) / members.member_count)


def look_memorised(shares: Floats, true_class_probabilities: Floats, member_count: int) -> bool:
    """A tree never rules out the class of a row that it was trained on, and a bootstrap gives it 63% of the rows.

    So among training rows, the shares against stop short at about 37%. Among new rows they tail off to 100%.
    Without a bootstrap, full-grown trees are simply certain of their training rows.
    """
    ceiling = _OUT_OF_BAG + 3 * math.sqrt(_OUT_OF_BAG * (1 - _OUT_OF_BAG) / member_count)
    doubted, beyond = (shares >= _DOUBTED).sum(), (shares > ceiling).sum()
    stops_short = ceiling < 0.75 and doubted >= _LEAST_ROWS and beyond <= 0.005 * doubted
    return bool(stops_short or (len(shares) >= _LEAST_ROWS and (true_class_probabilities == 1).mean() >= _CERTAIN))
