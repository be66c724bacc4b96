"""`evaluate`: joining labels that came late, or were corrected, with rows that are already published."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from batchcredal.db.instance import Connection, Relation
from batchcredal.errors import DataError, UsageError, listed, stop_requested
from batchcredal.model.classes import Classes
from batchcredal.steps.context import JobContext, JobFile
from batchcredal.steps.diagnose import RunFacts, RunRows, diagnose
from batchcredal.steps.label_changes import due_for_evaluation
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.store.base import Diagnosis, Store
from batchcredal.store.ledger import RECENT_RUNS
from batchcredal.store.records import Alert, Attempt, Evaluation
from batchcredal.store.staging import Parts, Stage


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
    """Update `coverage` and `alerts` wherever labels have arrived or changed, in these partitions or in all."""
    unreported = UnreportedAlerts()
    with closing(JobFile(path).choose_engine()) as file:
        evaluated = evaluate_partitions(
            file, [partitions] if isinstance(partitions, str) else partitions or [], unreported
        )
    unreported.mark_reported(*(partition.partition_id for partition in evaluated))
    return evaluated


def evaluate_partitions(file: JobFile, partitions: Sequence[str], unreported: UnreportedAlerts) -> list[Evaluated]:
    """Those whose labels have changed, and those with alerts that an earlier command did not live to report."""
    if file.job.labels is None:
        raise UsageError(f"{file.path} has no [labels] section. Add one that locates the true classes.")
    with file.claimed(None) as (context, _):
        unreported.collect(context.store)
        diagnosed = evaluate_runs(context, context.store.current_runs(partitions), unreported.by_partition)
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
    context: JobContext, runs: Sequence[Attempt], also_due: Collection[str] = ()
) -> list[tuple[Attempt, Diagnosis]]:
    """Those that are due, in one commit. One partition's bad labels do not hold up the others."""
    store, stage = context.store, Stage(context.engine.scratch / "coverage", is_final=True)
    with store.ledger() as ledger:
        done = ledger.evaluated_with() if ledger else {}
    # An evaluation under other settings is always made again, unless its labels are gone.
    done |= {run.run_id: done[run.run_id]._replace(settings_id="") for run in runs if run.partition_id in also_due}
    due = due_for_evaluation(context, runs, done)
    diagnoses, refusals = [], {}
    for facts in _facts(context, due) if due else []:
        try:
            rows = RunRows(partial(_published_rows, context, facts.run), partial(_published_parts, context, facts.run))
            diagnoses.append((facts.run, diagnose(context, facts, rows, stage)))
        except DataError as error:
            if len(due) == 1 or stop_requested.is_set():
                raise
            refusals[facts.run.partition_id] = error
    committed = _commit(store, diagnoses)
    if refusals:
        alerted = listed(dict.fromkeys(notice.partition_id for notice in store.unreported()))
        raise DataError(
            f"The labels of {listed(refusals)} were refused, and {len(committed)} other partitions were updated"
            f"{alerted and f', with new alerts in {alerted}'}. {next(iter(refusals.values()))}"
        )
    return committed


def _commit(store: Store, diagnoses: Sequence[tuple[Attempt, Diagnosis]]) -> list[tuple[Attempt, Diagnosis]]:
    """Returns those whose runs were not superseded or pruned meanwhile."""
    if not diagnoses:
        store.tidy()
        return []
    with store.writing() as opened:
        current = {run.run_id for run in opened.ledger.current()}
        committed = [(run, diagnosis) for run, diagnosis in diagnoses if run.run_id in current]
        for run, diagnosis in committed:
            opened.set_diagnosis(run, diagnosis)
    return committed


def _facts(context: JobContext, runs: Sequence[Attempt]) -> list[RunFacts]:
    layout = context.store.layout()
    with context.store.ledger() as ledger:
        assert layout is not None and ledger is not None
        layout.check_key_is(context.job.source.key, context.store.name)
        types = {name.casefold(): kind for name, kind in layout.key.items()}
        key = {name: types[name.casefold()] for name in context.job.source.key} or layout.key
        classes = {model_id: Classes(ledger.classes(model_id)) for model_id in {run.model_id for run in runs}}
        calibrations = {name: ledger.calibration(name) for name in {run.calibration_id for run in runs}}
        return [
            RunFacts(
                run,
                key,
                classes[run.model_id],
                calibrations[run.calibration_id],
                ledger.recent_volumes(run.run_id, RECENT_RUNS),
            )
            for run in runs
        ]


def _published_parts(context: JobContext, run: Attempt) -> Parts:
    return context.directory.parts_of(run)


@contextmanager
def _published_rows(context: JobContext, run: Attempt) -> Iterator[tuple[Connection, Relation, Relation]]:
    with context.store.reading() as opened:
        yield opened.connection, opened.rows_of("prediction_history", run), opened.rows_of("calibration_rows", run)
