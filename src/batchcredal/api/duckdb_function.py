"""`register_scorer`: a job's scorer as a function in DuckDB queries."""

import os
from functools import partial
from typing import Any

from batchcredal.db.udf import check_connection, register_row_function
from batchcredal.scorer.output_columns import prediction_schema
from batchcredal.steps.context import open_job


def register_scorer(
    connection: Any, path: str | os.PathLike[str], name: str = "score", partition: str | None = None
) -> None:
    """Let queries on a DuckDB connection score rows as a job would: `SELECT id, unnest(score(t)) FROM t`.

    The function takes a row, or any struct with the model's features, and gives the columns of `predictions`.
    `partition` is for a job whose calibration rows depend on it.
    """
    check_connection(connection)
    with open_job(path, partition) as context:
        context.db.lender = connection
        scorer = context.scorer()
    allows_rejects = context.job.checks.max_rejected > 0
    score = partial(scorer.score_in_query, where=f"the argument of {name}", allows_rejects=allows_rejects)
    features, classes = [feature.name for feature in scorer.model.features], scorer.model.classes.array
    register_row_function(connection, name, features, score, prediction_schema(classes))
