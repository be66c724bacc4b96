"""The quality measures of set-valued predictions, all computed from one small table of counts, the tally.

A tally counts `rows` for each combination of these columns: `class` (the true class's position from 0, or null without
a label), `size` (of the set), `covered` (whether the set holds the true class), `credit` (the most that a class of the
set earns, which equals `covered` under 0/1 costs) and `point_right` (whether the point prediction is the true class).
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from batchcredal.decide.grid import Floats, Indices, Mask

Z_95 = 1.959963984540054  # the normal quantile for a two-sided 95% interval
# Utilities are summed as integers, so that their last bits do not depend on the order of the tally.
_UTILITY_STEPS = 10**15


def tally_sets(sets: Mask, prediction: Indices, labels: Indices, credits: Floats | None) -> pl.DataFrame:
    covered = sets[np.arange(len(labels)), labels]
    outcomes = {
        "class": labels,
        "size": sets.sum(axis=1),
        "covered": covered,
        "credit": covered.astype(float) if credits is None else (sets * credits[labels]).max(axis=1),
        "point_right": prediction == labels,
    }
    return pl.DataFrame(outcomes).group_by(list(outcomes)).agg(rows=pl.len().cast(pl.Int64))


def measure(tally: pl.DataFrame, by: Sequence[str], weight: pl.Expr | int = 1) -> pl.DataFrame:
    """Compute the measures of the paper's Table 1 for each group of a tally.

    Measures of set size count every row. The others count only labelled rows, each with its integer `weight`.
    """
    size = pl.col("size")
    covered = pl.col("covered")
    point_right = pl.col("point_right")
    every_row = size >= 0
    labelled = pl.col("class").is_not_null()
    imprecise = size > 1
    weighted = labelled.cast(pl.Int64) * weight
    coverage = _mean(covered, weighted)
    labelled_rows = _rows(labelled)
    measures = tally.group_by(by).agg(
        scored=_rows(every_row),
        labelled=labelled_rows,
        coverage=coverage,
        coverage_low=_wilson_bound(coverage, labelled_rows, -Z_95),
        coverage_high=_wilson_bound(coverage, labelled_rows, Z_95),
        mean_size=_mean(size, every_row),
        determinacy=_mean(size == 1, every_row),
        u65=_mean(_utility(1.6), weighted) / _UTILITY_STEPS,
        u80=_mean(_utility(2.2), weighted) / _UTILITY_STEPS,
        accuracy=_mean(point_right, weighted),
        imprecise_size=_mean(size, imprecise),
        imprecise_accuracy=_mean(point_right, weighted * imprecise),
        imprecise_coverage=_mean(covered, weighted * imprecise),
    )
    return measures.fill_nan(None).sort(by)


def _rows(among: pl.Expr) -> pl.Expr:
    return (pl.col("rows") * among).sum()


def _mean(value: pl.Expr, among: pl.Expr) -> pl.Expr:
    return (pl.col("rows") * among * value).sum() / _rows(among)


def _utility(weight: float) -> pl.Expr:
    """Return Zaffalon's utility-discounted accuracy, in units of 1 / _UTILITY_STEPS.

    A single right class scores 1. A pair that holds the true class scores 0.65 with the weight 1.6 (u65), and 0.80 with
    the weight 2.2 (u80).
    """
    share = 1 / pl.col("size").clip(lower_bound=1)
    return ((weight * share - (weight - 1) * share**2) * pl.col("credit") * _UTILITY_STEPS).round().cast(pl.Int128)


def wilson_interval(share: pl.Expr, rows: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """Return the ends of the 95% interval for a share of some rows."""
    return _wilson_bound(share, rows, -Z_95), _wilson_bound(share, rows, Z_95)


def _wilson_bound(share: pl.Expr, rows: pl.Expr, z: float) -> pl.Expr:
    """Return a bound of Wilson's score interval for a share: the lower if `z` is negative, else the upper."""
    spread = (rows * share * (1 - share) + z**2 / 4).sqrt()
    return ((rows * share + z**2 / 2 + z * spread) / (rows + z**2)).clip(0, 1)
