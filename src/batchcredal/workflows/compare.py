"""`compare`: a challenger against the champion, on the champion's labelled rows. It leaves nothing behind.

Both jobs are run into scratch stores, a partition at a time, so that thresholds can adapt.
"""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from batchcredal.errors import DataError, UsageError
from batchcredal.executors.local import LocalExecutor
from batchcredal.job.loading import validated
from batchcredal.job.overrides import JobPath
from batchcredal.job.settings import Job
from batchcredal.monitoring.outcome_counts import OutcomeCounter
from batchcredal.monitoring.paired import SIDES, Difference, Paired, pair_outcomes
from batchcredal.steps.context import JobContext, open_job
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.storage.urls import is_url
from batchcredal.store.directory.store import as_directory
from batchcredal.vocabulary import PROMISES
from batchcredal.workflows.run import run_partition

log = logging.getLogger(__name__)

_SHARED_SECTIONS = ("source", "labels")
# For each measure, whether more is better, and how the verdict says a gain and a loss.
_WORDS = {
    "mean_size": (False, "gives smaller sets", "gives larger sets"),
    "automated": (True, "automates more rows", "automates fewer rows"),
    "coverage": (True, "has higher coverage", "has lower coverage"),
    "weakest_group": (True, "covers the weakest group better", "covers the weakest group worse"),
    "automated_error": (False, "is wrong less often where it automates", "is wrong more often where it automates"),
}


@dataclass(frozen=True)
class Comparison:
    partitions: list[str]
    rows: int  # that both jobs scored, and neither was calibrated on
    rows_labelled: int
    rows_rejected: dict[str, int]
    measures: list[Difference]
    classes: list[Difference]
    groups: list[Difference]
    changes: dict[str, int]
    broken_promises: dict[str, list[str]]  # for each side, the messages of its alerts
    winner: str | None  # "champion", "challenger", or None if neither is plainly better
    verdict: str


def compare_jobs(job: JobPath, other: Path | None, partitions: Sequence[str], last: int) -> Comparison:
    """Compare `job` with `other`, or with itself. Its overrides go to the challenger, and those of the rows to both."""
    shared = [override for override in job.overrides if override.names[0] in _SHARED_SECTIONS]
    own = [override for override in job.overrides if override not in shared]
    if other is None and not own:
        raise UsageError("Give a second job, or --set for a setting that shapes the answers, to compare this job with.")
    champion = JobFile(JobPath(job.file, shared))
    if champion.job.labels is None:
        raise UsageError(
            f"{job} has no [labels] section. Add one, or give --set labels.path=... --set labels.label=..."
        )
    challenger = JobFile(JobPath(job.file, job.overrides) if other is None else JobPath(other, own))
    with TemporaryDirectory(prefix="batchcredal-compare-") as scratch:
        files = {
            side: _replayed(file, champion, Path(scratch, side))
            for side, file in zip(SIDES, (champion, challenger), strict=True)
        }
        names = list(dict.fromkeys(partitions)) or _latest_labelled(files["champion"], last)
        rejected = {}
        for side, file in files.items():
            log.info("Scoring with the %s.", side)
            runs = [
                run_partition(file, LocalExecutor(file.job), name or None, "always", None, UnreportedAlerts())
                for name in names
            ]
            rejected[side] = sum(run.rows_rejected for run in runs)
        with open_job(files["champion"]) as first:
            contexts = {"champion": first, "challenger": JobContext(files["challenger"], first.db)}
            counts = [own for name in names for own in _paired_counts(contexts, name)]
            broken = {side: _broken_promises(context) for side, context in contexts.items()}
            suspects = [side for side, context in contexts.items() if _looks_trained_on(context)]
    paired = Paired(pl.concat(counts)) if counts else None
    if paired is None or not paired.rows_labelled:
        raise DataError("No row that both jobs scored has a label, apart from any calibration rows. Check [labels].")
    measures = paired.overall()
    if suspects:
        winner, verdict = None, f"No verdict: the {' and the '.join(suspects)} may have been trained on these rows."
    elif not paired.are_labels_fair:
        winner, verdict = None, "No verdict: a whole kind of row has no labels. Label the rows of audit_sample too."
    else:
        winner, verdict = _verdict(measures, broken, _promises(champion.job) == _promises(challenger.job))
    if champion.job.conformal.adapt or challenger.job.conformal.adapt:
        verdict += " Here the thresholds had each partition's labels by the next. With later labels they do less well."
    return Comparison(
        names,
        paired.rows,
        paired.rows_labelled,
        rejected,
        measures,
        paired.by_class(),
        paired.by_group(),
        paired.changes(),
        broken,
        winner,
        verdict,
    )


