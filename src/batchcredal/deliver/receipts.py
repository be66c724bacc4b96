"""Receipts, by which a target says what it holds, and the backlog that follows from them.

A target has a receipt for each table and partition. Its stamp is a hash of what the rows were made from, and never a
counter: `evaluate` changes rows under the same `run_id`, and a new or restored store uses the same numbers again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa

from batchcredal.hashing import short_hash
from batchcredal.store.ledger import Ledger
from batchcredal.store.records import PartitionState, utc_now

RECEIPTS_TABLE = "_batchcredal_receipts"
RECEIPTS_MEANING = "One row for each table and partition that was delivered, by which batchcredal knows what is due."

_EVALUATED = ("coverage", "coverage_by_class", "automation_outcomes", "set_sizes", "adapt_history", "evaluations")
_SCHEMA = pa.schema(
    {
        "table_name": pa.string(),
        "partition_id": pa.string(),
        "store_id": pa.string(),
        "run_id": pa.int32(),
        "calibration_id": pa.string(),
        "published_at": pa.timestamp("us"),
        "stamp": pa.string(),
        "delivered_at": pa.timestamp("us"),
    }
)


@dataclass(frozen=True)
class Receipt:
    table_name: str
    partition_id: str
    store_id: str
    run_id: int | None  # None for a partition whose attempts have all failed
    calibration_id: str | None  # None for a withdrawn partition too
    published_at: datetime | None  # when the store published the run, or withdrew it
    stamp: str
    delivered_at: datetime


# A target's receipts, by table and partition.
Receipts = Mapping[tuple[str, str], Receipt]


def by_subject(receipts: Iterable[Receipt]) -> dict[tuple[str, str], Receipt]:
    return {(receipt.table_name, receipt.partition_id): receipt for receipt in receipts}


def receipts_as_table(receipts: Iterable[Receipt]) -> pa.Table:
    return pa.Table.from_pylist(list(map(vars, receipts)), _SCHEMA)


def receipts_in(rows: pa.Table) -> list[Receipt]:
    return [Receipt(**row) for row in rows.select(_SCHEMA.names).cast(_SCHEMA).to_pylist()]


@dataclass(frozen=True)
class Due:
    """A partition that a target lacks, with the receipts of the tables in which it does."""

    state: PartitionState
    receipts: list[Receipt]


@dataclass
class Backlog:
    due: list[Due] = field(default_factory=list)  # oldest first
    # The partitions of which the target holds a later run than the store, and which are therefore left alone.
    overtaken: list[str] = field(default_factory=list)


def backlog_of(ledger: Ledger, tables: Sequence[str], held: Receipts) -> Backlog:
    """Compare what a store has with the receipts that a target holds for these tables."""
    backlog = Backlog()
    store_id = ledger.store_id()
    now = utc_now()
    for state in ledger.partition_states():
        if state.is_pruned and not state.is_withdrawn:
            continue  # The target keeps what it has of it.
        earlier = {table: held.get((table, state.partition_id)) for table in tables}
        if any(receipt and _is_later(receipt, state, store_id) for receipt in earlier.values()):
            backlog.overtaken.append(state.partition_id)
            continue
        calibration_id = None if state.is_withdrawn else state.calibration_id
        receipts = []
        for table, receipt in earlier.items():
            stamp = _stamp(table, state)
            if (state.run_id is not None or table == "runs") and (receipt is None or receipt.stamp != stamp):
                run = (store_id, state.run_id, calibration_id, state.published_at)
                receipts.append(Receipt(table, state.partition_id, *run, stamp, now))
        if receipts:
            backlog.due.append(Due(state, receipts))
    return backlog


def _is_later(receipt: Receipt, state: PartitionState, store_id: str) -> bool:
    """Return whether a receipt is for a later run, from another store or from this one before it was restored.

    Within one store the run's number must agree with its time, since the clocks of two machines may differ.
    """
    is_later_in_time = (receipt.published_at or datetime.min) > (state.published_at or datetime.min)
    return is_later_in_time and (receipt.store_id != store_id or (receipt.run_id or 0) > (state.run_id or 0))


def _stamp(table: str, state: PartitionState) -> str:
    """Return a hash that changes whenever a partition's rows of a table do."""
    changes: dict[str, object] = dict.fromkeys(_EVALUATED, state.evaluated_at)
    # Another partition's labels can change this one's alerts, and another's name can change its time.
    changes |= {"alerts": state.alerts_checksum, "runs": state.attempts_checksum, "partitions": state.attempts_checksum}
    return short_hash(state.run_id, str(state.published_at), str(changes.get(table)))
