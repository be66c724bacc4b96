"""The `coverage` table for scored rows that are in memory, counted just as a run's are."""

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import DuckDb
from batchcredal.decide.grid import Indices
from batchcredal.monitoring.coverage import coverage_tables, published
from batchcredal.monitoring.label_table import set_aside
from batchcredal.monitoring.outcome_counts import OutcomeCounter, class_names

_KEY = {"row_number": "BIGINT"}


def coverage_of(
    db: DuckDb, counter: OutcomeCounter, results: pa.Table, labels: pa.ChunkedArray, calibration_rows: Indices
) -> tuple[pa.Table, list[str]]:
    """Return the table, and some labels that name no class.

    `results` has the columns of `predictions`, and a row for each label. Rejected rows are left out, and those at the
    positions `calibration_rows` count as unlabelled.
    """
    numbers = np.arange(results.num_rows)
    scored = results.append_column("row_number", [numbers]).filter(results["prediction"].is_valid())
    with db.connect() as connection:
        copied = set_aside(connection, connection.from_arrow(pa.table({"row_number": numbers, "_label": labels})), _KEY)
        left_out = connection.from_arrow(pa.table({"row_number": calibration_rows}))
        tally = counter.with_labels(connection, connection.from_arrow(scored), copied, _KEY, left_out)
        names = class_names(connection, counter.classes)
    coverage, _ = coverage_tables(tally, counter.has_conformal, names)
    order = ["method", "slice_column", "class", "slice_value"]
    return published(coverage.drop("class_name").sort(order), counter.classes), list(tally.unknown_labels)
