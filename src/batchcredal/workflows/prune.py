"""`prune`: removing superseded runs, old vertices and old partitions. `runs` and the diagnostics stay.

The targets keep what they hold, except for a partition that is withdrawn by name.
"""

import logging
import os
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from batchcredal.deliver.catching_up import target_status
from batchcredal.errors import listed
from batchcredal.steps.context import claim_job, open_job
from batchcredal.steps.handing_on import delivering, notifying
from batchcredal.steps.job_file import JobFile
from batchcredal.store.base import Store
from batchcredal.store.ledger import Ledger
from batchcredal.store.records import utc_now
from batchcredal.store.staging import SCORED_TABLES

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Retention:
    """What to prune: the ages beyond which vertices and whole partitions are removed. None keeps them."""

    vertices: timedelta | None = None
    partitions: timedelta | None = None
    given_up: Collection[str] = ()  # partitions to remove whatever their age
    spared: Collection[str] = ()  # partitions that do not count as old


@dataclass(frozen=True)
class Removal:
    run_id: int
    partition_id: str
    removes: Literal["vertices", "rows"]
    reason: Literal["superseded", "old", "named"]
    rows_scored: int


def prune_job(path: str | os.PathLike[str], retention: Retention, *, dry_run: bool) -> list[Removal]:
    """Remove superseded runs and whatever `retention` does not keep, in one commit, and return the removals."""
    if dry_run:
        return _first_plan(JobFile(path), retention)[1]
    with notifying(path, "prune", list(retention.given_up)) as file:
        planned = _first_plan(file, retention)
        with delivering(file) if retention.given_up else nullcontext():
            return _prune(file, *planned)


def _first_plan(file: JobFile, retention: Retention) -> tuple[Retention, list[Removal]]:
    """Plan without the lock. The retention that is returned also spares the old partitions that a target lacks."""
    with open_job(file) as context:
        with context.store.ledger() as ledger:
            if ledger is None:
                raise context.store.no_results()
            removals = _plan(context.store, ledger, retention)
        spared = set[str]()
        for settings in file.job.deliver:
            takes_vertices = "vertices" in settings.delivered
            old = [
                own.partition_id
                for own in removals
                if own.reason == "old" and (own.removes == "rows" or takes_vertices)
            ]
            if old:
                target = target_status(settings, file.job, file.folder, context.db, context.store)
                if lacking := [name for name in old if target.error or name in target.behind]:
                    why = target.error or "The next run delivers them."
                    log.warning(
                        "These old partitions stay until %s has them: %s. %s", target.target, listed(lacking), why
                    )
                    spared.update(lacking)
    removals = [own for own in removals if own.reason != "old" or own.partition_id not in spared]
    return replace(retention, spared=spared), removals


def _prune(file: JobFile, retention: Retention, removals: list[Removal]) -> list[Removal]:
    with claim_job(file, None) as (context, _):
        if not removals and context.store.missing_file() is None:
            context.store.tidy()
            return []
        with context.store.writing() as store:
            removals = _plan(context.store, store.ledger, retention)  # a run may have come in between
            whole = [removal.run_id for removal in removals if removal.removes == "rows"]
            store.ledger.mark("vertices_pruned_at", [removal.run_id for removal in removals])
            store.ledger.mark("pruned_at", whole)
            store.ledger.mark("withdrawn_at", [removal.run_id for removal in removals if removal.reason == "named"])
            # Predictions are removed first, so that no time is spent on the vertices of rows that are going anyway.
            for table in SCORED_TABLES:
                run_ids = [removal.run_id for removal in removals] if table == "vertices" else whole
                store.rows.remove(table, run_ids)
            store.rows.forget_missing([run.run_id for run in store.ledger.finished() if run.pruned_at is not None])
    return removals


def _plan(store: Store, ledger: Ledger, retention: Retention) -> list[Removal]:
    """List what to remove. The newest partition never counts as old, so a stalled job keeps its last results."""
    latest = ledger.latest_finished()
    now = utc_now()
    failed = {attempt.partition_id: attempt for attempt in ledger.unfinished() if attempt.status != "running"}
    store.check_has(retention.given_up, latest | failed)
    kept = [run for name, run in latest.items() if run.pruned_at is None and name not in retention.given_up]
    removals = [Removal(failed[name].run_id, name, "rows", "named", 0) for name in failed if name in retention.given_up]
    for run in ledger.finished():
        is_spared = run.partition_id in retention.spared or (kept and run.run_id == kept[-1].run_id)
        age = timedelta.min if is_spared else now - run.partition_time
        where = (run.run_id, run.partition_id)
        rows = run.rows_scored or 0
        has_vertices = run.vertices_pruned_at is None and run.settings["output"]["vertices"] != "none"
        is_named = run.partition_id in retention.given_up
        if run.pruned_at is not None:
            if is_named and run.withdrawn_at is None and run.run_id == latest[run.partition_id].run_id:
                removals.append(Removal(*where, "rows", "named", 0))  # A target may still hold it.
        elif is_named:
            removals.append(Removal(*where, "rows", "named", rows))
        elif run.run_id != latest[run.partition_id].run_id:
            removals.append(Removal(*where, "rows", "superseded", rows))
        elif retention.partitions is not None and age > retention.partitions:
            removals.append(Removal(*where, "rows", "old", rows))
        elif retention.vertices is not None and age > retention.vertices and has_vertices:
            removals.append(Removal(*where, "vertices", "old", rows))
    return removals
