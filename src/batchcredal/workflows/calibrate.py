"""`calibrate`: computing a job's calibration, and measuring what sets to expect from it. It writes nothing."""

import os
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.decide.grid import Indices
from batchcredal.decide.metrics import measure
from batchcredal.errors import UsageError
from batchcredal.job.settings import Automation
from batchcredal.model.classes import Classes
from batchcredal.scorer.automation import Candidates, automation_table
from batchcredal.scorer.compare import compare_rules, tally_answers
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.from_settings import credal_method
from batchcredal.steps.calibration import job_scorer
from batchcredal.steps.context import open_job
from batchcredal.threads import map_in_order
from batchcredal.vocabulary import DISTANCES

# Distances and rules are compared on a sample of at most this many calibration rows.
_COMPARED_ROWS = 2000
# The share that could be automated is shown at each of these error rates.
_ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class Review:
    calibration_id: str
    discard: float
    aim: str | None  # what the discard was tuned for
    thresholds: pl.DataFrame
    automation: pl.DataFrame  # by class
    automation_by_error: pl.DataFrame  # by class and max_error
    expected: pl.DataFrame  # by method
    comparison: pl.DataFrame | None  # by distance and rule


def review_calibration(path: str | os.PathLike[str], partition: str | None, *, compare: bool) -> Review:
    with open_job(path, partition) as context:
        job = context.job
        classes = context.file.model.classes
        if (table := context.calibration_rows) is None:
            raise UsageError(f"{path} has no [calibration] section. Add one that locates labelled, held-out rows.")
        credits = credal_method(job.credal, classes).credits
        tallies: list[pl.DataFrame] = []
        candidates: list[Candidates] = []

        def measure_block(block: Decisions, labels: Indices) -> None:
            tallies.append(tally_answers(block, labels, credits))
            candidates.append(Candidates.of(block, labels))

        scorer = job_scorer(job, context.file.model, table, context.history(), measure_block)
        assert scorer.calibration is not None
        # The sample is drawn from the whole table, with a fixed seed so that it is the same every time.
        row_count = scorer.calibration.tuning["labelled"][0].as_py()
        sampled = np.sort(np.random.default_rng(0).choice(row_count, min(row_count, _COMPARED_ROWS), replace=False))
        sample_rows = []
        sample_labels: list[Indices] = []
        for chunk in table.chunks():
            labels = classes.positions(chunk.carried[0], table.name)
            is_sampled = np.isin(np.arange(len(labels)) + chunk.first_row, sampled)
            sample_rows.append(chunk.features.filter(is_sampled))
            sample_labels.append(labels[is_sampled])

    comparison = None
    if compare:
        rows = pa.Table.from_batches(sample_rows)
        labels = np.concatenate(sample_labels)
        distances = dict.fromkeys([*DISTANCES, job.credal.distance])
        by_distance = map_in_order(
            lambda d: compare_rules(scorer, d, rows, labels, table.name), distances, job.runtime.threads
        )
        is_the_jobs = (pl.col("distance") == job.credal.distance) & (pl.col("rule") == job.credal.rule)
        comparison = pl.concat(by_distance).with_columns(in_use=is_the_jobs)
    return Review(
        calibration_id=table.calibration_id,
        discard=scorer.discard,
        aim=job.credal.tune if job.credal.discard == "auto" else None,
        thresholds=pl.DataFrame(scorer.calibration.thresholds),
        automation=pl.DataFrame(scorer.calibration.automation),
        automation_by_error=_automation_by_error(Candidates.joined(candidates), classes, job.automation),
        expected=measure(pl.concat(tallies), by=["method"]).drop("scored"),
        comparison=comparison,
    )


def _automation_by_error(candidates: Candidates, classes: Classes, settings: Automation) -> pl.DataFrame:
    """Return the table `automation` as it would be at each of the usual error rates, and at the job's own."""
    rates = sorted({*_ERROR_RATES, settings.max_error} - {0})
    tables = [automation_table(candidates, classes, [rate] * len(classes), settings.confidence) for rate in rates]
    return pl.DataFrame(pa.concat_tables(tables))
