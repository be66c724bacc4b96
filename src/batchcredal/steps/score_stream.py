"""Streaming the source through the scorer, from wherever an earlier attempt got to."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

from batchcredal.errors import DataError
from batchcredal.scorer.rejects import RejectCount
from batchcredal.sources.fingerprints import Fingerprint
from batchcredal.sources.keys import RisingKey
from batchcredal.sources.table import Chunk, SourceTable
from batchcredal.steps.context import JobContext
from batchcredal.steps.threads import chunk_rows, map_in_order
from batchcredal.steps.write_parts import PartWriter
from batchcredal.store.staging import Checkpoint, Stage

log = logging.getLogger(__name__)

Progress = Callable[[int, int | None], None]  # rows scored so far, and in all where that is known


@dataclass(frozen=True)
class Scored:
    rows_read: int
    rows_rejected: int
    rows_resumed: int
    fingerprint: str
    key_is_unique: bool  # as far as is known without a check
    trees: str | None


def score_source(
    context: JobContext, writer: PartWriter, stage: Stage, recipe_id: str, progress: Progress | None
) -> Scored:
    job, source, table, saved_at = context.job, writer.source, writer.source.table, time.monotonic()
    fingerprint, count = source.empty_fingerprint(), RejectCount(job.checks.max_rejected, table.name, table.row_count)

    def after_chunk() -> None:
        nonlocal saved_at
        if time.monotonic() - saved_at >= job.runtime.checkpoint_every:
            stage.save(
                Checkpoint(
                    recipe_id=recipe_id,
                    rows_read=count.read,
                    rows_rejected=count.rejected,
                    first_reject=count.example,
                    fingerprint=str(fingerprint),
                )
            )
            saved_at = time.monotonic()
        if progress is not None:
            progress(count.read, table.row_count)

    with closing(source.selection.chunks(chunk_rows(context.model, job.runtime, table.row_count))) as chunks:
        rest: Iterator[Chunk] | None = chunks
        if checkpoint := stage.resume(recipe_id):
            rest = _after(checkpoint, chunks, fingerprint)
            count.read, count.rejected = checkpoint.rows_read, checkpoint.rows_rejected
            count.example = checkpoint.first_reject
        if rest is not None:
            rows_resumed, key = count.read, RisingKey(is_from_the_start=not count.read)
            rest = watched(rest, key) if source.key else rest
            score_chunks(writer, rest, job.runtime.threads, count, fingerprint, after_chunk)
    if rest is None:
        log.info("%s has changed since the checkpoint, so the run starts over.", table.name)
        stage.clear()
        return score_source(context, writer, stage, recipe_id, progress)
    return conclude(context, table, count, rows_resumed, fingerprint, key)


def conclude(
    context: JobContext, table: SourceTable, count: RejectCount, rows_resumed: int, read: Fingerprint, key: RisingKey
) -> Scored:
    if not count.read and not context.job.checks.allow_empty:
        raise empty_source(table.name)
    count.finish()
    return Scored(count.read, count.rejected, rows_resumed, str(read), key.has_risen, context.model.tree_engine)


def empty_source(where: str) -> DataError:
    return DataError(
        f"{where} has no rows, so earlier results are left as they are. Check what writes it, "
        "or set allow_empty = true under [checks]."
    )


def _after(checkpoint: Checkpoint, chunks: Iterator[Chunk], fingerprint: Fingerprint) -> Iterator[Chunk] | None:
    """The rows after a checkpoint, or None unless those before it are the very ones that it scored.

    They are compared in the stream that goes on, since a query may give its rows in another order each time.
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
    for chunk in chunks:
        key.see(chunk.carried[0])
        yield chunk


def score_chunks(
    writer: PartWriter,
    chunks: Iterator[Chunk],
    threads: int,
    count: RejectCount,
    fingerprint: Fingerprint,
    after_chunk: Callable[[], None],
) -> None:
    work = map_in_order(lambda chunk: (chunk.hashes, writer.score(chunk)), chunks, threads, writer.abandoned)
    with closing(work) as scored:
        for hashes, rejects in scored:
            count.add(len(hashes), rejects)
            fingerprint.add(hashes)
            after_chunk()
