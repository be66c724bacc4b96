"""Measuring a run whose labels are not a random sample of its rows.

People label the rows that they review, and those have large sets, which seldom miss. So a run's rows are split into
three parts: the automated ones, the other single answers, and the rest. Each part's labelled rows are weighted up to
its size. If every row has a label, all the weights are 1.

Labels may also depend on the prediction, as when only blocked payments are looked into. So within a part, the rows of
one prediction are weighted apart if their share of labels is plainly not that of the others.
"""

from collections.abc import Sequence

import polars as pl
import pyarrow as pa

from batchcredal.decide.metrics import measure, wilson_interval

# A group's measures are unknown if more than this share of its rows lies in parts that have no labels at all.
_MOST_UNSEEN = 0.05
# A prediction is weighted apart if its number of labels is this many standard deviations from what chance would give.
_PLAINLY_DIFFERENT = 4
# Weights are whole multiples of 1 / _STEPS, so that their sums do not depend on the order of the tally.
_STEPS = 2**16
_NEED_LABELS = [
    *("coverage", "coverage_low", "coverage_high", "u65", "u80", "accuracy", "imprecise_accuracy"),
    *("imprecise_coverage", "weight", "effective_rows", "unfilled_coverage"),
]

_CELL = ["part", "prediction"]
_ROWS = pl.col("rows")
_WEIGHT = pl.col("_weight")
_IS_LABELLED = pl.col("class").is_not_null()


class PartWeights:
    """The weights of labelled rows, from counts with the columns `part`, `prediction`, `class` and `rows`."""

    def __init__(self, counts: pl.DataFrame) -> None:
        labelled = pl.col("labelled")
        cells = counts.group_by(_CELL).agg(_ROWS.sum(), labelled=(_ROWS * _IS_LABELLED).sum())
        rate = (labelled.sum() / _ROWS.sum()).over("part")
        # The extra row allows for a count that is too small for the normal approximation.
        is_apart = (labelled - _ROWS * rate).abs() > _PLAINLY_DIFFERENT * (_ROWS * rate * (1 - rate)).sqrt() + 1
        cells = cells.with_columns(apart=pl.when(is_apart).then("prediction"))
        weight = (_STEPS * _ROWS.sum() / labelled.sum()).over("part", "apart")
        self._cells = cells.with_columns(
            _weight=pl.when(weight.is_finite()).then(weight.round()).otherwise(0).cast(pl.Int64)
        )
        unseen = self._cells.filter(_WEIGHT == 0)
        self.heaviest: int = self._cells.select(_WEIGHT.max()).item() or 0
        self.unseen = int(unseen["rows"].sum()) / max(1, int(cells["rows"].sum()))
        self.unseen_rows: dict[str, int] = dict(unseen.group_by("prediction").agg(_ROWS.sum()).iter_rows())
        # This scales the weights so that they add up to the number of labelled rows.
        self.scale = int(cells["labelled"].sum()) / max(1, self._cells.select((labelled * _WEIGHT).sum()).item())

    @property
    def are_enough(self) -> bool:
        return self.unseen <= _MOST_UNSEEN

    def added_to(self, counts: pl.DataFrame) -> pl.DataFrame:
        """Add the column `_weight`, which is 0 for rows whose part has no labels."""
        weights = self._cells.select(*_CELL, "_weight")
        return counts.join(weights, _CELL, "left", nulls_equal=True, maintain_order="left").with_columns(
            _WEIGHT.fill_null(0)
        )

    def fair_sample(self, sample: pa.Table, most: int) -> pa.Table:
        """Thin a sample of each part's labelled rows to at most `most`, so that they need no weights."""
        rows = pl.DataFrame(sample.select(["part", "answer", "hashed"])).cast({"part": pl.Int64}).with_row_index()
        rows = rows.rename({"answer": "prediction"}).join(self._cells, _CELL)
        strata = ["part", "apart"]
        wanted = self._cells.group_by(strata).agg(wanted=(pl.col("labelled") * _WEIGHT).sum() / max(1, self.heaviest))
        rows = rows.join(wanted, strata, nulls_equal=True).sort("hashed")
        # No stratum can give more rows than were sampled from it.
        available = rows.select((pl.len() / pl.col("wanted")).over(strata).min()).item() or 0
        share = min(1, available, most / max(1, wanted["wanted"].sum())) * self.are_enough
        kept = rows.filter(pl.int_range(pl.len()).over(strata) < (share * pl.col("wanted")).round())
        return sample.take(kept["index"].to_numpy()).drop_columns(["part", "answer", "hashed"])


class WeightedTally:
    """A run's tally, with a weight for each of its labelled rows."""

    def __init__(self, counts: pl.DataFrame, class_names: Sequence[str] = ()) -> None:
        is_usable = pl.col("label_fault").ne_missing("calibration")
        is_overall = pl.col("slice_column").is_null() & (pl.col("method") == "point")
        self.weights = PartWeights(counts.filter(is_overall, is_usable))
        self._counts = self.weights.added_to(counts).with_columns(_is_usable=is_usable)
        # Rows without labels that are predicted to be a rare class could be most of it, however few they are.
        sizes = dict(
            self._counts.filter(is_overall).group_by("class").agg((_ROWS * _WEIGHT).sum() / _STEPS).iter_rows()
        )
        self._unseen_of_class = {
            position: max(self.weights.unseen, rows / (rows + sizes.get(position, 0)))
            for position, name in enumerate(class_names)
            if (rows := self.weights.unseen_rows.get(name))
        }

    def by_slice(self, by: Sequence[str]) -> pl.DataFrame:
        """Measure groups whose rows are all known, whether they have a label or not."""
        usable = _ROWS * pl.col("_is_usable")
        return self._measure(self._counts, by, _WEIGHT.max(), (usable * (_WEIGHT == 0)).sum() / usable.sum())

    def by_true_class(self, by: Sequence[str], among: pl.Expr) -> pl.DataFrame:
        """Measure groups of one true class each. Such a group may have rows in any part, which no label has shown."""
        counts = self._counts.filter(among, pl.col("class") >= 0)
        unseen = pl.col("class").replace_strict(
            self._unseen_of_class, default=self.weights.unseen, return_dtype=pl.Float64
        )
        return self._measure(counts, by, pl.lit(self.weights.heaviest), unseen.first())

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
            # What the coverage would be if no set were filled from empty.
            unfilled_coverage=total(covered & ~pl.col("was_empty").fill_null(False)) / total(pl.lit(True)),
            _total=total(pl.lit(True)),
            _hit=typical_weight(covered),
            _miss=typical_weight(~covered),
            _unseen=unseen,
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
