"""`register_scorer`: a job's scorer as a function in DuckDB queries."""

import os
from functools import partial

from batchcredal.db.instance import Connection
from batchcredal.db.udf import check_connection, register_row_function
from batchcredal.scorer.output_columns import prediction_schema
from batchcredal.steps.context import open_job


def register_scorer(
    connection: Connection, path: str | os.PathLike[str], name: str = "score", partition: str | None = None
) -> None:
    """Let queries on a DuckDB connection score rows as a job would.

    The new SQL function takes a row, or any struct with the model's features, and gives a struct with the columns of
    `predictions`. It lasts as long as the connection, and stores nothing.

    Parameters
    ----------
    connection : duckdb.DuckDBPyConnection
        The connection to add the function to.
    path : str or path
        The job file. Its source is not opened, and its output only if its thresholds adapt.
    name : str
        The function's name in SQL.
    partition : str, optional
        For a job whose calibration rows or thresholds depend on the partition.

    Raises
    ------
    UsageError
        If the job file or the model is wrong.
    DataError
        If the calibration rows are refused.

    Examples
    --------
    >>> import batchcredal, duckdb
    >>> connection = duckdb.connect()
    >>> batchcredal.register_scorer(connection, "churn/job.toml")
    >>> query = "SELECT score(image).credal_set FROM 'churn/images.parquet' image WHERE image_id = 10"
    >>> connection.sql(query).fetchall()
    [([8, 9],)]
    """
    check_connection(connection)
    with open_job(path, partition) as context:
        context.db.lender = connection
        scorer = context.scorer()
    allows_rejects = context.job.checks.max_rejected > 0
    score = partial(scorer.score_in_query, where=f"the argument of {name}", allows_rejects=allows_rejects)
    register_row_function(connection, name, scorer.input_columns, score, prediction_schema(scorer.model.classes.array))
