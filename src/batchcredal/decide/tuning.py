"""Choosing the discard on labelled rows."""

from collections.abc import Sequence

import polars as pl

from batchcredal.decide.credal import decide_credal
from batchcredal.decide.grid import Indices
from batchcredal.decide.metrics import tally_sets
from batchcredal.decide.ranking import Ranking, kept_count

CANDIDATE_DISCARDS = tuple(step / 20 for step in range(20))


def tally_discards(
    ranking: Ranking, labels: Indices, discards: Sequence[float], include_reference: bool
) -> pl.DataFrame:
    """A tally of the credal sets under each discard, all from one ranking."""
    tallies = []
    for discard in discards:
        credal = decide_credal(ranking, kept_count(ranking.members.member_count, discard), include_reference)
        tally = tally_sets(credal.sets, credal.prediction, labels)
        tallies.append(tally.with_columns(discard=pl.lit(discard, dtype=pl.Float64)))
    return pl.concat(tallies)


def best_discard(curve: pl.DataFrame, utility: str) -> float:
    """The discard with the highest utility, and the smallest on a tie."""
    # Equal utilities may differ in their last bits, by the order in which they were summed.
    best = curve.filter(pl.col(utility) >= pl.col(utility).max() - 1e-12)
    return float(best["discard"].sort()[0])
