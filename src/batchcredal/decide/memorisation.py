"""Detects calibration rows that an ensemble of trees was trained on."""

import math

import numpy as np

from batchcredal.decide.grid import Floats, Indices
from batchcredal.decide.members import Members

_OUT_OF_BAG = 1 / math.e  # the share of bootstrap samples that leave out a given row, about 37%
_DOUBTED = 0.15  # a row counts as doubted when this share of the members rule out its true class
_CERTAIN = 0.95  # a model that is certain and right on this share of the rows has probably seen them
_LEAST_ROWS = 50  # neither test is applied to fewer rows than this


def shares_against(members: Members, labels: Indices) -> Floats:
    """For each row, the share of members that give its true class no probability at all."""
    is_against = members.distributions.ticks[members.ids, labels[members.rows]] == 0
    return np.asarray(np.bincount(members.rows, members.counts * is_against) / members.member_count)


def look_memorised(shares: Floats, true_class_probabilities: Floats, member_count: int) -> bool:
    """Return whether labelled rows look like the ensemble's training rows. `shares` is from `shares_against`.

    A tree never rules out the class of a row that it was trained on, and a bootstrap gives it 63% of the rows. So on
    training rows, the share of members that rule out the true class stops short at about 37%. On new rows it tails off
    to 100%. Without a bootstrap, full-grown trees are simply certain of their training rows.
    """
    # The ceiling is three standard deviations above the out-of-bag share. With few members it is too high to tell by.
    ceiling = _OUT_OF_BAG + 3 * math.sqrt(_OUT_OF_BAG * (1 - _OUT_OF_BAG) / member_count)
    doubted = (shares >= _DOUBTED).sum()
    beyond = (shares > ceiling).sum()
    stops_short = ceiling < 0.75 and doubted >= _LEAST_ROWS and beyond <= 0.005 * doubted
    return bool(stops_short or (len(shares) >= _LEAST_ROWS and (true_class_probabilities == 1).mean() >= _CERTAIN))
