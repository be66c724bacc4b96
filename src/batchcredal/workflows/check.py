"""`check`: whether a job would run, judged on a sample. It writes nothing."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from batchcredal.errors import UsageError
from batchcredal.partition_names import check_partition
from batchcredal.scorer.inference import default_chunk_rows, infer
from batchcredal.scorer.rejects import RejectCount
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.keys import check_key
from batchcredal.sources.open import picks_partition
from batchcredal.sources.partitions import find_partitions, hides_partitions
from batchcredal.steps.bind_source import BoundSource, check_store_takes, open_source
from batchcredal.steps.calibration import identify_calibration, job_scorer
from batchcredal.steps.context import JobContext, JobFile
from batchcredal.steps.label_changes import labels_have_arrived, partition_labels
from batchcredal.steps.score_stream import empty_source
from batchcredal.storage.paths import AnyPath, path_of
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


def check_job(path: str | os.PathLike[str], partition: str | None, sample_rows: int) -> Checked:
    """Without a partition, a partitioned source is checked on its last."""
    file = JobFile(path).choose_engine()
    job = file.job
    check_partition(partition)
    check_names(job.source.key, job.source.kept, job.source.segments)
    partition = partition or _last_partition(file)
    _check_is_writable(work_area(job, file.folder, partition or "").folder, path_of(job.output.place, file.folder))
    with file.opened(partition) as context:
        if error := context.store.missing_file():
            raise error
        stored_layout, has_labels = context.store.layout(), labels_have_arrived(context)
        calibration_id, scorer = identify_calibration(context), job_scorer(context)
        with open_source(context) as source:
            context.is_spread(source.table, "source")
            if stored_layout is not None:
                stored_layout.check_takes(source.layout, context.store.name)
            sample = _score_sample(context, source, scorer, sample_rows)
        if stored_layout is not None:
            check_store_takes(context, stored_layout, source.layout)
        if not file.is_on_spark:  # or they would all pass through this machine
            with partition_labels(context, partition or "") as (labels, _):
                if labels is not None:
                    labels.set_aside(partition or "", source.layout.key)
        return Checked(
            partition_id=partition or "",
            source=source.table.name,
            source_rows=source.table.row_count,
            model_id=context.model.model_id,
            calibration_id=calibration_id,
            discard=scorer.discard,
            labels_have_arrived=None if job.labels is None else has_labels,
            output=context.store.place,
            has_results=stored_layout is not None,
            sample=sample,
        )


def _last_partition(file: JobFile) -> str | None:
    source = file.job.source
    if not picks_partition(source) or hides_partitions(source):
        return None
    with file.opened() as context:
        return find_partitions(source, file.folder, context.engine)[-1]


def _check_is_writable(*places: AnyPath) -> None:
    """Only a write would tell on S3."""
    for place in (place for place in places if isinstance(place, Path)):
        nearest = next(path for path in (place, *place.parents) if path.exists())
        if not os.access(nearest, os.W_OK) or (nearest != place and not nearest.is_dir()):
            raise UsageError(f"The results cannot be written to {nearest}. Check [output], and the permissions.")


def _score_sample(context: JobContext, source: BoundSource, scorer: ChunkScorer, sample_rows: int) -> Sample:
    """The source's first rows, held to the job's checks as if they were all."""
    checks, where = context.job.checks, source.table.name
    count, keys, credal, conformal = RejectCount(checks.max_rejected, where, source.table.row_count), [], 0, 0
    with closing(source.selection.chunks(min(sample_rows, default_chunk_rows(scorer.model)))) as chunks:
        for chunk in chunks:
            wanted = sample_rows - count.read
            keys.append(source.carried_columns(chunk).select(source.key)[:wanted])
            features = chunk.features[:wanted]
            inference = infer(scorer.model, features, where)
            count.add(features.num_rows, inference.rejects)
            for block in scorer.decide(inference):
                credal += int(block.credal.sets.sum())
                conformal += 0 if block.conformal is None else int(block.conformal.sum())
            if count.read == sample_rows:
                break
    count.finish()
    if not count.read:
        if checks.allow_empty:
            return Sample()
        raise empty_source(where)
    if source.key:
        with context.engine.connect() as connection:
            check_key(connection, connection.from_arrow(pa.concat_tables(keys)), source.key, where)
    scored = count.read - count.rejected
    return Sample(scored, count.rejected, credal / scored, conformal / scored if scorer.calibration else None)
