"""Scoring on Spark. Each task reads a piece of the source itself, and puts one file for each table into the store."""

import logging
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from pyspark import Broadcast

from batchcredal.db.instance import DuckDb
from batchcredal.errors import UsageError
from batchcredal.executors.spark.broadcast import ShippedScorer
from batchcredal.executors.spark.flow import Flow
from batchcredal.executors.spark.tasks import Cluster, for_task, pieces_of, task_duckdb
from batchcredal.model.directory import ModelFiles
from batchcredal.scorer.feature_counts import NO_COUNTS, Counts
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.scorer.rejects import RejectCount
from batchcredal.sources.fingerprints import Fingerprint
from batchcredal.sources.keys import RisingKey
from batchcredal.sources.open_parquet import open_piece
from batchcredal.sources.parquet import Piece
from batchcredal.steps.bind_source import SourceColumns
from batchcredal.steps.calibration_rows import CalibrationProfile
from batchcredal.steps.chunk_size import chunk_rows
from batchcredal.steps.executor import Scored, ScoringPlan
from batchcredal.steps.score_stream import check_counts, score_chunks, watched
from batchcredal.steps.write_parts import PartWriter
from batchcredal.storage.locks import this_process
from batchcredal.storage.paths import arrow_source
from batchcredal.storage.store_names import RowTable
from batchcredal.store.directory.store import as_directory
from batchcredal.store.part_formats import PartFormat
from batchcredal.store.run_folder import RunFolder
from batchcredal.store.staging import SCORED_TABLES, Parts, PieceStage

log = logging.getLogger(__name__)

# The most chunks in one piece. A wide model has shorter chunks, so this gives it pieces of fewer rows.
_MOST_CHUNKS = 32


@dataclass(frozen=True)
class _Plan:
    scorer: ShippedScorer
    columns: SourceColumns
    calibration_rows: CalibrationProfile | None
    folder: RunFolder
    part_format: PartFormat
    # A scratch folder on the store's own disk, which every task must be able to see. It is None for a store on S3.
    shared_scratch: Path | None
    row_count: int


@dataclass(frozen=True)
class _Done:
    """What a task reports to the driver about the piece that it scored."""

    count: RejectCount
    fingerprint: Fingerprint
    feature_counts: Counts
    key: RisingKey
    tables: set[RowTable]
    trees: str | None
    worker: str
    has_loaded: bool  # whether the task had to load the model


def score_on_spark(
    cluster: Cluster, db: DuckDb, run: ScoringPlan, model_files: Broadcast[ModelFiles | None]
) -> tuple[Scored, Parts]:
    session = cluster.session
    scorer = run.scorer
    table = run.source.table
    row_count = table.row_count or 0
    pieces = pieces_of(cluster, table, most_rows=_MOST_CHUNKS * default_chunk_rows(scorer.model))
    folder = as_directory(run.store).reserve(run.attempt)
    scratch = run.workspace.scratch if isinstance(folder.root, Path) else None
    shipped = ShippedScorer(cluster.job, scorer.model.model_id, model_files, scorer.calibration)
    plan = _Plan(shipped, run.source.columns, run.calibration_rows, folder, run.store.part_format, scratch, row_count)

    def show(numbers: set[int]) -> None:
        if run.progress is not None and numbers:
            run.progress(sum(pieces[number].row_count for number in numbers), row_count)

    done: list[_Done] = Flow.over(session, list(enumerate(pieces))).then(partial(_score_pieces, plan)).collect(show)
    show(set(range(len(pieces))))
    workers = len({own.worker for own in done})
    loads = sum(own.has_loaded for own in done)
    log.info("Spark's tasks: %d. Python workers: %d. Loads of the model: %d.", len(pieces), workers, loads)
    count = RejectCount.joined([own.count for own in done])
    fingerprint = Fingerprint.joined([own.fingerprint for own in done])
    key = RisingKey.joined([own.key for own in done])
    table.check_has(fingerprint.rows)
    check_counts(count, cluster.job.checks, table.name)
    trees = min((own.trees for own in done if own.trees), default=None)
    feature_counts = sum((own.feature_counts for own in done), NO_COUNTS)
    scored = Scored(
        count.read,
        count.rejected,
        0,
        str(fingerprint),
        feature_counts,
        key.has_risen,
        trees,
        {"spark": session.version},
    )
    return scored, _completed(folder, [own.tables for own in done], plan.part_format, db)


def _score_pieces(plan: _Plan, pieces: Iterator[tuple[int, Piece]]) -> Iterator[tuple[int, _Done]]:
    if plan.shared_scratch is not None and not plan.shared_scratch.exists():
        raise UsageError(f"{socket.gethostname()} cannot see {plan.folder.root}. Use S3, or a disk that all share.")
    for number, piece in pieces:
        with (
            task_duckdb(plan.scorer.job.runtime) as db,
            TemporaryDirectory(dir=plan.shared_scratch or db.scratch) as aside,
        ):
            with closing(PieceStage(Path(aside), plan.part_format)) as stage:
                done = _score_piece(plan, piece, stage, db)
            plan.folder.place({(table, number): file for table, file in stage.files.items()})
        yield number, done


def _score_piece(plan: _Plan, piece: Piece, stage: PieceStage, db: DuckDb) -> _Done:
    job = plan.scorer.job
    has_loaded = not plan.scorer.is_loaded
    scorer = plan.scorer.scorer()
    runtime = for_task(job.runtime)
    model = scorer.model
    model.expect(piece.row_count)
    count = RejectCount(job.checks.max_rejected, piece.table_name, plan.row_count, piece.first_row)
    counts: list[Counts] = []
    with open_piece(piece, db) as table:
        source = plan.columns.bind(table)
        key = RisingKey(is_from_the_start=True)
        writer = PartWriter(scorer, source, stage, plan.folder.partition_id, job.output.vertices, plan.calibration_rows)
        fingerprint = source.empty_fingerprint()
        with closing(source.selection.chunks(chunk_rows(model, runtime, piece.row_count))) as chunks:
            rest = watched(chunks, key) if source.key else chunks
            score_chunks(writer, rest, runtime.threads, count, fingerprint, counts.append)
    return _Done(
        count, fingerprint, sum(counts, NO_COUNTS), key, set(stage.files), model.tree_engine, this_process(), has_loaded
    )


def _completed(folder: RunFolder, written: Sequence[set[RowTable]], part_format: PartFormat, db: DuckDb) -> Parts:
    """Return the run's parts, after writing an empty file wherever a piece had no rows for a table.

    A manifest numbers each table's files from 0, so the numbers must have no gaps.
    """
    tables = [table for table in SCORED_TABLES if any(table in own for own in written)]
    for table in tables:
        if gaps := [number for number, own in enumerate(written) if table not in own]:
            example = next(number for number, own in enumerate(written) if table in own)
            empty = db.scratch / f"empty-{table}.parquet"
            part_format.writer(empty, pq.read_schema(arrow_source(folder.file(table, example)))).close()
            folder.place(dict.fromkeys(((table, number) for number in gaps), empty))
    return Parts({table: [folder.file(table, number) for number in range(len(written))] for table in tables}, folder)
