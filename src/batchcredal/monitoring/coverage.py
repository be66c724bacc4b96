"""From counts of outcomes to a run's `coverage` table, and to the calibration rows' baseline."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.grid import Indices, Mask
from batchcredal.model.classes import Classes
from batchcredal.monitoring.label_weights import WeightedTally
from batchcredal.monitoring.outcome_counts import SLICE_COLUMNS, Tally
from batchcredal.scorer.decisions import Decisions
from batchcredal.store.records import Evaluation
from batchcredal.vocabulary import OWN_SLICES

# The number of rows in each slice, keyed by method, `slice_column`, and the slice's value as a number.
SliceCounts = Counter[tuple[str, str | None, int]]

_TALLY = pl.Schema(
    dict.fromkeys([*SLICE_COLUMNS, "label_fault", "prediction"], pl.String)
    | {"class": pl.Int64, "part": pl.Int64, "size": pl.Int64, "rows": pl.Int64, "credit": pl.Float64}
    | {"covered": pl.Boolean, "was_empty": pl.Boolean, "point_right": pl.Boolean}
)
_BASELINE = pa.schema(dict.fromkeys(SLICE_COLUMNS, pa.string()) | {"scored": pa.int64()})


def coverage_tables(
    tally: Tally | None, has_conformal: bool, class_names: list[str]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Compute a run's rows of `coverage` and of `coverage_by_class` from its tally.

    In both, `class` is a position among the model's classes. In the first, `class_name` is that class as text.
    That column and `unfilled_coverage` are not published.
    """
    methods = ["credal", "point", *(["conformal"] if has_conformal else [])]
    # Each method gets its overall row, even in a run without rows.
    no_rows = pl.DataFrame({"method": methods, "size": 1, "rows": 0, "part": 0})
    weighted = WeightedTally(pl.concat([_counts(tally), no_rows], how="diagonal_relaxed"), class_names)
    is_overall = pl.col("slice_column").is_null()
    by_class = weighted.by_true_class(["method", "class"], is_overall)
    coverage = pl.concat([weighted.by_slice(SLICE_COLUMNS), by_class], how="diagonal")
    weights = ["weight", "effective_rows", "unfilled_coverage"]
    coverage = coverage.select(
        "method",
        "class",
        pl.exclude("method", "class", *weights),
        (pl.col("labelled") / pl.col("scored")).fill_nan(None).alias("labelled_share"),
        *weights,
        class_name=pl.Series(class_names).gather(coverage["class"]),
    )
    # These are the slices in which sql/queries/tally.sql keeps the true classes apart.
    has_classes = ~pl.col("slice_column").is_in([name for name in OWN_SLICES if name != "prediction"])
    is_main = pl.col("method") == ("conformal" if has_conformal else "credal")
    within_slices = weighted.by_true_class([*SLICE_COLUMNS, "class"], has_classes & is_main)
    measures = ["labelled", "coverage", "coverage_low", "coverage_high", *weights]
    return coverage, within_slices.select("method", "class", "slice_column", "slice_value", *measures)


def published(rows: pl.DataFrame, classes: Classes) -> pa.Table:
    """Convert a table to Arrow, with the classes themselves in place of their positions."""
    table = rows.drop("unfilled_coverage").to_arrow(compat_level=pl.CompatLevel.oldest())
    return table.set_column(1, "class", classes.array.take(table["class"]))


def adapt_rows(tally: Tally | None, most: int) -> pa.Table | None:
    """Return a run's rows of `adapt_history`, or None if it was not sampled."""
    if tally is None or tally.sample is None:
        return None
    return WeightedTally(_counts(tally)).weights.fair_sample(tally.sample, most)


def account_for_labels(tally: Tally | None, rows_in_calibration: int, *, looks_trained_on: bool) -> Evaluation:
    """Count the rows of a run whose label is a class of the model, and those whose label is conflicting or unknown."""
    rows = _counts(tally).filter(pl.col("slice_column").is_null(), method="point")
    conflicting, unknown = (int(rows.filter(label_fault=fault)["rows"].sum()) for fault in ("conflicting", "unknown"))
    return Evaluation(
        rows_labelled=int(rows.filter(pl.col("class") >= 0)["rows"].sum()),
        rows_conflicting=conflicting,
        rows_unknown=unknown,
        rows_in_calibration=rows_in_calibration,
        conflicting_keys=list(tally.conflicting_keys) if tally else [],
        unknown_labels=list(tally.unknown_labels) if tally else [],
        looks_trained_on=looks_trained_on,
    )


def baseline_counts(block: Decisions, labels: Indices) -> SliceCounts:
    """Count a block of calibration rows in the slices by which drift is judged, as sql/queries/tally.sql would."""
    assert block.conformal is not None and block.conformal_was_empty is not None
    counts = SliceCounts()
    slices: list[tuple[str, str, Indices | Mask]] = [
        ("point", "label", labels),
        ("credal", "set_size", block.credal.sets.sum(axis=1)),
        ("conformal", "set_size", block.conformal.sum(axis=1)),
        ("conformal", "conformal_was_empty", block.conformal_was_empty),
    ]
    for method in ("point", "credal", "conformal"):
        counts[method, None, 0] = len(block.rows)
        slices.append((method, "prediction", block.credal.prediction))
    for method, column, values in slices:
        counts.update({(method, column, value): int(rows) for value, rows in enumerate(np.bincount(values)) if rows})
    return counts


def baseline_table(counts: SliceCounts, class_names: list[str]) -> pa.Table:
    """Build the rows of `_baselines`, with each slice's value spelled as it is in `coverage`."""
    spellings: dict[str | None, Sequence[str | None]] = {
        None: [None],
        "prediction": class_names,
        "label": class_names,
        "set_size": [str(size) for size in range(len(class_names) + 1)],
        "conformal_was_empty": ["false", "true"],
    }
    rows = [(method, column, spellings[column][value], count) for (method, column, value), count in counts.items()]
    return pa.table(list(zip(*rows, strict=True)), schema=_BASELINE)


def _counts(tally: Tally | None) -> pl.DataFrame:
    return _TALLY.to_frame() if tally is None else pl.DataFrame(tally.counts).select(_TALLY.names()).cast(_TALLY)
