"""Choosing the discard on labelled rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from batchcredal.decide.conformal import conformal_rank
from batchcredal.decide.credal import CredalMethod
from batchcredal.decide.grid import Indices
from batchcredal.decide.metrics import measure, tally_sets
from batchcredal.decide.ranking import Ranking, kept_count


@dataclass(frozen=True)
class Sweep:
    """How labelled rows fare under each candidate discard."""

    tally: pl.DataFrame
    safe_discards: Indices  # for each row, the number of candidates before the first at which its set lacks its label

    @classmethod
    def joined(cls, parts: Sequence[Sweep]) -> Sweep:
        return cls(pl.concat([part.tally for part in parts]), np.concatenate([part.safe_discards for part in parts]))

    def curve(self) -> pl.DataFrame:
        """Return the quality measures, with one row for each candidate discard."""
        return measure(self.tally, by=["discard"]).drop("scored")


def candidate_discards(aim: str, member_count: int) -> list[float]:
    """List the discards to try, in ascending order.

    A utility is tuned in steps of 0.05. Coverage jumps too far between those, so it is tuned one member at a time.
    """
    steps = member_count if aim == "coverage" else 20
    return [step / steps for step in range(steps)]


def sweep(method: CredalMethod, ranking: Ranking, labels: Indices, discards: Sequence[float]) -> Sweep:
    """Decide the labelled rows under each of the ascending `discards`, and tally the outcomes.

    One ranking serves them all. Each discard decides again only the rows from which it removes a vertex.
    """
    members = ranking.members
    every_row = np.arange(len(labels))
    keeps = [kept_count(members.member_count, discard) for discard in discards]
    first = method.decide(ranking, keeps[0])
    sets = first.sets
    prediction = first.prediction
    tallies = []
    is_safe = np.ones(len(labels), dtype=bool)
    safe_discards = np.zeros(len(labels), dtype=np.intp)
    for discard, keep, kept_before in zip(discards, keeps, keeps[:1] + keeps, strict=False):
        changed = np.unique(members.rows[(ranking.nearer >= keep) & (ranking.nearer < kept_before)])
        if len(changed):
            credal = method.decide(ranking.of_rows(changed), keep)
            sets[changed], prediction[changed] = credal.sets, credal.prediction
        # Where classes tie, one can leave the set and come back, so only its first exit counts.
        is_safe &= sets[every_row, labels]
        safe_discards += is_safe
        tally = tally_sets(sets, prediction, labels, method.credits)
        tallies.append(tally.with_columns(discard=pl.lit(discard, dtype=pl.Float64)))
    return Sweep(pl.concat(tallies), safe_discards)


def choose_discard(swept: Sweep, discards: Sequence[float], aim: str, coverage: float) -> float:
    """Return the discard that reaches the coverage, or for a utility the smallest that maximises it."""
    if aim == "coverage":
        return conformal_discard(swept.safe_discards, discards, coverage)
    # Equal utilities may differ in their last bits, where they come from sets of different sizes.
    best = swept.curve().filter(pl.col(aim) >= pl.col(aim).max() - 1e-12)
    return float(best["discard"][0])


def conformal_discard(safe_discards: Indices, discards: Sequence[float], coverage: float) -> float:
    """Choose the discard that gives the coverage, by split conformal prediction.

    A row's score is the last discard before its true class first leaves its set. If no discard reaches the coverage,
    the result is the smallest, 0.
    """
    rank = conformal_rank(len(safe_discards), coverage)
    safe = np.partition(safe_discards, rank - 1)[rank - 1] if rank else 0
    return discards[max(int(safe), 1) - 1]
