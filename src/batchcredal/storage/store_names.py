"""The names of the folders in a directory store."""

from typing import Literal, get_args

# The tables that a directory store holds as Parquet: those with files for each run, and those that are one file.
RowTable = Literal[
    "predictions", "vertices", "rejects", "calibration_rows", "coverage", "coverage_by_class", "adapt_history"
]
SMALL_TABLES = ("runs", "classes", "calibration", "automation", "tuning", "evaluations", "feature_drift", "alerts")
FILE_TABLES: tuple[str, ...] = (*get_args(RowTable), *SMALL_TABLES)
PRIVATE_FOLDER = "_batchcredal"  # holds everything in a directory store other than those tables
