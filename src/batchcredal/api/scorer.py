"""`Scorer`: the job's answers for a table in memory, with no database."""

# Some annotations name libraries that are not imported, and `inspect.signature` would fail on evaluating them.
from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.api.models import model_of
from batchcredal.columns import as_arrow, check_are_not_results, find_columns
from batchcredal.db.instance import start_duckdb
from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.loading import validated
from batchcredal.job.section import Section
from batchcredal.job.settings import Automation, Checks, Conformal, Credal, Runtime
from batchcredal.model.directory import Model
from batchcredal.model.features import REJECT_SCHEMA
from batchcredal.model.manifest import ClassValue
from batchcredal.monitoring.in_memory import coverage_of
from batchcredal.monitoring.outcome_counts import OutcomeCounter
from batchcredal.scorer.calibration_overlap import CalibrationSignatures, feature_signatures
from batchcredal.scorer.calibrator import Calibrator
from batchcredal.scorer.inference import infer
from batchcredal.scorer.output_columns import VERTEX_SCHEMA, prediction_schema
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.scoring import ChunkScorer, ScoredChunk
from batchcredal.scorer.shortfalls import warn_of_shortfalls
from batchcredal.sources.table import Chunk
from batchcredal.steps.calibration import calibrate_on
from batchcredal.steps.chunk_size import chunk_rows
from batchcredal.steps.context import open_job
from batchcredal.threads import map_in_order
from batchcredal.vocabulary import GROUP_COLUMN

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl

    from batchcredal.export.exporting import Classifier

    type Table = pa.Table | pl.DataFrame | pd.DataFrame

log = logging.getLogger(__name__)

_TABLE = "the table"


