"""A job's labels: whether they have arrived or changed, and opening them for the join."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

from batchcredal.db.instance import DuckDb
from batchcredal.errors import DataError, stop_requested
from batchcredal.hashing import short_hash
from batchcredal.job.locations import Labels, Source
from batchcredal.job.settings import Job
from batchcredal.monitoring.label_table import LabelTable, Survey, check_labels_are_placed
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.files import is_named_as_csv
from batchcredal.sources.open import reader_for
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import SourceTable
from batchcredal.steps.executor import Executor
from batchcredal.store.records import Attempt, EvaluatedWith

_RELEASE = version("batchcredal")


class JobLabels:
    """The `[labels]` of a job. A job without that section has no labels for any partition."""

    def __init__(self, job: Job, folder: Path, db: DuckDb, executor: Executor) -> None:
        self._source = job.source
        self._db = db
        self._executor = executor
        labels = job.labels
        self._section = None if labels is None else (labels, reader_for(labels, folder, job.source.partition_format))
        # A run needs no new evaluation for as long as this hash and its labels stay the same.
        self._settings_id = short_hash(
            job.labels, job.alerts, job.source.segments, job.source.partition_format, job.conformal.adapt, _RELEASE
        )

    def have_arrived(self, partition: str | None) -> bool:
        """Whether a partition's labels exist yet.

        Labels that could not be joined are refused here, before any time is spent on scoring.
        """
        if self._section is None:
            return False
        labels, reader = self._section
        check_labels_are_placed(labels, reader.picks_partition, partition or "")
        with self._open(partition and reader.spelling_of(partition)) as table:
            return table is not None

    @contextmanager
    def of_partition(self, partition_id: str) -> Iterator[tuple[LabelTable | None, EvaluatedWith]]:
        """Yield a partition's labels, or None if it has none, with a record of what the evaluation used.

        The labels are hashed before they are used, so a change during the evaluation is noticed by the next one.
        """
        if self._section is None or (not partition_id and self._section[1].needs_partition):
            yield None, EvaluatedWith(self._settings_id, None, None)
            return
        _, reader = self._section
        partition = reader.spelling_of(partition_id) if partition_id else None
        stamp = reader.stamp(self._db, partition).value
        with self._open(partition) as table:
            fingerprint = self._read_fingerprints(table, [partition_id]).get(partition_id)
            yield table if fingerprint else None, EvaluatedWith(self._settings_id, fingerprint, stamp)

    def due_for_evaluation(self, runs: Sequence[Attempt], done: Mapping[int, EvaluatedWith]) -> list[Attempt]:
        """Return the runs whose labels or diagnostic settings have changed since they were evaluated.

        A run whose labels have been removed is not due, so it keeps the figures that it has.
        """
        earlier = {run.partition_id: done[run.run_id] for run in runs}
        found = self._fingerprints(earlier)

        def is_due(before: EvaluatedWith, fingerprint: str | None) -> bool:
            is_same = (before.settings_id, before.labels_fingerprint) == (self._settings_id, fingerprint)
            return not is_same and (fingerprint is not None or before.labels_fingerprint is None)

        return [run for run in runs if is_due(earlier[run.partition_id], found.get(run.partition_id))]

    def _fingerprints(self, earlier: Mapping[str, EvaluatedWith]) -> dict[str, str | None]:
        """Return the current fingerprint of the labels of each partition in `earlier`.

        A table that all the partitions share is read once, and files that have not changed are not read.
        """
        if self._section is None:
            return {}
        labels, reader = self._section
        is_apart = reader.picks_partition
        check_labels_are_placed(labels, is_apart, max(earlier, default=""))
        found: dict[str, str | None] = {}
        apart = [[name] for name in earlier if name or not reader.needs_partition]
        for group in apart if is_apart else [list(earlier)]:
            partition = reader.spelling_of(group[0]) if is_apart and group[0] else None
            stamp = reader.stamp(self._db, partition)
            for name in group:
                if stamp.proves(earlier[name].labels_stamp) and earlier[name].settings_id == self._settings_id:
                    found[name] = earlier[name].labels_fingerprint
            if unproven := [name for name in group if name not in found]:
                try:
                    with self._open(partition) as table:
                        found |= self._read_fingerprints(table, unproven)
                except DataError:
                    if not is_apart or stop_requested.is_set():
                        raise
                    found[group[0]] = "unreadable"  # so that this partition is due, and fails alone
        return found

    def _read_fingerprints(self, table: LabelTable | None, partition_ids: list[str]) -> dict[str, str]:
        if table is None:
            return {}
        survey = partial(_survey, table.settings, self._source, partition_ids)
        return table.fingerprints(self._executor.map_pieces(table.table, survey))

    @contextmanager
    def _open(self, partition: str | None) -> Iterator[LabelTable | None]:
        """Open a partition's labels, or yield None if they have not arrived."""
        assert self._section is not None
        labels, reader = self._section
        key = self._source.key
        uses = ColumnUses(key=key) if is_named_as_csv(self._source) else ColumnUses(joined=key)
        with ExitStack() as stack:
            try:
                table = LabelTable(stack.enter_context(reader.open(self._db, partition, uses)), labels, self._source)
                self._executor.check_can_read(table.table, "labels")
            except InputMissingError:
                table = None
            yield table


def _survey(labels: Labels, source: Source, partition_ids: list[str], table: SourceTable) -> Survey:
    """Survey one piece of the labels. This is a module-level function so that it can be sent to Spark's executors."""
    return LabelTable(table, labels, source).survey(partition_ids)
