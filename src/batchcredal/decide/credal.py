"""From members to the credal set of each row."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from batchcredal.decide.grid import Floats, Indices, Mask, Ticks, to_ticks
from batchcredal.decide.members import Distributions, Members
from batchcredal.decide.ranking import Ranking, rank_members
from batchcredal.decide.rules import RULES
from batchcredal.vocabulary import Rule


@dataclass(frozen=True)
class CredalDecisions:
    kept: Members
    sets: Mask  # [rows, classes]
    prediction: Indices  # [rows]
    reference: Ticks  # [rows, classes], as are the bounds
    lower: Ticks
    upper: Ticks


def credits_for(costs: Floats) -> Floats:
    """What each prediction earns for each true class: 1 if it is free, 0 at the largest cost. [true, predicted]"""
    return np.asarray(1 - costs / costs.max())


@dataclass(frozen=True)
class CredalMethod:
    """Everything but the discard. Without `credits` the costs are 0/1, and a class's gain is its probability."""

    distance: str
    rule: Rule
    include_reference: bool
    credits: Floats | None = None
    _gains: WeakKeyDictionary[Distributions, Ticks] = field(default_factory=WeakKeyDictionary, init=False)

    def rank(self, members: Members) -> Ranking:
        return rank_members(members, self.distance)

    def decide(self, ranking: Ranking, keep: int) -> CredalDecisions:
        """Apply the rule to the hull of the `keep` nearest members (7)."""
        kept, reference = ranking.keep(keep), to_ticks(ranking.reference)
        reference_gains = reference if self.credits is None else to_ticks(ranking.reference @ self.credits)
        sets = np.empty(reference.shape, dtype=bool)
        lower, upper = np.empty_like(reference), np.empty_like(reference)
        for rows, entries in kept.blocks():
            ids = kept.ids[entries]
            gains = vertices = self._at_vertices(kept.distributions.ticks, ids, reference, rows)
            if self.credits is not None:
                gains = self._at_vertices(self._gains_of(kept.distributions, self.credits), ids, reference_gains, rows)
            sets[rows] = RULES[self.rule](gains)
            lower[rows], upper[rows] = vertices.min(axis=0), vertices.max(axis=0)
        # Doubling leaves room for membership of the set to settle a tie, and nothing else.
        prediction = (2 * reference_gains + sets).argmax(axis=1)
        return CredalDecisions(kept, sets, prediction, reference, lower, upper)

    def _at_vertices(self, table: Ticks, ids: Ticks, at_reference: Ticks, rows: Indices) -> Ticks:
        at_members = table.take(ids, axis=0)
        return (
            np.concatenate([at_members, at_reference.take(rows, axis=0)[None]])
            if self.include_reference
            else at_members
        )

    def _gains_of(self, distributions: Distributions, credits: Floats) -> Ticks:
        """A forest's leaves are the same in every chunk."""
        if distributions not in self._gains:
            self._gains[distributions] = to_ticks(distributions.probabilities @ credits)
        return self._gains[distributions]
