"""The names of the folders in a directory store."""

from typing import Literal, get_args

# The tables that a directory store holds as Parquet: those with files for each run, and those that are one file.
RunFileTable = Literal[
    "predictions", "vertices", "rejects", "calibration_rows", "coverage", "coverage_by_class", "adapt_history"
]
# A run into a DuckDB file may also stage each distinct vote with its results, and the rows that have those votes.
RowTable = Literal[RunFileTable, "votes", "voters"]
SMALL_TABLES = ("runs", "classes", "calibration", "automation", "tuning", "evaluations", "feature_drift", "alerts")
FILE_TABLES: tuple[str, ...] = (*get_args(RunFileTable), *SMALL_TABLES)
PRIVATE_FOLDER = "_batchcredal"  # holds everything in a directory store other than those tables
