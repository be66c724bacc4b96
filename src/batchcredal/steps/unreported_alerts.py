"""Getting each alert to whoever runs the job at least once, whatever happens after its commit."""

from batchcredal.store.base import Store
from batchcredal.store.outbox import Notice
from batchcredal.store.records import Alert


class UnreportedAlerts:
    """The alerts that one command will report.

    It keeps those that it has collected, even if another command reports them too.
    """

    def __init__(self) -> None:
        self._notices: dict[str, Notice] = {}

    @property
    def by_partition(self) -> dict[str, list[Alert]]:
        alerts: dict[str, list[Alert]] = {}
        for notice in self._notices.values():
            alerts.setdefault(notice.partition_id, []).extend(notice.alerts)
        return alerts

    def collect(self, store: Store) -> None:
        self._notices |= {notice.note.name: notice for notice in store.unreported()}

    def mark_reported(self, *partition_ids: str) -> None:
        """Mark these partitions' alerts as reported.

        Call this last, when nothing can still fail and keep the alerts from reaching the user.
        """
        for notice in self._notices.values():
            if notice.partition_id in partition_ids:
                notice.mark_reported()
