"""`train`: from a labelled table to a model, its held-out rows and a job file."""

import logging
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from batchcredal.decide.grid import Indices
from batchcredal.errors import DataError, listed
from batchcredal.export.train.candidates import Candidate, Progress
from batchcredal.export.train.comparison import Compared, choose, validation_of
from batchcredal.export.train.encoding import Encoding
from batchcredal.export.train.folder import JOB_FILE, write_model_and_rows
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.export.train.splitting import Splitter
from batchcredal.export.train.starter_job import check_can_be_scored, write_job
from batchcredal.export.train.suspect_columns import warn_of_giveaways
from batchcredal.job.locations import Location

log = logging.getLogger(__name__)

# The test rows' share of the rows that are not held out for calibration.
_TEST_SHARE = 0.2
# The test rows of a few large groups are not thinned to fewer than this, which would leave nothing to report on.
_LEAST_TEST_ROWS = 200
# The export is checked against the fitted model on this many calibration rows, besides the rows that it makes up.
_CHECKED_ROWS = 2000
_SECONDS_BETWEEN_PROGRESS = 10


@dataclass(frozen=True)
class TrainResult:
    job: Path
    split: str
    group: list[str]
    time: str | None
    training_rows: int
    calibration_rows: int
    test_rows: int
    unused_rows: int
    comparison: list[Compared]
    model: str


def train(
    rows: LabelledRows,
    splitter: Splitter,
    candidates: Sequence[Candidate],
    directory: Path,
    *,
    score: Location | None,
    holdout: float,
    seed: int,
) -> TrainResult:
    """Fit the best of the candidates, and write it to a folder with its held-out rows and a starter job."""
    if score is not None:
        check_can_be_scored(score, rows)
    rng = np.random.default_rng(seed)
    training, calibration, test = _split(rows, splitter, holdout, rng)
    validation = validation_of(splitter, training, rng)
    warn_of_giveaways(rows, validation)
    with warnings.catch_warnings():
        # scikit-learn suspects a regression where classes have few rows each, but the label was checked already.
        warnings.filterwarnings("ignore", "The number of unique classes")
        chosen, comparison = choose(candidates, rows, validation, seed)
        name, estimator = _fit(chosen, rows, training)
    log.info("Exporting the model, and checking it against the fitted one.")
    sample = rows.table.select(rows.feature_names).take(calibration[:_CHECKED_ROWS])
    write_model_and_rows(directory, estimator, sample, _held_out(rows, calibration), _held_out(rows, test))
    write_job(directory, rows, score)
    return TrainResult(
        job=directory / JOB_FILE,
        split=splitter.describe(),
        group=splitter.group_columns,
        time=splitter.time_column,
        training_rows=len(training),
        calibration_rows=len(calibration),
        test_rows=len(test),
        unused_rows=len(rows.positions) - len(training) - len(calibration) - len(test),
        comparison=comparison,
        model=name,
    )


def _split(rows: LabelledRows, splitter: Splitter, holdout: float, rng: np.random.Generator) -> list[Indices]:
    """Return the training, calibration and test rows. Refuse a table that is too small to have all three."""
    row_count = len(rows.positions)
    parts = splitter.split(np.arange(row_count), [holdout, _TEST_SHARE * (1 - holdout)], rng)
    if not all(map(len, parts)):
        seen = f"{row_count:,} labelled rows"
        if splitter.times is not None:
            seen += f' at {splitter.times.max() + 1:,} times of "{splitter.time_column}"'
        if splitter.group_columns:
            seen += f" in {splitter.groups.max() + 1:,} groups of {listed(splitter.group_columns)}"
        raise DataError(f"{seen} are too few to hold any out for both calibration and testing. Add more.")
    training, calibration, test = parts
    if splitter.times is not None:
        late = training[splitter.times[training] >= splitter.times[calibration].min()]
        if len(late):
            log.warning("Some classes have no early rows, so %d of the later rows are trained on.", len(late))
    # A report's intervals and a run's alerts take rows to be independent, which those of one group are not.
    return [training, calibration, splitter.thinned(test, _LEAST_TEST_ROWS, rng)]


def _fit(candidate: Candidate, rows: LabelledRows, training: Indices) -> tuple[str, Any]:
    """Fit a model on all the training rows, and return its name and the estimator to export."""
    encoding = Encoding(rows, training)
    positions = rows.positions[training]
    bounded = candidate.bounded(encoding.matrix, positions, len(rows.classes))
    if bounded != candidate:
        log.info("The trees' leaves are limited, to bound the model's memory. Fewer --trees may have more each.")
    log.info("Training on %s rows: %s.", f"{len(training):,}", bounded.name)
    return bounded.name, encoding.exportable(bounded.fit(encoding.matrix, positions, _logged_progress()))


def _logged_progress() -> Progress:
    last_time = time.monotonic()

    def report(done: int, total: int) -> None:
        nonlocal last_time
        if time.monotonic() - last_time >= _SECONDS_BETWEEN_PROGRESS:
            log.info("Fitted %d of %d members.", done, total)
            last_time = time.monotonic()

    return report


def _held_out(rows: LabelledRows, part: Indices) -> pa.Table:
    """Return rows with their features and label. They also keep their key, by which a job recognises them."""
    names = dict.fromkeys([*rows.key, *rows.group, *filter(None, [rows.time]), *rows.feature_names])
    labels = pa.array(rows.classes).take(rows.positions[part])
    return rows.table.select(list(names)).take(part).append_column(rows.label, labels)
