"""Running several partitions in turn, each with its own commit, so that a bad or late one does not hold up the rest."""

import logging
from collections.abc import Sequence

from batchcredal.errors import DataError, TryLaterError, UsageError, listed, stop_requested
from batchcredal.partition_names import check_partition
from batchcredal.sources.reader import InputMissingError
from batchcredal.steps.context import open_job
from batchcredal.steps.executor import Executor, Progress
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.steps.up_to_date import When
from batchcredal.workflows.run import RunResult, run_partition

log = logging.getLogger(__name__)


class Backfill:
    """The partitions that one `run` command will score, and the failures among them so far."""

    def __init__(self, file: JobFile, executor: Executor, wanted: Sequence[str], when: When, *, is_range: bool) -> None:
        self._file = file
        self._executor = executor
        self._when = when
        self._failures: dict[str | None, DataError | InputMissingError] = {}
        for partition in wanted:
            check_partition(partition)
        if (is_range or when == "input_changed") and not file.source_reader.picks_partition:
            raise UsageError(
                "The source has no {partition}, $partition or partition_column, so every partition would get the same "
                "rows. Add one, or name tonight's snapshot with --partition."
            )
        self.partitions: Sequence[str | None] = self._pending(wanted) if when == "input_changed" else wanted or [None]

    def run(self, partition: str | None, progress: Progress | None, unreported: UnreportedAlerts) -> RunResult | None:
        """Run one partition. If it is one of several and its input is refused or missing, note that and return None."""
        try:
            return run_partition(self._file, self._executor, partition, self._when, progress, unreported)
        except (DataError, InputMissingError) as error:
            if len(self.partitions) == 1 or stop_requested.is_set():
                raise
            log.warning("Partition %s was not published. %s", partition, error)
            self._failures[partition] = error
            return None

    def raise_failures(self) -> None:
        """Raise one error for all the partitions that failed, if any did.

        It is a DataError if any input was refused, since no retry will mend that, and otherwise a TryLaterError.
        """
        if self._failures:
            is_refused = any(isinstance(error, DataError) for error in self._failures.values())
            raise (DataError if is_refused else TryLaterError)(
                f"{len(self._failures)} of {len(self.partitions)} partitions were not published: "
                f"{listed(self._failures)}. The reasons are above. The same command will skip the others."
            )

    def _pending(self, among: Sequence[str]) -> list[str]:
        """The source's partitions that are new, or whose stamp does not prove them unchanged."""
        reader = self._file.source_reader
        with open_job(self._file) as context:
            found = among if among and not reader.can_list_partitions else self._file.partitions(context.db)
            with context.store.ledger() as ledger:
                scored = ledger.latest_finished() if ledger else {}
                interrupted = {attempt.partition_id for attempt in ledger.unfinished()} if ledger else set()
            context.store.tidy()
            wanted = [name for name in found if not among or name in among]
            proven = {name for name in wanted if name in scored and name not in interrupted}
            proven = {name for name in proven if reader.stamp(context.db, name).proves(scored[name].input_stamp)}
        return [name for name in wanted if name not in proven]
