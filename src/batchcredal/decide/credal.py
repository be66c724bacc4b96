"""Computes each row's credal set from its members.

A class's *gain* under a distribution is the expected credit for predicting it (see `credits_for`). The rules compare
gains, so the class with the highest gain is the one with the lowest expected cost.
"""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from batchcredal.decide.grid import Floats, Indices, Mask, Ticks, to_ticks
from batchcredal.decide.members import Distributions, Members
from batchcredal.decide.ragged import extremes
from batchcredal.decide.ranking import Ranking, rank_members
from batchcredal.decide.rules import RULES
from batchcredal.vocabulary import Rule


@dataclass(frozen=True)
class CredalDecisions:
    """The credal sets of some rows, with the kept members and the probabilities behind them."""

    kept: Members
    sets: Mask  # [rows, classes]
    prediction: Indices  # [rows]
    reference: Ticks  # [rows, classes]
    lower: Ticks  # [rows, classes], the least probability of each class at any vertex
    upper: Ticks  # [rows, classes], the greatest


def credits_for(costs: Floats) -> Floats:
    """Convert costs to credits, both [true, predicted]. A free prediction earns 1, and the costliest earns 0."""
    return np.asarray(1 - costs / costs.max())


@dataclass(frozen=True)
class CredalMethod:
    """The settings that turn members into credal sets, apart from the discard, which tuning varies.

    Without `credits` the costs are 0/1, and a class's gain is its probability.
    """

    distance: str
    rule: Rule
    include_reference: bool
    credits: Floats | None = None
    _gains: WeakKeyDictionary[Distributions, Floats] = field(default_factory=WeakKeyDictionary, init=False)

    def rank(self, members: Members) -> Ranking:
        return rank_members(members, self.distance)

    def decide(self, ranking: Ranking, keep: int) -> CredalDecisions:
        """Apply the rule to the convex hull of each row's `keep` nearest members (equation 7)."""
        kept = ranking.keep(keep)
        reference = to_ticks(ranking.reference)
        reference_gains = reference if self.credits is None else to_ticks(ranking.reference @ self.credits)
        gains = kept.distributions.probabilities
        lower, upper = worst, best = self._bounds(kept, gains, reference)
        if self.credits is not None:
            gains = self._gains_of(kept.distributions, self.credits)
            worst, best = self._bounds(kept, gains, reference_gains)
        # Every rule drops a class whose best gain is below another's worst. Most rows have only one class left then.
        sets = best >= np.take_along_axis(worst, worst.argmax(axis=1)[:, None], axis=1)
        is_open = np.einsum("rk->r", sets, dtype=np.int32) > 1
        for rows, entries in kept.blocks(np.flatnonzero(is_open)):
            at_vertices = to_ticks(gains.take(kept.ids[entries], axis=0))
            if self.include_reference:
                at_vertices = np.concatenate([at_vertices, reference_gains.take(rows, axis=0)[None]])
            sets[rows] = RULES[self.rule](at_vertices)
        # Among the classes with the highest gain, prefer one in the set. The gains are doubled, so that adding 1 for
        # being in the set can break a tie but never overturn a lead.
        prediction = (2 * reference_gains + sets).argmax(axis=1)
        return CredalDecisions(kept, sets, prediction, reference, lower, upper)

    def _bounds(self, kept: Members, table: Floats, at_reference: Ticks) -> tuple[Ticks, Ticks]:
        """Return each class's least and greatest probability or gain over each row's vertices."""
        least, greatest = map(to_ticks, extremes(kept.offsets, kept.ids, table))
        if self.include_reference:
            np.minimum(least, at_reference, out=least)
            np.maximum(greatest, at_reference, out=greatest)
        return least, greatest

    def _gains_of(self, distributions: Distributions, credits: Floats) -> Floats:
        """Return the gains under each distribution. They are cached, as a forest's leaves serve every chunk."""
        if distributions not in self._gains:
            self._gains[distributions] = distributions.probabilities @ credits
        return self._gains[distributions]
