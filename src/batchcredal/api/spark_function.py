"""`score_spark`, which can be imported without Spark."""

import os
from collections.abc import Sequence
from typing import Any

from batchcredal.errors import UsageError


def score_spark(
    frame: Any, path: str | os.PathLike[str], keep: Sequence[str] | None = None, partition: str | None = None
) -> Any:
    """A Spark DataFrame with a row for each of `frame`'s: the `keep` columns, then those of `predictions`.

    The job gives the model, the settings and the calibration rows, and by default its key and kept columns are kept.
    `partition` is for a job whose calibration rows depend on it.
    """
    kind = type(frame)
    if kind.__module__ != "pyspark.sql.classic.dataframe":
        raise UsageError(
            f"score_spark takes a DataFrame of a classic Spark session, and this is a {kind.__module__}."
            f"{kind.__name__}. For a table in memory, use Scorer."
        )
    from batchcredal.executors.spark.dataframe import score_frame

    return score_frame(frame, path, keep, partition)
