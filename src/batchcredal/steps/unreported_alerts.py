"""Getting each alert to whoever runs the job at least once, whatever happens after its commit."""

from batchcredal.store.base import Store
from batchcredal.store.outbox import Notice
from batchcredal.store.records import Alert


class UnreportedAlerts:
    """The alerts that one command will report. It keeps those that it has seen, even if another reports them too."""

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
        """Call it last of all, when nothing else can keep these partitions' alerts from the caller."""
        for notice in self._notices.values():
            if notice.partition_id in partition_ids:
                notice.mark_reported()
