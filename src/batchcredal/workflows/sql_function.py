"""`register_scorer`: a job's scorer as a function in DuckDB queries."""

import os
from typing import Any

import pyarrow as pa

from batchcredal.errors import DataError
from batchcredal.scorer.inference import default_chunk_rows, infer
from batchcredal.scorer.rejects import describe_first
from batchcredal.scorer.results import prediction_columns, prediction_schema, with_nulls_for_rejects
from batchcredal.warehouse.functions import check_connection, register_row_function
from batchcredal.workflows.calibrate import job_scorer
from batchcredal.workflows.context import open_job


def register_scorer(connection: Any, path: str | os.PathLike[str], name: str = "score") -> None:
    """Let queries on a DuckDB connection score rows as a job would: `SELECT id, unnest(score(t)) FROM t`.

    The function takes a row, or any struct with the model's features, and gives the columns of `predictions`.
    """
    check_connection(connection)
    with open_job(path) as context:
        context.engine.lender = connection
        scorer, allows_rejects = job_scorer(context), context.job.checks.max_rejected > 0
    model, schema = scorer.model, prediction_schema(scorer.model.classes.array)

    def score(rows: pa.Table) -> pa.Table:
        parts = [schema.empty_table()]
        for chunk in rows.to_batches(default_chunk_rows(model)):
            inference = infer(model, chunk, f"the argument of {name}")
            if inference.rejects.num_rows and not allows_rejects:
                raise DataError(
                    f"The model cannot score a row. {describe_first(inference.rejects, None)} Leave such rows out, "
                    "or raise max_rejected under [checks] to get NULLs for them."
                )
            blocks = (prediction_columns(block, model.classes.array) for block in scorer.decide(inference))
            results = pa.concat_tables([schema.empty_table(), *blocks])
            parts.append(with_nulls_for_rejects(results, inference.rejects["row"].to_numpy()))
        return pa.concat_tables(parts)

    register_row_function(connection, name, [feature.name for feature in model.features], score, schema)
