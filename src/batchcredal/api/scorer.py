"""`Scorer`: the job's answers for a table in memory, with no database."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import as_arrow, check_are_not_results, find_columns
from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.loading import SectionT, validated
from batchcredal.job.settings import Checks, Conformal, Credal, Runtime
from batchcredal.model.directory import Model, load_model
from batchcredal.model.features import REJECT_SCHEMA
from batchcredal.model.manifest import ClassValue
from batchcredal.scorer.calibration import Calibrator
from batchcredal.scorer.inference import infer
from batchcredal.scorer.output_columns import VERTEX_SCHEMA, prediction_schema
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.scoring import ChunkScorer, ScoredChunk
from batchcredal.sources.table import Chunk
from batchcredal.steps.calibration import calibrate_on
from batchcredal.steps.context import open_job
from batchcredal.steps.threads import chunk_rows, map_in_order
from batchcredal.storage.paths import path_of

_TABLE = "the table"


class Scorer:
    """Scores Arrow, polars or pandas tables. Make one with `from_job` or `from_model`."""

    def __init__(self, scorer: ChunkScorer, runtime: Runtime, checks: Checks) -> None:
        self._scorer, self._runtime, self._checks = scorer, runtime, checks

    @classmethod
    def from_job(cls, path: str | os.PathLike[str], partition: str | None = None) -> "Scorer":
        """With a job's model, settings and calibration rows. Its source and output are not opened.

        `partition` is for a job whose calibration rows depend on it.
        """
        with open_job(path, partition) as context:
            return cls(context.scorer(), context.job.runtime, context.job.checks)

    @classmethod
    def from_model(
        cls, directory: str | os.PathLike[str], calibration: Any = None, label: str | None = None, **settings: Any
    ) -> "Scorer":
        """`calibration` is a table with the column `label`. `settings` are of [credal], [conformal] and [checks]."""
        known = [*Credal.model_fields, *Conformal.model_fields, *Checks.model_fields]
        for name in settings:
            if name not in known:
                raise UsageError(f'"{name}" is not a setting.{did_you_mean(name, known) or f" Use {listed(known)}."}')
        credal, conformal, checks = _own(Credal, settings), _own(Conformal, settings), _own(Checks, settings)
        if (calibration is None) != (label is None):
            raise UsageError("Give both calibration, a table, and label, the name of its column of true classes.")
        model, runtime, fitted = load_model(path_of(directory)), Runtime.model_validate({}), None
        if label is not None:
            where, rows = "the calibration table", _needed_columns(calibration, model, [label])
            chunks = _chunks(rows, find_columns([label], rows.column_names, where, "calibration"), model, runtime)
            calibrator = Calibrator(model, credal, conformal, where, label, checks.max_rejected)
            fitted = calibrate_on(calibrator, chunks, runtime.threads)
            fitted.warn_of_shortfalls(credal, conformal)
        return cls(ChunkScorer(model, credal, conformal, fitted), runtime, checks)

    @property
    def classes(self) -> list[ClassValue]:
        """In the order of every list of probabilities."""
        return list(self._scorer.model.classes.values)

    @property
    def discard(self) -> float:
        """As given, or as tuned."""
        return self._scorer.discard

    def score(self, table: Any, keep: Sequence[str] = ()) -> pa.Table:
        """One row for each of the table's, in order: the `keep` columns, then those of `predictions`.

        They are null for a rejected row, where `max_rejected` allows any.
        """
        keep = [keep] if isinstance(keep, str) else keep
        rows, classes = _needed_columns(table, self._scorer.model, keep), self._scorer.model.classes.array
        schema, kept = prediction_schema(classes), find_columns(keep, rows.column_names, _TABLE, "keep")
        check_are_not_results(kept, schema.names)
        results = self._map(rows, schema, lambda scored, _: [scored.row_for_row()])
        return pa.table([*rows.select(kept).columns, *results.columns], names=[*kept, *schema.names])

    def vertices(self, table: Any) -> pa.Table:
        """One row for each vertex of each of the table's rows, which `row_number` counts from 1."""
        rows = _needed_columns(table, self._scorer.model)

        def vertex_rows(scored: ScoredChunk, first_row: int) -> list[pa.Table]:
            return [self._scorer.vertices(block, first_row) for block in scored.blocks]

        return self._map(rows, VERTEX_SCHEMA, vertex_rows)

    def rejects(self, table: Any) -> pa.Table:
        """The rows that cannot be scored, however many, with the columns of `rejects`."""
        model = self._scorer.model
        chunks = _chunks(_needed_columns(table, model), [], model, self._runtime)
        return _numbered([(chunk.first_row, infer(model, chunk.features, _TABLE).rejects) for chunk in chunks])

    def _map(
        self, table: pa.Table, schema: pa.Schema, results_of: Callable[[ScoredChunk, int], list[pa.Table]]
    ) -> pa.Table:
        """Scores a table on several threads. `results_of` gets each scored chunk, and the number of rows before it."""
        model = self._scorer.model
        count = RejectCount(self._checks.max_rejected, _TABLE, table.num_rows)

        def score_chunk(chunk: Chunk) -> tuple[int, pa.Table, list[pa.Table]]:
            scored = self._scorer.score(chunk.features, _TABLE)
            return chunk.features.num_rows, scored.inference.rejects, results_of(scored, chunk.first_row)

        model.binder.columns(table.schema, _TABLE)
        model.expect(table.num_rows)
        parts = [schema.empty_table()]
        chunks = _chunks(table, [], model, self._runtime)
        for rows, rejects, results in map_in_order(score_chunk, chunks, self._runtime.threads):
            count.add(rows, rejects)
            parts += results
        return pa.concat_tables(parts)


def _own(section: type[SectionT], settings: dict[str, Any]) -> SectionT:
    return validated(
        section, {name: settings[name] for name in section.model_fields if name in settings}, "the settings"
    )


def _numbered(rejects: Sequence[tuple[int, pa.Table]]) -> pa.Table:
    """From each chunk's first row and rejects."""
    parts = [part.set_column(0, "row", pc.add(part["row"], first_row + 1)) for first_row, part in rejects]
    return pa.concat_tables([REJECT_SCHEMA.empty_table(), *parts]).sort_by("row").rename_columns({"row": "row_number"})


def _needed_columns(table: Any, model: Model, others: Sequence[str] = ()) -> pa.Table:
    return as_arrow(table, [*(feature.name for feature in model.features), *others])


def _chunks(table: pa.Table, carried: list[str], model: Model, runtime: Runtime) -> Iterator[Chunk]:
    size = chunk_rows(model, runtime, table.num_rows)
    for start in range(0, table.num_rows, size):
        rows = table.slice(start, size)
        yield Chunk(start, rows, rows.select(carried))
