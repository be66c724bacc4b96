"""A job's labels: whether they have arrived or changed, and getting them ready for the join."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version

from batchcredal.errors import DataError, stop_requested
from batchcredal.hashing import short_hash
from batchcredal.job.settings import Job, Labels, Source
from batchcredal.monitoring.label_table import LabelTable, Survey, check_labels_are_placed
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.open import InputMissingError, is_named_as_csv, open_table, picks_partition, stamp_files
from batchcredal.sources.partitions import spelled_as_in
from batchcredal.sources.table import SourceTable
from batchcredal.steps.context import JobContext
from batchcredal.store.records import Attempt, EvaluatedWith

_RELEASE = version("batchcredal")


def labels_have_arrived(context: JobContext) -> bool:
    """Also refuses labels that could not be joined, before any time is spent on scoring."""
    if (labels := context.job.labels) is None:
        return False
    check_labels_are_placed(labels, picks_partition(labels), context.partition or "")
    with _open_labels(context, labels, spelled_as_in(labels, context.folder, context.partition)) as table:
        if table is not None:
            context.is_spread(table.table, "labels")
        return table is not None


@contextmanager
def partition_labels(context: JobContext, partition_id: str) -> Iterator[tuple[LabelTable | None, EvaluatedWith]]:
    """None if there are none. Their fingerprint is taken first, so a change meanwhile is seen next time."""
    labels, partition, settings_id = context.job.labels, partition_id or None, _settings_id(context.job)
    if labels is None or (partition is None and picks_partition(labels)):
        yield None, EvaluatedWith(settings_id, None, None)
        return
    partition = spelled_as_in(labels, context.folder, partition)
    stamp = stamp_files(labels, context.folder, partition).value
    with _open_labels(context, labels, partition) as table:
        fingerprint = _read_fingerprints(context, table, [partition_id]).get(partition_id) if table else None
        yield table if fingerprint else None, EvaluatedWith(settings_id, fingerprint, stamp)


def due_for_evaluation(
    context: JobContext, runs: Sequence[Attempt], done: Mapping[int, EvaluatedWith]
) -> list[Attempt]:
    """Those whose labels, or settings for diagnostics, have changed. Labels that are gone leave their figures."""
    job = context.job
    settings_id = _settings_id(job)
    earlier = {run.partition_id: done[run.run_id] for run in runs}
    found = {} if job.labels is None else _fingerprints(context, job.labels, earlier)

    def is_due(before: EvaluatedWith, fingerprint: str | None) -> bool:
        is_same = (before.settings_id, before.labels_fingerprint) == (settings_id, fingerprint)
        return not is_same and (fingerprint is not None or before.labels_fingerprint is None)

    return [run for run in runs if is_due(earlier[run.partition_id], found.get(run.partition_id))]


def _fingerprints(context: JobContext, labels: Labels, earlier: Mapping[str, EvaluatedWith]) -> dict[str, str | None]:
    """A table that all the partitions share is read once, and files that have not changed are not read."""
    is_apart, settings_id = picks_partition(labels), _settings_id(context.job)
    check_labels_are_placed(labels, is_apart, max(earlier, default=""))
    found: dict[str, str | None] = {}
    for group in [[name] for name in earlier if name] if is_apart else [list(earlier)]:
        partition = spelled_as_in(labels, context.folder, group[0]) if is_apart else None
        stamp = stamp_files(labels, context.folder, partition)
        for name in group:
            if stamp.proves(earlier[name].labels_stamp) and earlier[name].settings_id == settings_id:
                found[name] = earlier[name].labels_fingerprint
        if unproven := [name for name in group if name not in found]:
            try:
                with _open_labels(context, labels, partition) as table:
                    found |= _read_fingerprints(context, table, unproven) if table else {}
            except DataError:
                if not is_apart or stop_requested.is_set():
                    raise
                found[group[0]] = "unreadable"  # so it is due, and fails alone
    return found


def _read_fingerprints(context: JobContext, table: LabelTable, partition_ids: list[str]) -> dict[str, str]:
    survey = partial(_survey, table.settings, context.job.source, partition_ids)
    return table.fingerprints(context.over(table.table, "labels", survey))


def _survey(labels: Labels, source: Source, partition_ids: list[str], table: SourceTable) -> Survey:
    return LabelTable(table, labels, source).survey(partition_ids)


@contextmanager
def _open_labels(context: JobContext, labels: Labels, partition: str | None) -> Iterator[LabelTable | None]:
    """None where they have not arrived."""
    source = context.job.source
    uses = ColumnUses(key=source.key) if is_named_as_csv(source) else ColumnUses(joined=source.key)
    with ExitStack() as stack:
        try:
            table = stack.enter_context(open_table(labels, context.folder, context.engine, partition, uses))
        except InputMissingError:
            table = None
        yield None if table is None else LabelTable(table, labels, source)


def _settings_id(job: Job) -> str:
    return short_hash(job.labels, job.alerts, job.source.segments, job.source.partition_format, _RELEASE)
