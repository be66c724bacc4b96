"""Turn pooled counts into shares, with the same Wilson intervals as the `coverage` table."""

from collections.abc import Sequence

import polars as pl

from batchcredal.decide.metrics import measure
from batchcredal.report.facts import Share


def shares(counts: Sequence[tuple[int, int]]) -> list[Share | None]:
    """Return a `Share` for each pair of hits and rows, or None where there are no rows."""
    outcomes = [
        (index, is_hit, hits if is_hit else rows - hits)
        for index, (hits, rows) in enumerate(counts)
        for is_hit in (True, False)
    ]
    tally = pl.DataFrame(outcomes, schema={"index": pl.Int64, "covered": pl.Boolean, "rows": pl.Int64}, orient="row")
    tally = tally.with_columns(pl.lit(0).alias("class"), size=1, credit=0.0, point_right=False)
    measured = measure(tally, by=["index"]).select("coverage", "coverage_low", "coverage_high").iter_rows()
    return [Share(*count, *figures) if count[1] else None for count, figures in zip(counts, measured, strict=True)]
