"""From counts of outcomes to a run's `coverage` table, and to the calibration rows' baseline."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.metrics import measure
from batchcredal.monitoring.outcome_counts import SLICE_COLUMNS, Tally
from batchcredal.scorer.decisions import Decisions
from batchcredal.store.records import Evaluation

# The number of rows in each slice, keyed by method, `slice_column`, and the slice's value as a number.
SliceCounts = Counter[tuple[str, str | None, int]]

_TALLY = pl.Schema(
    dict.fromkeys([*SLICE_COLUMNS, "label_fault"], pl.String)
    | {"class": pl.Int64, "size": pl.Int64, "rows": pl.Int64, "credit": pl.Float64}
    | {"covered": pl.Boolean, "point_right": pl.Boolean}
)
_BASELINE = pa.schema(dict.fromkeys(SLICE_COLUMNS, pa.string()) | {"scored": pa.int64()})


def coverage_table(tally: Tally | None, has_conformal: bool, class_names: list[str]) -> pl.DataFrame:
    """Compute the measures of each method and slice from a tally.

    In the result, `class` is a position among the model's classes, and `class_name` is that class as text.
    """
    methods = ["credal", "point", *(["conformal"] if has_conformal else [])]
    # Each method gets its overall row, even in a run without rows.
    no_rows = pl.DataFrame({"method": methods, "size": 1, "rows": 0})
    counts = pl.concat([_counts(tally), no_rows], how="diagonal_relaxed")
    by_class = measure(counts.filter(pl.col("slice_column").is_null()).drop_nulls("class"), by=["method", "class"])
    coverage = pl.concat([measure(counts, by=SLICE_COLUMNS), by_class], how="diagonal")
    return coverage.select(
        "method",
        "class",
        pl.exclude("method", "class"),
        labelled_share=(pl.col("labelled") / pl.col("scored")).fill_nan(None),
        class_name=pl.Series(class_names).gather(coverage["class"]),
    )


def account_for_labels(tally: Tally | None, rows_in_calibration: int) -> Evaluation:
    """Count the rows of a run that have a usable label, and those whose label is conflicting or unknown."""
    rows = _counts(tally).filter(pl.col("slice_column").is_null(), method="point")
    conflicting, unknown = (int(rows.filter(label_fault=fault)["rows"].sum()) for fault in ("conflicting", "unknown"))
    return Evaluation(
        rows_labelled=int(rows.drop_nulls("class")["rows"].sum()),
        rows_conflicting=conflicting,
        rows_unknown=unknown,
        rows_in_calibration=rows_in_calibration,
        conflicting_keys=list(tally.conflicting_keys) if tally else [],
        unknown_labels=list(tally.unknown_labels) if tally else [],
    )


def baseline_counts(block: Decisions) -> SliceCounts:
    """Count a block of calibration rows in the slices by which drift is judged, as sql/queries/tally.sql would."""
    assert block.conformal is not None and block.conformal_was_empty is not None
    counts = SliceCounts()
    slices = [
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
        "set_size": [str(size) for size in range(len(class_names) + 1)],
        "conformal_was_empty": ["false", "true"],
    }
    rows = [(method, column, spellings[column][value], count) for (method, column, value), count in counts.items()]
    return pa.table(list(zip(*rows, strict=True)), schema=_BASELINE)


def _counts(tally: Tally | None) -> pl.DataFrame:
    return _TALLY.to_frame() if tally is None else pl.DataFrame(tally.counts).select(_TALLY.names()).cast(_TALLY)