def _replayed(file: JobFile, champion: JobFile, output: Path) -> JobFile:
    """Return a job with the champion's rows and folder, that runs on this machine and writes to `output`."""
    settings = file.job.model_dump(by_alias=True, exclude_unset=True)
    settings |= champion.job.model_dump(by_alias=True, exclude_unset=True, include=set(_SHARED_SECTIONS))
    settings |= {"output": {"directory": str(output), "vertices": "none"}, "alerts": {}}
    settings |= {"deliver": [], "notify": {}}
    settings.get("runtime", {}).pop("spark_master", None)
    calibration = settings.get("calibration", {})
    for section, name in ((settings, "model"), (calibration, "path"), (calibration, "database")):
        if (path := section.get(name)) and not is_url(path):
            section[name] = os.path.join(os.path.relpath(file.folder.resolve(), champion.folder.resolve()), path)  # noqa: PTH118
    return champion.with_job(validated(Job, settings, str(file.path)))


def _latest_labelled(file: JobFile, count: int) -> list[str]:
    """Return the source's latest partitions that have labels, oldest first, or just "" for a job without partitions."""
    if not file.source_reader.picks_partition:
        return [""]
    with open_job(file) as context:
        labels = context.labels(LocalExecutor(file.job))

        def has_labels(name: str) -> bool:
            with labels.of_partition(name) as (table, _):
                return table is not None

        if found := list(islice(filter(has_labels, reversed(file.partitions(context.db))), count)):
            return found[::-1]
    raise DataError("No partition of the source has labels yet. Compare the jobs once some have arrived.")


def _paired_counts(contexts: dict[str, JobContext], partition_id: str) -> Iterator[pl.DataFrame]:
    champion = contexts["champion"]
    layout = champion.store.layout()
    assert layout is not None
    parts = {
        side: as_directory(own.store).parts_of(own.store.current_runs([partition_id])[0])
        for side, own in contexts.items()
    }
    with champion.labels(LocalExecutor(champion.job)).of_partition(partition_id) as (table, _):
        if table is None or not all("predictions" in own.files for own in parts.values()):
            return
        labels = table.set_aside(partition_id, layout.key)
    with champion.db.connect() as connection:
        sides = {}
        for side, context in contexts.items():
            is_calibrated = context.job.calibration is not None
            counter = OutcomeCounter(context.file.model.classes, None, is_calibrated, is_calibrated)
            rows = parts[side].rows(connection, "predictions")
            assert rows is not None
            sides[side] = counter, rows, parts[side].rows(connection, "calibration_rows")
        yield pair_outcomes(connection, sides, labels, layout.key)


def _broken_promises(context: JobContext) -> list[str]:
    """Return the latest message about each promise that raised an alert in the replay."""
    with context.store.ledger() as ledger:
        assert ledger is not None
        alerts = [alert for run in ledger.current() for alert in ledger.alerts.standing(run.run_id)]
    return list({alert.subject: alert.message for alert in alerts if alert.kind in PROMISES}.values())


def _looks_trained_on(context: JobContext) -> bool:
    with context.store.ledger() as ledger:
        return ledger is not None and ledger.has_seen_training_rows()


def _promises(job: Job) -> list[Any]:
    conformal = job.conformal.model_dump(include={"coverage", "class_coverage", "per_class", "groups", "adapt"})
    return [job.calibration is None, conformal, job.automation.model_dump(exclude={"audit"})]


def _verdict(measures: list[Difference], broken: dict[str, list[str]], promise_alike: bool) -> tuple[str | None, str]:
    """Return the better side, if there is one, and a sentence that says why."""
    gains = []
    losses = []
    for own in (own for own in measures if own.measure in _WORDS and own.low is not None and own.high is not None):
        more_is_better, gain, loss = _WORDS[own.measure]
        # Where both keep the same promises, a margin beyond them is no merit: it is paid for in larger sets.
        is_spare = promise_alike and not any(broken.values()) and own.measure not in ("mean_size", "automated")
        if not is_spare and ((own.low or 0) > 0 or (own.high or 0) < 0):
            gains.append(gain) if ((own.low or 0) > 0) == more_is_better else losses.append(loss)
    both = ", but it ".join(" and ".join(own) for own in (gains, losses) if own)
    breakers = [side for side in SIDES if broken[side]]
    if promise_alike and len(breakers) == 1:
        loser, winner = SIDES if broken["champion"] else SIDES[::-1]
        also = f" The challenger {both}." if both else ""
        return winner, f"The {winner} is better: it keeps the promises on these rows, and the {loser} does not.{also}"
    # A job that promises less is less often caught out, so alerts cannot choose between different promises.
    also = "" if promise_alike else " The two do not promise the same."
    also += "".join(f" The {side} breaks a promise of its own." for side in breakers)
    if gains and losses:
        return None, f"It is a trade-off: the challenger {both}.{also}"
    if gains or losses:
        winner, subject = ("challenger", "it") if gains else ("champion", "the challenger")
        return winner, f"The {winner} is better: {subject} {both}.{also}"
    return None, f"These rows show no clear difference.{also}"
