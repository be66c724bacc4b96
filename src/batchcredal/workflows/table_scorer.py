"""`Scorer`: the job's answers for a table in memory, with no database."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from batchcredal.columns import as_arrow, find_columns
from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.loading import validated
from batchcredal.job.settings import Conformal, Credal, Runtime
from batchcredal.model.directory import Model, load_model
from batchcredal.model.features import feature_columns
from batchcredal.model.manifest import ClassValue
from batchcredal.scorer.calibration import Calibration, Calibrator
from batchcredal.scorer.results import VERTEX_SCHEMA, prediction_columns, prediction_schema, vertex_columns
from batchcredal.scorer.scoring import ChunkScorer, Decisions
from batchcredal.warehouse.sources import Chunk
from batchcredal.workflows.calibrate import calibrate_on, job_scorer
from batchcredal.workflows.context import open_job
from batchcredal.workflows.parallel import chunk_rows, map_in_order

_TABLE = "the table"


class Scorer:
    """Scores Arrow, polars or pandas tables. Make one with `from_job` or `from_model`."""

    def __init__(self, scorer: ChunkScorer, runtime: Runtime) -> None:
        self._scorer, self._runtime = scorer, runtime

    @classmethod
    def from_job(cls, path: str | os.PathLike[str]) -> "Scorer":
        """With a job's model, settings and calibration rows. Its source and output are not opened."""
        with open_job(path) as context:
            return cls(job_scorer(context, reuse_stored=False)[0], context.job.runtime)

    @classmethod
    def from_model(
        cls, directory: str | os.PathLike[str], calibration: Any = None, label: str | None = None, **settings: Any
    ) -> "Scorer":
        """`calibration` is a table with the column `label`. `settings` are those of [credal] and [conformal]."""
        known = [*Credal.model_fields, *Conformal.model_fields]
        for name in settings:
            if name not in known:
                raise UsageError(f'"{name}" is not a setting.{did_you_mean(name, known) or f" Use {listed(known)}."}')
        credal = validated(Credal, {k: v for k, v in settings.items() if k in Credal.model_fields}, "the settings")
        conformal = validated(
            Conformal, {k: v for k, v in settings.items() if k in Conformal.model_fields}, "the settings"
        )
        if (calibration is None) != (label is None):
            raise UsageError("Give both calibration, a table, and label, the name of its column of true classes.")
        model, runtime = load_model(Path(directory)), Runtime.model_validate({})
        fitted = None if label is None else _calibrate(model, credal, conformal, runtime, calibration, label)
        return cls(ChunkScorer(model, credal, conformal, fitted), runtime)

    @property
    def classes(self) -> list[ClassValue]:
        """In the order of every list of probabilities."""
        return list(self._scorer.model.classes.values)

    @property
    def discard(self) -> float:
        """As given, or as tuned."""
        return self._scorer.discard

    def score(self, table: Any, keep: Sequence[str] = ()) -> pa.Table:
        """One row for each of the table's, in order: the `keep` columns, then those of `predictions`."""
        keep = [keep] if isinstance(keep, str) else keep
        rows, classes = _needed_columns(table, self._scorer.model, keep), self._scorer.model.classes.array
        schema, kept = prediction_schema(classes), find_columns(keep, rows.column_names, _TABLE, "keep")
        if taken := [name for name in kept if name in schema.names]:
            raise UsageError(f"The results have a column {listed(taken)} of their own. Rename yours to keep it.")
        results = self._map(rows, schema, lambda decisions, _: prediction_columns(decisions, classes))
        return pa.table([*rows.select(kept).columns, *results.columns], names=[*kept, *schema.names])

    def vertices(self, table: Any) -> pa.Table:
        """One row for each vertex of each of the table's rows, which `row_number` counts from 1."""
        rows, include_reference = _needed_columns(table, self._scorer.model), self._scorer.credal.include_reference
        return self._map(rows, VERTEX_SCHEMA, lambda block, first: vertex_columns(block, first, include_reference))

    def _map(self, table: pa.Table, schema: pa.Schema, columns: Callable[[Decisions, int], pa.Table]) -> pa.Table:
        def score_chunk(chunk: Chunk) -> pa.Table:
            first_row, parts = chunk.first_row, []
            for decisions in self._scorer.decide(chunk.features, _TABLE, first_row):
                parts.append(columns(decisions, first_row))
                first_row += len(decisions.probabilities)
            return pa.concat_tables(parts)

        model = self._scorer.model
        feature_columns(model.manifest.features, table.schema, _TABLE)
        parts = map_in_order(score_chunk, _chunks(table, [], model, self._runtime), self._runtime.threads)
        return pa.concat_tables([schema.empty_table(), *parts])


def _needed_columns(table: Any, model: Model, others: Sequence[str] = ()) -> pa.Table:
    return as_arrow(table, [*(feature.name for feature in model.manifest.features), *others])


def _chunks(table: pa.Table, carried: list[str], model: Model, runtime: Runtime) -> Iterator[Chunk]:
    size = chunk_rows(model, runtime, table.num_rows)
    for start in range(0, table.num_rows, size):
        rows = table.slice(start, size)
        yield Chunk(start, rows, rows.select(carried))


def _calibrate(
    model: Model, credal: Credal, conformal: Conformal, runtime: Runtime, table: Any, label: str
) -> Calibration:
    where, rows = "the calibration table", _needed_columns(table, model, [label])
    chunks = _chunks(rows, find_columns([label], rows.column_names, where, "calibration"), model, runtime)
    calibration = calibrate_on(Calibrator(model, credal, conformal, where, label), chunks, runtime.threads)
    calibration.warn_of_shortfalls(credal, conformal)
    return calibration
