"""From ranked members to the credal set of each row."""

from dataclasses import dataclass

import numpy as np

from batchcredal.decide.grid import Indices, Mask, Ticks, to_ticks
from batchcredal.decide.members import Members
from batchcredal.decide.ranking import Ranking
from batchcredal.decide.rules import maximality


@dataclass(frozen=True)
class CredalDecisions:
    kept: Members
    sets: Mask  # [rows, classes]
    prediction: Indices  # [rows]
    reference: Ticks  # [rows, classes], as are the bounds
    lower: Ticks
    upper: Ticks


def decide_credal(ranking: Ranking, keep: int, include_reference: bool = True) -> CredalDecisions:
    """Apply the rule to the hull of the `keep` nearest members (7)."""
    kept = ranking.keep(keep)
    reference = to_ticks(ranking.reference)
    sets = np.empty(reference.shape, dtype=bool)
    lower, upper = np.empty_like(reference), np.empty_like(reference)
    for rows, entries in kept.blocks():
        vertices = kept.distributions.ticks.take(kept.ids[entries], axis=0)
        if include_reference:
            vertices = np.concatenate([vertices, reference.take(rows, axis=0)[None]])
        sets[rows] = maximality(vertices)
        lower[rows], upper[rows] = vertices.min(axis=0), vertices.max(axis=0)
    # Doubling leaves room for membership of the set to settle a tie, and nothing else.
    prediction = (2 * reference + sets).argmax(axis=1)
    return CredalDecisions(kept, sets, prediction, reference, lower, upper)
