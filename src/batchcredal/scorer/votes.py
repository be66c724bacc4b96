"""Finds the rows of a chunk that have the same *vote*: the same number of members for each distribution.

Such rows have the same results, so these are decided, and stored, only once. In a forest with pure leaves, a chunk of
131,072 rows often has only a few thousand votes.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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
    """Add up a random 64-bit number for each member's answer, and one for the row's group.

    Two different votes get the same sum with a chance of about 2^-64, which is one chunk in two billion.
    """
    assert inference.model.ensemble.distributions is not None
    salts = _salts(len(inference.model.ensemble.distributions.probabilities), 0)
    sums = np.zeros(row_count, dtype=np.uint64)
    for answers in inference.answers[:row_count].T:
        _add_salts(np.ascontiguousarray(answers), salts, sums)
    if (groups := inference.groups) is not None:
        sums += _salts(len(groups.dictionary), 1).take(groups.indices.to_numpy()[:row_count])
    return pa.array(sums)


@compiled
def _add_salts(answers: Any, salts: Any, sums: Any) -> None:
    """numpy could look the numbers up only into an array of their own, which takes several times as long."""
    for row in range(len(sums)):
        sums[row] += salts[np.uint32(answers[row])]


@lru_cache(maxsize=4)
def _salts(count: int, seed: int) -> NDArray[np.uint64]:
    return np.random.default_rng(seed).integers(2**64, size=count, dtype=np.uint64)
