"""`score_spark`, which can be imported without Spark."""

# Some annotations name libraries that are not imported, and `inspect.signature` would fail on evaluating them.
from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from batchcredal.errors import UsageError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def score_spark(
    frame: DataFrame, path: str | os.PathLike[str], keep: Sequence[str] | None = None, partition: str | None = None
) -> DataFrame:
    """Score a Spark DataFrame as a job would. The result is lazy, and nothing is stored.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        Rows with the model's features, from a classic Spark session.
    path : str or path
        The job file. It gives the model, the settings and the calibration rows.
    keep : list of str, optional
        Columns of `frame` to carry into the result. By default, the job's key and kept columns.
    partition : str, optional
        For a job whose calibration rows or thresholds depend on the partition.

    Returns
    -------
    pyspark.sql.DataFrame
        One row for each of `frame`'s: the `keep` columns, and then those of `predictions`.

    Raises
    ------
    UsageError
        If `frame` is not such a DataFrame, or if the job file or the model is wrong.
    DataError
        If `frame` lacks a column, or if the calibration rows are refused.

    Examples
    --------
    >>> import batchcredal, pathlib
    >>> from pyspark.sql import SparkSession
    >>> spark = SparkSession.builder.getOrCreate()
    >>> images = spark.read.parquet(str(pathlib.Path("churn/images.parquet").resolve()))
    >>> batchcredal.score_spark(images, "churn/job.toml").where("image_id = 10").first().credal_set
    [8, 9]
    """
    kind = type(frame)
    if kind.__module__ != "pyspark.sql.classic.dataframe":
        raise UsageError(
            f"score_spark takes a DataFrame of a classic Spark session, and this is a {kind.__module__}."
            f"{kind.__name__}. For a table in memory, use Scorer."
        )
    from batchcredal.executors.spark.dataframe import score_frame

    return score_frame(frame, path, keep, partition)
