"""Streaming the source through the scorer, resuming from an earlier attempt's checkpoint if there is one."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from batchcredal.errors import DataError
from batchcredal.job.settings import Checks, Job
from batchcredal.scorer.feature_counts import NO_COUNTS, Counts
from batchcredal.scorer.rejects import RejectCount
from batchcredal.sources.fingerprints import Fingerprint
from batchcredal.sources.keys import RisingKey
from batchcredal.sources.table import Chunk
from batchcredal.steps.chunk_size import chunk_rows
from batchcredal.steps.executor import Progress, Scored
from batchcredal.steps.write_parts import PartWriter
from batchcredal.store.staging import Checkpoint, Stage
from batchcredal.threads import map_in_order

log = logging.getLogger(__name__)


def score_source(job: Job, writer: PartWriter, stage: Stage, recipe_id: str, progress: Progress | None) -> Scored:
    """Scores the writer's source into `stage`, with checkpoints that only an attempt of the same recipe will use."""
    source = writer.source
    table = source.table
    model = writer.scorer.model
    fingerprint = source.empty_fingerprint()
    count = RejectCount(job.checks.max_rejected, table.name, table.row_count)
    feature_counts = NO_COUNTS
    # Counts can be added to those of a checkpoint only if they have the same bins.
    checkpoint_id = recipe_id + (writer.calibration_rows.bins.checksum if writer.calibration_rows else "")
    saved_at = time.monotonic()

    def after_chunk(counts: Counts) -> None:
        nonlocal saved_at, feature_counts
        feature_counts = feature_counts + counts
        if time.monotonic() - saved_at >= job.runtime.checkpoint_every:
            stage.save(
                Checkpoint(
                    recipe_id=checkpoint_id,
                    rows_read=count.read,
                    rows_rejected=count.rejected,
                    first_reject=count.example,
                    fingerprint=str(fingerprint),
                    feature_counts=feature_counts.tolist(),
                )
            )
            saved_at = time.monotonic()
        if progress is not None:
            progress(count.read, table.row_count)

    with closing(source.selection.chunks(chunk_rows(model, job.runtime, table.row_count))) as chunks:
        rest: Iterator[Chunk] | None = chunks
        if checkpoint := stage.resume(checkpoint_id):
            rest = _after(checkpoint, chunks, fingerprint)
            count.read = checkpoint.rows_read
            count.rejected = checkpoint.rows_rejected
            count.example = checkpoint.first_reject
            feature_counts = np.array(checkpoint.feature_counts)
        if rest is not None:
            rows_resumed = count.read
            key = RisingKey(is_from_the_start=not count.read)
            rest = watched(rest, key) if source.key else rest
            score_chunks(writer, rest, job.runtime.threads, count, fingerprint, after_chunk)
    if rest is None:
        log.info("%s has changed since the checkpoint, so the run starts over.", table.name)
        stage.clear()
        return score_source(job, writer, stage, recipe_id, progress)
    check_counts(count, job.checks, table.name)
    return Scored(
        count.read, count.rejected, rows_resumed, str(fingerprint), feature_counts, key.has_risen, model.tree_engine
    )


def check_counts(count: RejectCount, checks: Checks, where: str) -> None:
    """Refuses a source that has turned out to have no rows, or too many rejected ones."""
    if not count.read and not checks.allow_empty:
        raise DataError(
            f"{where} has no rows, so earlier results are left as they are. Check what writes it, "
            "or set allow_empty = true under [checks]."
        )
    count.finish()


def _after(checkpoint: Checkpoint, chunks: Iterator[Chunk], fingerprint: Fingerprint) -> Iterator[Chunk] | None:
    """Skip the rows that a checkpoint covers and return the rest, or None if those rows have since changed.

    The skipped rows are hashed from the same stream that is then scored, since a query may give its rows in another
    order each time.
    """
    for chunk in chunks:
        scored = checkpoint.rows_read - chunk.first_row
        fingerprint.add(chunk.hashes[:scored])
        if fingerprint.rows == checkpoint.rows_read:
            if str(fingerprint) != checkpoint.fingerprint:
                return None
            log.info("Carrying on after row %s, from a checkpoint.", f"{checkpoint.rows_read:,}")
            return itertools.chain([chunk.after(scored)] if scored < len(chunk.hashes) else [], chunks)
    return None


def watched(chunks: Iterator[Chunk], key: RisingKey) -> Iterator[Chunk]:
    """Pass chunks through, showing the first key column of each to `key`."""
    for chunk in chunks:
        key.see(chunk.carried[0])
        yield chunk


def score_chunks(
    writer: PartWriter,
    chunks: Iterator[Chunk],
    threads: int,
    count: RejectCount,
    fingerprint: Fingerprint,
    after_chunk: Callable[[Counts], None],
) -> None:
    """Score chunks on several threads, and add each to `count` and `fingerprint` in the order of the source."""
    work = map_in_order(lambda chunk: (chunk.hashes, writer.score(chunk)), chunks, threads, writer.abandoned)
    with closing(work) as scored:
        for hashes, (rejects, feature_counts) in scored:
            count.add(len(hashes), rejects)
            fingerprint.add(hashes)
            after_chunk(feature_counts)
