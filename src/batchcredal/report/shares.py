"""Shares of labelled rows: pooling them, their intervals, and whether one falls short of its target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import polars as pl
from scipy.special import betainc

from batchcredal.decide.metrics import wilson_interval
from batchcredal.report.facts import Group, Share
from batchcredal.report.tables import Row

# A group is short if it misses this many times as often as its target allows, such as 87% against 90%, and if chance
# would do that to any of the groups that are shown together less often than this.
_SHORT_BY = 1.3
_SHORT_CHANCE = 0.01


def shares(rows: Sequence[Row | None], measure: str = "coverage") -> list[Share | None]:
    """Return a `Share` for one measure of each group, with the interval that `coverage` uses, or None if unknown."""
    columns = ("labelled", measure, "effective_rows")
    values = [[row[name] if row else None for name in columns] for row in rows]
    table = pl.DataFrame(values, schema={"rows": pl.Int64, "share": pl.Float64, "worth": pl.Float64}, orient="row")
    share = pl.col("share").fill_nan(None).round(12)
    low, high = wilson_interval(share, pl.col("worth"))
    return [
        None if own is None else Share(round(own * count), count, own, least, most, worth)
        for count, own, least, most, worth in table.select(
            "rows", share, low.alias("low"), high.alias("high"), "worth"
        ).rows()
    ]


def pooled(groups: Iterable[Row], measure: str = "coverage") -> Share | None:
    """Return one measure over several groups together, as sql/report/slices.sql pools one group over several runs."""
    if not (known := [group for group in groups if group["weight"]]):
        return None
    weight = sum(group["weight"] for group in known)
    together = {
        "labelled": sum(group["labelled"] for group in known),
        "effective_rows": weight**2 / sum(group["weight"] ** 2 / group["effective_rows"] for group in known),
        measure: sum(group["weight"] * group[measure] for group in known) / weight,
    }
    return shares([together], measure)[0]


def opposite(share: Share | None) -> Share | None:
    """Turn the share of rows that are right into the share that are wrong."""
    if share is None:
        return None
    return replace(
        share, hits=share.rows - share.hits, share=round(1 - share.share, 12), low=1 - share.high, high=1 - share.low
    )


def judged(groups: Sequence[Group], reference: float | None) -> list[Group]:
    """Add to each group how surely it falls short of its target, or of `reference` if it has none of its own."""
    measured = sum(group.coverage is not None for group in groups)

    def judge(group: Group) -> Group:
        coverage = group.coverage
        if coverage is None or (target := group.target or reference) is None:
            return group
        misses = (1 - coverage.share) * coverage.effective_rows
        chance = float(betainc(misses, coverage.effective_rows - misses + 1, 1 - target)) if misses else 1.0
        is_short = 1 - coverage.share >= _SHORT_BY * (1 - target) and chance <= _SHORT_CHANCE / measured
        return replace(group, chance=chance, is_short=is_short)

    return list(map(judge, groups))


def worst_first(groups: Iterable[Group]) -> list[Group]:
    """Order groups by the evidence that they fall short, so that a low share of five rows does not come first."""
    return sorted(groups, key=lambda own: (not own.has_alert, own.chance, own.coverage.share if own.coverage else 2))
