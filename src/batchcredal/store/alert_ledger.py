"""Reads and writes a store's alerts, and what they are judged from."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Protocol

import pyarrow as pa

from batchcredal.db.instance import Connection, records
from batchcredal.db.sql_text import script
from batchcredal.store.records import Alert, Night, PromiseCount

# SQL for the fields of `Alert`, in their order.
_COLUMNS = "kind, method, class::VARCHAR, observed, expected, p_value, message, column_name, partitions, "
_COLUMNS += "continues, group_name"
_ARROW_TYPES = {float: pa.float64(), int: pa.int64()}
_SCHEMA = pa.schema({item.name: _ARROW_TYPES.get(item.type, pa.string()) for item in fields(Alert)})  # type: ignore[arg-type]


class Review(Protocol):
    """Decides runs' alerts with the partitions before them in view."""

    @property
    def reach(self) -> int:
        """How many partitions, up to and including its own, a run's alerts can depend on."""

    def alerts(self, nights: Sequence[Night], changed: Collection[int]) -> dict[int, list[Alert]]:
        """Return the alerts, by run id, of the `changed` runs and of those that they affect. `nights` is in order."""


class AlertLedger:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def standing(self, run_id: int) -> list[Alert]:
        """Returns the alerts of a run that have not been cleared."""
        return self._standing([run_id])[run_id]

    def partitions(self) -> list[str]:
        """Returns the partitions that have alerts, oldest first."""
        query = "SELECT partition_id FROM _runs SEMI JOIN alerts USING (run_id) ORDER BY partition_time, run_id"
        return [name for (name,) in self._connection.execute(query).fetchall()]

    def fired_at(self, run_id: int, fired_at: datetime) -> tuple[str, list[Alert]] | None:
        """Returns a run's partition and the new alerts that first fired at `fired_at`, or None if there are none."""
        values = {"run_id": run_id, "fired_at": fired_at}
        rows = self._connection.execute(script("queries/fired_alerts.sql"), values).fetchall()
        return (rows[0][0], [Alert(*row[1:]) for row in rows]) if rows else None

    def nights(self, run_ids: Collection[int], reach: int) -> list[Night]:
        """Returns the current runs in order, from `reach` before the first of `run_ids` to `reach` after the last."""
        runs = records(self._connection, script("queries/nights.sql"))
        positions = [index for index, run in enumerate(runs) if run["run_id"] in run_ids]
        runs = runs[max(0, positions[0] - reach) : positions[-1] + reach] if positions else []
        wanted = [run["run_id"] for run in runs]
        counts = self.promise_counts(wanted)
        alerts = self._standing(wanted)
        return [Night(**run, counts=counts[run["run_id"]], alerts=alerts[run["run_id"]]) for run in runs]

    def promise_counts(self, run_ids: Sequence[int]) -> dict[int, list[PromiseCount]]:
        counts = defaultdict(list)
        query = "FROM _promise_counts WHERE run_id IN (SELECT unnest(?::INTEGER[])) ORDER BY ALL"
        for run_id, *values in self._connection.execute(query, [run_ids]).fetchall():
            counts[run_id].append(PromiseCount(*values))
        return counts

    def replace(self, stored: Night, alerts: Sequence[Alert], now: datetime) -> bool:
        """Makes `alerts` a run's standing alerts and clears its others. Returns whether there is one to report."""
        if set(stored.alerts) != set(alerts):
            self._connection.register("_fired", pa.Table.from_pylist(list(map(vars, alerts)), _SCHEMA))
            where = {"run_id": stored.run_id, "partition_id": stored.partition_id, "now": now}
            self._connection.execute(script("queries/set_alerts.sql"), where)
        reported = {alert.subject for alert in stored.alerts if alert.continues is None}
        return any(alert.subject not in reported and alert.continues is None for alert in alerts)

    def _standing(self, run_ids: Sequence[int]) -> dict[int, list[Alert]]:
        query = (
            f"SELECT run_id, {_COLUMNS} FROM alert_history WHERE run_id IN (SELECT unnest(?::INTEGER[])) "
            "AND cleared_at IS NULL ORDER BY kind, method, class, column_name, group_name"
        )
        alerts = defaultdict(list)
        for run_id, *values in self._connection.execute(query, [run_ids]).fetchall():
            alerts[run_id].append(Alert(*values))
        return alerts
