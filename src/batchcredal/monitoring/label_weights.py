"""Measuring a run whose labels are not a random sample of its rows.

People label the rows that they review, and those have large sets, which seldom miss. So a run's rows are split into
three parts: the automated ones, the other single answers, and the rest. Each part's labelled rows are weighted up to
its size. If every row has a label, all the weights are 1.
"""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.decide.metrics import measure, wilson_interval

# A group's measures are unknown if more than this share of its rows lies in parts that have no labels at all.
_MOST_UNSEEN = 0.05
# Weights are whole multiples of 1 / _STEPS, so that their sums do not depend on the order of the tally.
_STEPS = 2**16
_NEED_LABELS = [
    *("coverage", "coverage_low", "coverage_high", "u65", "u80", "accuracy", "imprecise_accuracy"),
    *("imprecise_coverage", "weight", "effective_rows"),
]

_ROWS = pl.col("rows")
_WEIGHT = pl.col("_weight")
_IS_LABELLED = pl.col("class").is_not_null()


class PartWeights:
    """The weight of the labelled rows in each part, from counts with the columns `part`, `class` and `rows`."""

    def __init__(self, counts: pl.DataFrame) -> None:
        parts = counts.group_by("part").agg(_ROWS.sum(), labelled=(_ROWS * _IS_LABELLED).sum())
        seen = parts.filter(pl.col("labelled") > 0)
        self._labelled: dict[int, int] = dict(seen.select("part", "labelled").iter_rows())
        self._weights: dict[int, int] = {part: round(_STEPS * rows / own) for part, rows, own in seen.iter_rows()}
        self.of_part = pl.col("part").replace_strict(self._weights, default=0, return_dtype=pl.Int64)
        self.heaviest = max(self._weights.values(), default=0)
        self.unseen = 1 - int(seen["rows"].sum()) / max(1, int(parts["rows"].sum()))
        # This scales the weights so that they add up to the number of labelled rows.
        total = sum(self._weights[part] * labelled for part, labelled in self._labelled.items())
        self.scale = sum(self._labelled.values()) / max(1, total)

    @property
    def are_enough(self) -> bool:
        return self.unseen <= _MOST_UNSEEN

    def fair_sample(self, sample: pa.Table, most: int) -> pa.Table:
        """Thin a sample of each part's labelled rows to at most `most`, so that they need no weights."""
        wanted = {part: rows * self._weights[part] / self.heaviest for part, rows in self._labelled.items()}
        share = min(1, most / sum(wanted.values())) if self.are_enough else 0
        ordered = sample.sort_by("hashed")
        parts = [
            ordered.filter(pc.field("part") == part)[: round(share * rows)] for part, rows in sorted(wanted.items())
        ]
        return pa.concat_tables([ordered[:0], *parts]).drop_columns(["part", "hashed"])


class WeightedTally:
    """A run's tally, with a weight for the labelled rows of each `part`."""

    def __init__(self, counts: pl.DataFrame) -> None:
        is_usable = pl.col("label_fault").ne_missing("calibration")
        self.weights = PartWeights(counts.filter(pl.col("slice_column").is_null(), is_usable, method="point"))
        self._counts = counts.with_columns(_weight=self.weights.of_part, _is_usable=is_usable)

    def by_slice(self, by: Sequence[str]) -> pl.DataFrame:
        """Measure groups whose rows are all known, whether they have a label or not."""
        usable = _ROWS * pl.col("_is_usable")
        return self._measure(self._counts, by, _WEIGHT.max(), (usable * (_WEIGHT == 0)).sum() / usable.sum())

    def by_true_class(self, by: Sequence[str], among: pl.Expr) -> pl.DataFrame:
        """Measure groups of one true class each. Such a group may have rows in any part, which no label has shown."""
        counts = self._counts.filter(among, pl.col("class") >= 0)
        return self._measure(counts, by, pl.lit(self.weights.heaviest), pl.lit(self.weights.unseen))

    def _measure(self, counts: pl.DataFrame, by: Sequence[str], heaviest: pl.Expr, unseen: pl.Expr) -> pl.DataFrame:
        """Measure each group, with the weight and the effective size of its labelled rows.

        `heaviest` is the greatest weight that a row of the group could have, and `unseen` is the share of its rows in
        parts without labels.
        """

        def total(among: pl.Expr, *, is_squared: bool = False) -> pl.Expr:
            return (
                (_ROWS * (_IS_LABELLED & among) * _WEIGHT.cast(pl.Int128) * (_WEIGHT if is_squared else 1))
                .sum()
                .cast(pl.Float64)
            )

        def typical_weight(among: pl.Expr) -> pl.Expr:
            # One heavy row is added, since a sample that happens to have none would otherwise look too precise.
            extra = heaviest.cast(pl.Float64)
            return (total(among, is_squared=True) + extra**2) / (total(among) + extra)

        covered = pl.col("covered").fill_null(False)
        sums = counts.group_by(by).agg(
            _total=total(pl.lit(True)), _hit=typical_weight(covered), _miss=typical_weight(~covered), _unseen=unseen
        )
        coverage = pl.col("coverage")
        # A random sample of this many rows would have the same variance. Kish's usual formula would not do, because
        # whether a row is covered depends so much on its part.
        effective = (pl.col("_total") / (coverage * pl.col("_miss") + (1 - coverage) * pl.col("_hit"))).round(6)
        low, high = wilson_interval(coverage, effective)
        unseen = pl.col("_unseen")
        is_known = (unseen <= _MOST_UNSEEN) & coverage.is_not_null()
        return (
            measure(counts, by, _WEIGHT)
            .join(sums, on=by, nulls_equal=True, maintain_order="left")
            .with_columns(
                # The rows of a small part without labels might all be covered, or none.
                coverage_low=low * (1 - unseen),
                coverage_high=high + (1 - high) * unseen,
                weight=(pl.col("_total") * self.weights.scale).round(6),
                effective_rows=effective,
            )
            .with_columns(pl.when(is_known).then(pl.col(_NEED_LABELS)))
            .drop("_total", "_hit", "_miss", "_unseen")
        )
