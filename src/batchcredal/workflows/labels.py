"""A job's labels: whether they have arrived or changed, and getting them ready for the join."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version

from batchcredal.errors import DataError
from batchcredal.job.settings import Job, Labels
from batchcredal.stopping import stop_requested
from batchcredal.warehouse.fingerprints import short_hash
from batchcredal.warehouse.labels import LabelTable, check_labels_are_placed
from batchcredal.warehouse.ledger import Attempt, EvaluatedWith
from batchcredal.warehouse.sources import InputMissingError, open_table, picks_partition, stamp_files
from batchcredal.workflows.context import JobContext

_RELEASE = version("batchcredal")


def labels_have_arrived(context: JobContext) -> bool:
    """Also refuses labels that could not be joined, before any time is spent on scoring."""
    if (labels := context.job.labels) is None:
        return False
    check_labels_are_placed(labels, picks_partition(labels), context.partition or "")
    with _open_labels(context, labels, context.partition) as table:
        return table is not None


def set_labels_aside(context: JobContext, partition_id: str, key: Mapping[str, str]) -> EvaluatedWith:
    """The fingerprint is None if there are none. It is taken first, so a change meanwhile is seen next time."""
    fingerprint, stamp, partition = None, None, partition_id or None
    if (labels := context.job.labels) is not None and (partition or not picks_partition(labels)):
        stamp = stamp_files(labels, context.folder, partition).value
        with _open_labels(context, labels, partition) as table:
            if table is not None and (fingerprint := table.fingerprints([partition_id]).get(partition_id)):
                table.set_aside(partition_id, key)
    return EvaluatedWith(_settings_id(context.job), fingerprint, stamp)


def due_for_evaluation(
    context: JobContext, runs: Sequence[Attempt], done: Mapping[int, EvaluatedWith]
) -> list[Attempt]:
    """Those whose labels, or settings for diagnostics, have changed. Labels that are gone leave their figures."""
    job, settings_id, unevaluated = context.job, _settings_id(context.job), EvaluatedWith("", None, None)
    earlier = {run.partition_id: done.get(run.run_id, unevaluated) for run in runs}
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
        partition = group[0] if is_apart else None
        stamp = stamp_files(labels, context.folder, partition)
        for name in group:
            if stamp.proves(earlier[name].labels_stamp) and earlier[name].settings_id == settings_id:
                found[name] = earlier[name].labels_fingerprint
        if unproven := [name for name in group if name not in found]:
            try:
                with _open_labels(context, labels, partition) as table:
                    found |= table.fingerprints(unproven) if table else {}
            except DataError:
                if not is_apart or stop_requested.is_set():
                    raise
                found[group[0]] = "unreadable"  # so it is due, and fails alone
    return found


@contextmanager
def _open_labels(context: JobContext, labels: Labels, partition: str | None) -> Iterator[LabelTable | None]:
    """None where they have not arrived."""
    with ExitStack() as stack:
        try:
            table = stack.enter_context(open_table(labels, context.folder, context.engine, partition))
        except InputMissingError:
            table = None
        yield None if table is None else LabelTable(table, labels, context.job.source.key)


def _settings_id(job: Job) -> str:
    return short_hash(job.labels, job.alerts, job.source.segments, _RELEASE)
