"""`evaluate`: joining labels that came late, or were corrected, with rows that are already published."""

import os
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass

from batchcredal.columns import ByColumn
from batchcredal.errors import DataError, UsageError, listed, stop_requested
from batchcredal.executors.choose import choose_executor
from batchcredal.model.classes import Classes
from batchcredal.monitoring.standing_alerts import AlertReview
from batchcredal.steps.context import JobContext, claim_job
from batchcredal.steps.diagnose import Diagnoser, RunFacts
from batchcredal.steps.executor import Executor
from batchcredal.steps.handing_on import delivering, notifying
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.run_rows import PublishedRows
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.store.base import Diagnosis, Store
from batchcredal.store.ledger import RECENT_RUNS
from batchcredal.store.records import Alert, Attempt, Evaluation


@dataclass(frozen=True)
class Evaluated(Evaluation):
    """A partition whose diagnostics were brought up to date. `alerts` were not reported before."""

    partition_id: str
    run_id: int
    rows_scored: int
    conformal_coverage: float | None
    credal_coverage: float | None
    alerts: list[Alert]


def evaluate_job(path: str | os.PathLike[str], partitions: Sequence[str] | None = None) -> list[Evaluated]:
    """Update `coverage`, `evaluations` and `alerts` wherever labels have arrived or changed.

    Parameters
    ----------
    path : str or path
        The job file. It needs a `[labels]` section.
    partitions : list of str, optional
        The partitions to look at. By default, all of them.

    Returns
    -------
    list of Evaluated
        One for each partition that was updated, with its counts of labels, its coverage and its unreported alerts.

    Raises
    ------
    UsageError
        If the job has no `[labels]` or no results, or if it has no such partition.
    DataError
        If some partition's labels are refused. The other partitions are updated first.
    TryLaterError
        If a lock is held, the disk is full, or S3 or a target does not answer.

    Examples
    --------
    >>> import batchcredal, pyarrow.parquet as pq
    >>> pq.write_table(pq.read_table("churn/outcomes.parquet").slice(0, 500), "churn/outcomes.parquet")
    >>> [partition.rows_labelled for partition in batchcredal.evaluate_job("churn/job.toml")]
    [500]
    """
    unreported = UnreportedAlerts()
    partitions = [partitions] if isinstance(partitions, str) else partitions or []
    with notifying(path, "evaluate", partitions) as file, delivering(file), closing(choose_executor(file)) as executor:
        evaluated = evaluate_partitions(file, executor, partitions, unreported)
    unreported.mark_reported(*(partition.partition_id for partition in evaluated))
    return evaluated


def evaluate_partitions(
    file: JobFile, executor: Executor, partitions: Sequence[str], unreported: UnreportedAlerts
) -> list[Evaluated]:
    """Evaluates the partitions whose labels have changed, and those with alerts that were never reported."""
    if file.job.labels is None:
        raise UsageError(f"{file.path} has no [labels] section. Add one that locates the true classes.")
    with claim_job(file, None) as (context, _):
        unreported.collect(context.store)
        diagnosed = evaluate_runs(context, executor, context.store.current_runs(partitions), unreported.by_partition)
        unreported.collect(context.store)
    alerts = unreported.by_partition
    return [
        Evaluated(
            **vars(diagnosis.evaluation),
            partition_id=run.partition_id,
            run_id=run.run_id,
            rows_scored=run.rows_scored or 0,
            conformal_coverage=diagnosis.overall.get("conformal"),
            credal_coverage=diagnosis.overall["credal"],
            alerts=alerts.get(run.partition_id, []),
        )
        for run, diagnosis in diagnosed
    ]


def evaluate_runs(
    context: JobContext, executor: Executor, runs: Sequence[Attempt], also_due: Collection[str] = ()
) -> list[tuple[Attempt, Diagnosis]]:
    """Diagnoses the runs that are due, in one commit. One partition's bad labels do not hold up the others."""
    store = context.store
    labels = context.labels(executor)
    diagnoser = Diagnoser(context.job, context.db, executor, labels, store.part_format)
    with store.ledger() as ledger:
        done = ledger.evaluated_with() if ledger else {}
    # An evaluation under other settings is always made again, unless its labels are gone.
    done |= {run.run_id: done[run.run_id]._replace(settings_id="") for run in runs if run.partition_id in also_due}
    due = labels.due_for_evaluation(runs, done)
    diagnoses = []
    refusals = {}
    for facts in _facts(store, context.job.source.key, due) if due else []:
        try:
            diagnoses.append((facts.run, diagnoser.diagnose(facts, PublishedRows(store, facts.run))))
        except DataError as error:
            if len(due) == 1 or stop_requested.is_set():
                raise
            refusals[facts.run.partition_id] = error
    committed = _commit(store, diagnoses, AlertReview(context.job.alerts))
    if refusals:
        alerted = listed(dict.fromkeys(notice.partition_id for notice in store.unreported()))
        raise DataError(
            f"The labels of {listed(refusals)} were refused, and {len(committed)} other partitions were updated"
            f"{alerted and f', with new alerts in {alerted}'}. {next(iter(refusals.values()))}"
        )
    return committed


def _commit(
    store: Store, diagnoses: Sequence[tuple[Attempt, Diagnosis]], review: AlertReview
) -> list[tuple[Attempt, Diagnosis]]:
    """Stores the diagnoses whose runs were not superseded or pruned meanwhile, and returns them."""
    if not diagnoses:
        store.tidy()
        return []
    with store.writing() as opened:
        current = {run.run_id for run in opened.ledger.current()}
        committed = [(run, diagnosis) for run, diagnosis in diagnoses if run.run_id in current]
        opened.set_diagnoses(committed, review)
    return committed


def _facts(store: Store, job_key: list[str], runs: Sequence[Attempt]) -> list[RunFacts]:
    layout = store.layout()
    with store.ledger() as ledger:
        assert layout is not None and ledger is not None
        layout.check_key_is(job_key, store.name)
        key = {name: ByColumn(layout.key)[name] for name in job_key} or layout.key
        classes = {model_id: Classes(ledger.classes(model_id)) for model_id in {run.model_id for run in runs}}
        calibrations = {name: ledger.calibration(name) for name in {run.calibration_id for run in runs}}
        return [
            RunFacts(
                run,
                key,
                classes[run.model_id],
                calibrations[run.calibration_id],
                ledger.recent_volumes(run.run_id, RECENT_RUNS),
                ledger.feature_drift(run.run_id),
            )
            for run in runs
        ]