class Scorer:
    """Gives a job's answers for a table in memory, with no database. Make one with `from_job` or `from_model`.

    Examples
    --------
    >>> import batchcredal, pyarrow.parquet as pq
    >>> scorer = batchcredal.Scorer.from_job("churn/job.toml")
    >>> images = pq.read_table("churn/images.parquet").slice(0, 3)
    >>> scorer.score(images).column_names[:3]
    ['prediction', 'credal_set', 'conformal_set']
    """

    def __init__(
        self, scorer: ChunkScorer, runtime: Runtime, checks: Checks, calibration_rows: Iterable[Chunk] = ()
    ) -> None:
        self._scorer = scorer
        own = [
            feature_signatures(scorer.model.binder.bind(chunk.features, _TABLE).matrix) for chunk in calibration_rows
        ]
        self._calibration_rows = CalibrationSignatures(np.concatenate([np.empty(0, np.uint64), *own]), None, [])
        self._runtime = runtime
        self._checks = checks

    @classmethod
    def from_job(cls, path: str | os.PathLike[str], partition: str | None = None) -> Scorer:
        """Make a scorer with a job's model, settings and calibration rows.

        Its source is not opened, and its output only if its thresholds adapt.

        Parameters
        ----------
        path : str or path
            The job file.
        partition : str, optional
            For a job whose calibration rows or thresholds depend on the partition.

        Returns
        -------
        Scorer

        Raises
        ------
        UsageError
            If the job file or the model is wrong.
        DataError
            If the calibration rows are refused.

        Examples
        --------
        >>> import batchcredal
        >>> batchcredal.Scorer.from_job("churn/job.toml").discard
        0.5
        """
        with open_job(path, partition) as context:
            scorer = context.scorer()
            rows = context.calibration_rows
            return cls(scorer, context.job.runtime, context.job.checks, rows.chunks() if rows else ())

    @classmethod
    def from_model(
        cls,
        model: str | os.PathLike[str] | Classifier | Sequence[Classifier],
        calibration: Table | None = None,
        label: str | None = None,
        *,
        sample: Table | None = None,
        **settings: object,
    ) -> Scorer:
        """Make a scorer from a model directory or a fitted estimator, with no job file.

        Parameters
        ----------
        model : str, path, classifier, or list of classifiers
            A model directory, as `export_model` or `batchcredal train` writes one. Or a fitted estimator, which is
            converted and checked as `export_model` would, but not saved.
        calibration : pyarrow.Table, polars.DataFrame or pandas.DataFrame, optional
            Labelled rows that the model was not trained on. Without them, there are no conformal sets, nothing is
            automated, and `discard` must be a number.
        label : str, optional
            The column of `calibration` that holds the true class.
        sample : pyarrow.Table, polars.DataFrame or pandas.DataFrame, optional
            For an estimator, the rows on which it is checked. By default they are `calibration`, without the label.
        **settings
            Any settings of a job's `[credal]`, `[conformal]`, `[automation]` and `[checks]`.

        Returns
        -------
        Scorer

        Raises
        ------
        UsageError
            If a setting or the model is wrong.
        DataError
            If the calibration rows are refused.

        Examples
        --------
        >>> import batchcredal, pyarrow.parquet as pq
        >>> held_out = pq.read_table("churn/calibration.parquet")
        >>> batchcredal.Scorer.from_model("churn/model", held_out, "digit", coverage=0.95).classes
        [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]

        >>> from sklearn.datasets import load_breast_cancer
        >>> from sklearn.ensemble import RandomForestClassifier
        >>> rows = load_breast_cancer(as_frame=True).frame
        >>> forest = RandomForestClassifier(20).fit(rows[::2].drop(columns="target"), rows[::2]["target"])
        >>> batchcredal.Scorer.from_model(forest, rows[1::2], "target").thresholds["class"].to_pylist()
        [0, 1]
        """
        known = [*Credal.model_fields, *Conformal.model_fields, *Automation.model_fields, *Checks.model_fields]
        for name in settings:
            if name not in known:
                raise UsageError(f'"{name}" is not a setting.{did_you_mean(name, known) or f" Use {listed(known)}."}')
        credal = _own(Credal, settings)
        conformal = _own(Conformal, settings)
        automation = _own(Automation, settings)
        checks = _own(Checks, settings)
        if (calibration is None) != (label is None):
            raise UsageError("Give both calibration, a table, and label, the name of its column of true classes.")
        if conformal.adapt:
            raise UsageError("adapt follows the labels in a job's store. Use Scorer.from_job.")
        if conformal.groups and calibration is None:
            raise UsageError("groups need calibration rows. Give calibration and label.")
        loaded = model_of(model, sample, calibration, label)
        runtime = Runtime.model_validate({})
        if calibration is None or label is None:
            return cls(ChunkScorer(loaded, credal, conformal, None), runtime, checks)
        where = "the calibration table"
        rows = _needed_columns(calibration, loaded, [label, *conformal.groups])
        carried = find_columns([label, *conformal.groups], rows.column_names, where, "calibration")
        chunks = list(_chunks(rows, carried, loaded, runtime))
        calibrator = Calibrator(loaded, credal, conformal, automation, where, label, checks.max_rejected)
        scorer = calibrate_on(calibrator, chunks, runtime.threads)
        assert scorer.calibration is not None
        warn_of_shortfalls(scorer.calibration, credal, conformal)
        return cls(scorer, runtime, checks, chunks)

    @property
    def classes(self) -> list[ClassValue]:
        """The model's classes, in the order of every list of probabilities."""
        return list(self._scorer.model.classes.values)

    @property
    def discard(self) -> float:
        """The share of members left out of the credal sets, as it was given or as it was tuned."""
        return self._scorer.discard

    @property
    def thresholds(self) -> pa.Table | None:
        """Each class's conformal threshold and the rows behind it, as in the table `calibration`.

        It is None without calibration rows.
        """
        return None if self._scorer.calibration is None else self._scorer.calibration.thresholds

    @property
    def automation(self) -> pa.Table | None:
        """Each class's threshold for automation, or why it has none, as in the table `automation`.

        It is None without calibration rows.
        """
        return None if self._scorer.calibration is None else self._scorer.calibration.automation

    def score(self, table: Table, keep: Sequence[str] = ()) -> pa.Table:
        """Give each of a table's rows its prediction, its sets and its probabilities.

        Parameters
        ----------
        table : pyarrow.Table, polars.DataFrame or pandas.DataFrame
            Rows with the model's features. Other columns are ignored.
        keep : list of str
            Columns of `table` to carry into the result.

        Returns
        -------
        pyarrow.Table
            One row for each of the table's, in order: the `keep` columns, and then those of `predictions`. These are
            null for a rejected row, where `max_rejected` allows any, except that `automate` is false.

        Raises
        ------
        UsageError
            If a kept column has the name of a result.
        DataError
            If a feature is missing or has the wrong type, or if more rows cannot be scored than `max_rejected` allows.

        Examples
        --------
        >>> import batchcredal, pyarrow.parquet as pq
        >>> scorer = batchcredal.Scorer.from_job("churn/job.toml")
        >>> images = pq.read_table("churn/images.parquet").slice(0, 3)
        >>> scorer.score(images, keep=["image_id"]).select(["image_id", "prediction"]).to_pylist()[0]
        {'image_id': 1, 'prediction': 0}
        """
        keep = [keep] if isinstance(keep, str) else keep
        rows = _needed_columns(table, self._scorer.model, [*keep, *self._scorer.conformal.groups])
        schema = prediction_schema(self._scorer.model.classes.array)
        kept = find_columns(keep, rows.column_names, _TABLE, "keep")
        check_are_not_results(kept, schema.names)
        results = self._map(rows, schema, lambda scored, _: [scored.row_for_row()])
        return pa.table([*rows.select(kept).columns, *results.columns], names=[*kept, *schema.names])

    def evaluate(self, table: Table, label: str) -> pa.Table:
        """Measure the answers for a labelled table, as a job measures a run.

        Rows that the scorer was calibrated on count as unlabelled, since they would flatter it.

        Parameters
        ----------
        table : pyarrow.Table, polars.DataFrame or pandas.DataFrame
            Rows with the model's features, that it was not trained on.
        label : str
            The column that holds the true class, or null where that is not known.

        Returns
        -------
        pyarrow.Table
            The rows of the table `coverage`: for each method, overall, by class, by set size and by answer.

        Raises
        ------
        DataError
            If a column is missing or has the wrong type, or if more rows cannot be scored than `max_rejected` allows.

        Examples
        --------
        >>> import batchcredal, polars as pl
        >>> scorer = batchcredal.Scorer.from_job("churn/job.toml")
        >>> images = pl.read_parquet("churn/images.parquet").join(pl.read_parquet("churn/outcomes.parquet"), "image_id")
        >>> overall = pl.DataFrame(scorer.evaluate(images, "digit")).filter(
        ...     pl.col("class").is_null(), pl.col("slice_column").is_null()
        ... )
        >>> overall["method"].to_list()
        ['conformal', 'credal', 'point']
        """
        scorer = self._scorer
        rows = _needed_columns(table, scorer.model, [label, *scorer.conformal.groups])
        (label,) = find_columns([label], rows.column_names, _TABLE, "label")
        results = self.score(rows)
        seen = [np.empty(0, np.intp)]
        for chunk in _chunks(rows, [], scorer.model, self._runtime):
            bound = scorer.model.binder.bind(chunk.features, _TABLE)
            found = self._calibration_rows.find(feature_signatures(bound.matrix), chunk.carried)
            seen.append(chunk.first_row + bound.accepted[found])
        if seen_count := sum(map(len, seen)):
            log.warning("%s rows are calibration rows, and count as unlabelled.", f"{seen_count:,}")
        is_calibrated = scorer.calibration is not None
        segments = [GROUP_COLUMN] * bool(scorer.conformal.groups)
        counter = OutcomeCounter(scorer.model.classes, scorer.method.credits, is_calibrated, is_calibrated, segments)
        with start_duckdb(self._runtime) as db:
            coverage, unknown = coverage_of(db, counter, results, rows[label], np.concatenate(seen))
        if unknown:
            log.warning(
                "Some rows count as misses, since their labels name no class of the model: %s.", listed(unknown)
            )
        return coverage

    def vertices(self, table: Table) -> pa.Table:
        """Give the distributions that span each row's credal set.

        Parameters
        ----------
        table : pyarrow.Table, polars.DataFrame or pandas.DataFrame
            Rows with the model's features. Other columns are ignored.

        Returns
        -------
        pyarrow.Table
            One row for each vertex: `row_number`, which counts the table's rows from 1, and then `vertex`, `members`
            and `probabilities`, as in the table `vertices`.

        Raises
        ------
        DataError
            If a feature is missing or has the wrong type, or if more rows cannot be scored than `max_rejected` allows.

        Examples
        --------
        >>> import batchcredal, pyarrow.parquet as pq
        >>> scorer = batchcredal.Scorer.from_job("churn/job.toml")
        >>> images = pq.read_table("churn/images.parquet").slice(0, 3)
        >>> scorer.vertices(images)["row_number"].unique().to_pylist()
        [1, 2, 3]
        """
        rows = _needed_columns(table, self._scorer.model, self._scorer.conformal.groups)

        def vertex_rows(scored: ScoredChunk, first_row: int) -> list[pa.Table]:
            return [self._scorer.vertices(block, first_row) for block in scored.blocks]

        return self._map(rows, VERTEX_SCHEMA, vertex_rows)

    def rejects(self, table: Table) -> pa.Table:
        """Find the rows that the model cannot score, however many there are.

        Parameters
        ----------
        table : pyarrow.Table, polars.DataFrame or pandas.DataFrame
            Rows with the model's features. Other columns are ignored.

        Returns
        -------
        pyarrow.Table
            One row for each: `row_number`, which counts from 1, and its first fault's `column_name`, `value` and
            `reason`.

        Raises
        ------
        DataError
            If a feature is missing or has the wrong type.

        Examples
        --------
        >>> import batchcredal, pyarrow.parquet as pq
        >>> scorer = batchcredal.Scorer.from_job("churn/job.toml")
        >>> images = pq.read_table("churn/images.parquet").slice(0, 3)
        >>> scorer.rejects(images.set_column(1, "pixel_0_0", [["0", "dark", "0"]])).to_pylist()
        [{'row_number': 2, 'column_name': 'pixel_0_0', 'value': 'dark', 'reason': 'not a number'}]
        """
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


def _own[Kind: Section](section: type[Kind], settings: dict[str, object]) -> Kind:
    return validated(
        section, {name: settings[name] for name in section.model_fields if name in settings}, "the settings"
    )


def _numbered(rejects: Sequence[tuple[int, pa.Table]]) -> pa.Table:
    """The rejects of all the chunks, given each chunk's first row and its own rejects."""
    parts = [part.set_column(0, "row", pc.add(part["row"], first_row + 1)) for first_row, part in rejects]
    return pa.concat_tables([REJECT_SCHEMA.empty_table(), *parts]).sort_by("row").rename_columns({"row": "row_number"})


def _needed_columns(table: Table, model: Model, others: Sequence[str] = ()) -> pa.Table:
    return as_arrow(table, [*(feature.name for feature in model.features), *others])


def _chunks(table: pa.Table, carried: list[str], model: Model, runtime: Runtime) -> Iterator[Chunk]:
    size = chunk_rows(model, runtime, table.num_rows)
    for start in range(0, table.num_rows, size):
        rows = table.slice(start, size)
        yield Chunk(start, rows, rows.select(carried))
