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
    safe_discards: Indices  # for each row, how many candidates from the smallest all hold its true class

    @classmethod
    def joined(cls, parts: Sequence["Sweep"]) -> "Sweep":
        return cls(pl.concat([part.tally for part in parts]), np.concatenate([part.safe_discards for part in parts]))

    def curve(self) -> pl.DataFrame:
        return measure(self.tally, by=["discard"]).drop("scored")


def candidate_discards(aim: str, member_count: int) -> list[float]:
    """Ascending. Coverage moves in large steps on the grid of twentieths, so it gets every count of members."""
    steps = member_count if aim == "coverage" else 20
    return [step / steps for step in range(steps)]


def sweep(method: CredalMethod, ranking: Ranking, labels: Indices, discards: Sequence[float]) -> Sweep:
    """From one ranking. Each of the ascending discards decides again only the rows that it takes a vertex from."""
    members, every_row = ranking.members, np.arange(len(labels))
    keeps = [kept_count(members.member_count, discard) for discard in discards]
    first = method.decide(ranking, keeps[0])
    sets, prediction, tallies = first.sets, first.prediction, []
    is_safe, safe_discards = np.ones(len(labels), dtype=bool), np.zeros(len(labels), dtype=np.intp)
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
    if aim == "coverage":
        return conformal_discard(swept.safe_discards, discards, coverage)
    # Equal utilities may differ in their last bits, where they come from sets of different sizes.
    best = swept.curve().filter(pl.col(aim) >= pl.col(aim).max() - 1e-12)
    return float(best["discard"][0])


def conformal_discard(safe_discards: Indices, discards: Sequence[float], coverage: float) -> float:
    """Split conformal prediction, with a row's last safe discard as its score. 0 where nothing reaches the coverage."""
    rank = conformal_rank(len(safe_discards), coverage)
    safe = np.partition(safe_discards, rank - 1)[rank - 1] if rank else 0
    return discards[max(int(safe), 1) - 1]
