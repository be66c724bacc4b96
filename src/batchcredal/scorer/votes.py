"""Finds the rows of a chunk that have the same *vote*: the same number of members for each distribution.

Such rows have the same results, so these are decided, and stored, only once. In a forest with pure leaves, a chunk of
131,072 rows often has only a few thousand votes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.decide.grid import Indices
from batchcredal.loops.calling import compiled
from batchcredal.scorer.inference import Inference

# Sharing pays if no more than this share of a chunk's rows have a vote of their own.
_MOST_DISTINCT = 0.7
# This many first rows are looked at before the others. If nearly all of them differ, so will those.
_TRIAL_ROWS = 4096
_MOST_DISTINCT_IN_TRIAL = 0.96
# A common vote is listed again for every this many rows. A store reads and writes a thousand votes or more at a time,
# and their rows must fit in memory.
_MOST_ROWS_A_VOTE = 32
_FIRST_GROUP = 2**32  # Groups are numbered from here, so that none has the hash of an answer.


@dataclass(frozen=True)
class Votes:
    inference: Inference  # of the first row that has each vote
    # The chunk's accepted rows, numbered from 0 and sorted by vote. Vote v has `rows[offsets[v]:offsets[v + 1]]`.
    rows: Indices
    offsets: Indices

    @cached_property
    def of_row(self) -> Indices:
        """The index of each accepted row's vote."""
        of_row = np.empty_like(self.rows)
        of_row[self.rows] = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        return of_row


def shared_votes(inference: Inference) -> Votes | None:
    """Return a chunk's distinct votes, or None if its rows are better decided one by one.

    Only a forest has votes. Rows differ too if their groups do, and always under a randomised conformal score.
    """
    row_count = len(inference.accepted)
    if inference.model.ensemble.distributions is None or inference.noise is not None or row_count < _TRIAL_ROWS:
        return None
    if len(pc.unique(_signatures(inference, _TRIAL_ROWS))) > _MOST_DISTINCT_IN_TRIAL * _TRIAL_ROWS:
        return None
    encoded = pc.dictionary_encode(_signatures(inference, row_count))
    if len(encoded.dictionary) > _MOST_DISTINCT * row_count:
        return None
    # Sorting values is quicker than argsort, so each row's vote and position are packed into one number.
    positions = np.arange(row_count)
    vote_of, rows = np.divmod(np.sort(encoded.indices.to_numpy().astype(np.int64) * row_count + positions), row_count)
    counts = np.bincount(vote_of)
    place_in_vote = positions - np.repeat(np.cumsum(counts) - counts, counts)
    offsets = np.append(np.flatnonzero(place_in_vote % _MOST_ROWS_A_VOTE == 0), row_count)
    firsts = rows[offsets[:-1]]
    groups = None if inference.groups is None else inference.groups.take(firsts)
    answers = inference.answers.T.take(firsts, axis=1).T
    return Votes(replace(inference, accepted=inference.accepted[firsts], answers=answers, groups=groups), rows, offsets)


def _signatures(inference: Inference, row_count: int) -> pa.Array:
    """Add up a 64-bit hash of each member's answer, and one of the row's group.

    Two different votes get the same sum with a chance of about 2^-64, which is one chunk in two billion.
    """
    sums = np.zeros(row_count, dtype=np.uint64)
    for answers in inference.answers[:row_count].T:
        _add_scattered(np.ascontiguousarray(answers), 1, sums)
    if (groups := inference.groups) is not None:
        _add_scattered(groups.indices.to_numpy()[:row_count], _FIRST_GROUP, sums)
    return pa.array(sums)


@compiled
def _add_scattered(numbers: Any, first: int, sums: Any) -> None:
    """Add to each sum the hash of `first` plus its number. The steps are SplitMix64's, and numpy would store each."""
    for row in range(len(sums)):
        mixed = np.uint64(first + numbers[row]) * np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        sums[row] += mixed ^ mixed >> np.uint64(31)
