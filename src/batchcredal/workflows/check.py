"""`check`: whether a job would run, judged on a sample. It writes nothing."""

import os
from contextlib import closing
from dataclasses import dataclass, replace

import pyarrow as pa

from batchcredal.db.instance import DuckDb
from batchcredal.deliver.catching_up import open_target
from batchcredal.deliver.webhook import check_answers
from batchcredal.executors.choose import choose_executor
from batchcredal.executors.local import LocalExecutor
from batchcredal.job.addresses import Address
from batchcredal.job.settings import Checks
from batchcredal.partition_names import check_partition
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.keys import check_key
from batchcredal.steps.bind_source import BoundSource
from batchcredal.steps.context import JobContext, open_job
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.score_stream import check_counts
from batchcredal.storage.paths import AnyPath, path_of
from batchcredal.storage.permissions import check_is_writable
from batchcredal.store.open import work_area
from batchcredal.store.schema.layout import check_names


@dataclass
class Sample:
    rows_scored: int = 0
    rows_rejected: int = 0
    mean_credal_size: float | None = None
    mean_conformal_size: float | None = None


@dataclass(frozen=True)
class Checked:
    partition_id: str
    source: str
    source_rows: int | None  # where that is known without reading them
    model_id: str
    calibration_id: str | None
    discard: float
    labels_have_arrived: bool | None  # None without [labels]
    output: AnyPath
    has_results: bool
    sample: Sample
    targets: list[str]  # each of them can be delivered to
    has_webhook: bool


def check_job(path: str | os.PathLike[str], partition: str | None, sample_rows: int) -> Checked:
    """Check a job, and score a sample of its source. If no partition is named, the source's last one is used."""
    file = JobFile(path)
    executor = choose_executor(file)  # the executor is given no work, so Spark is never started
    job = file.job
    check_partition(partition)
    check_names(job.source.key, job.source.kept, job.source.segments)
    partition = partition or _last_partition(file)
    for place in (work_area(job, file.folder, partition or "").folder, path_of(job.output.path, file.folder)):
        check_is_writable(place, "[output]")
    with open_job(file, partition) as context:
        targets = _check_destinations(context)
        if error := context.store.missing_file():
            raise error
        stored_layout = context.store.layout()
        labels = context.labels(executor)
        has_labels = labels.have_arrived(partition)
        scorer = context.scorer()
        first_rows = replace(context.source, most_rows=sample_rows)
        with first_rows.open() as source:
            executor.check_can_read(source.table, "source")
            if stored_layout is not None:
                stored_layout.check_takes(source.layout, context.store.name)
            sample = _score_sample(source, scorer, job.checks, context.db, sample_rows)
        if stored_layout is not None:
            first_rows.check_fits(context.store, stored_layout, source.layout)
        if isinstance(executor, LocalExecutor):  # a cluster's labels are too many to pass through this machine
            with labels.of_partition(partition or "") as (table, _):
                if table is not None:
                    table.set_aside(partition or "", source.layout.key)
        return Checked(
            partition_id=partition or "",
            source=source.table.name,
            source_rows=source.table.row_count,
            model_id=file.model.model_id,
            calibration_id=context.calibration_id,
            discard=scorer.discard,
            labels_have_arrived=None if job.labels is None else has_labels,
            output=context.store.path,
            has_results=stored_layout is not None,
            sample=sample,
            targets=targets,
            has_webhook=bool(job.notify.webhook),
        )


def _last_partition(file: JobFile) -> str | None:
    if not (file.source_reader.picks_partition and file.source_reader.can_list_partitions):
        return None
    with open_job(file) as context:
        return file.partitions(context.db)[-1]


def _check_destinations(context: JobContext) -> list[str]:
    """Try each target's connection and permissions, and the webhook's server. Return the targets' names."""
    job = context.job
    names = []
    for settings in job.deliver:
        with open_target(settings, job, context.file.folder, context.db) as target:
            target.check(job.source.key + job.source.kept)
            names.append(target.name)
    if isinstance(job.notify.webhook, Address):
        check_answers(job.notify.webhook)
    return names


def _score_sample(source: BoundSource, scorer: ChunkScorer, checks: Checks, db: DuckDb, sample_rows: int) -> Sample:
    """Score the source's first rows, and apply the job's checks to them as if they were the whole source."""
    where = source.table.name
    count = RejectCount(checks.max_rejected, where, source.table.row_count)
    keys = []
    credal = conformal = 0  # the total size of the sets of each kind
    with closing(source.selection.chunks(min(sample_rows, default_chunk_rows(scorer.model)))) as chunks:
        for chunk in chunks:
            wanted = sample_rows - count.read
            carried = source.carried_columns(chunk)[:wanted]
            keys.append(carried.select(source.key))
            answers = scorer.score(chunk.features[:wanted], where, carried)
            count.add(answers.inference.row_count, answers.inference.rejects)
            for block in answers.blocks:
                credal += int(block.credal.sets.sum())
                conformal += 0 if block.conformal is None else int(block.conformal.sum())
            if count.read == sample_rows:
                break
    check_counts(count, checks, where)
    if not count.read:
        return Sample()
    if source.key:
        with db.connect() as connection:
            check_key(connection, connection.from_arrow(pa.concat_tables(keys)), source.key, where)
    scored = count.read - count.rejected
    return Sample(scored, count.rejected, credal / scored, conformal / scored if scorer.calibration else None)
