"""`train`: from a labelled table to a model, calibration rows and a job file."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import tomli_w
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OrdinalEncoder

from batchcredal.decide.grid import Indices, Mask
from batchcredal.errors import DataError, UsageError, listed
from batchcredal.export.exporting import export_model
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.job.loading import load_job
from batchcredal.job.settings import Location
from batchcredal.sources.listing import would_include
from batchcredal.storage.atomic import replace_text
from batchcredal.storage.paths import path_of
from batchcredal.storage.urls import S3_SCHEME
from batchcredal.store.schema.layout import check_names

log = logging.getLogger(__name__)

_JOB_FILE = "job.toml"
_MODEL_FOLDER = "model"
_CALIBRATION_FILE = "calibration.parquet"

_STARTER_JOB = """\
{header}
# These are the rows that the model learned from, and it is too sure about them.
# Point the source at new rows before you rely on the sets.
{source}
[calibration]
{calibration}
[credal]
discard = "auto"

[conformal]
coverage = 0.9

[output]
database = "scores.duckdb"
"""


@dataclass(frozen=True)
class ForestOptions:
    trees: int = 100
    min_samples_leaf: int = 1
    seed: int = 0

    def forest(self) -> RandomForestClassifier:
        return RandomForestClassifier(
            self.trees, min_samples_leaf=self.min_samples_leaf, random_state=self.seed, n_jobs=-1
        )


@dataclass(frozen=True)
class TrainResult:
    job: Path
    training_rows: int
    calibration_rows: int


def check_destination(directory: Path, data: Location, key: Sequence[str], replace: bool) -> None:
    """Refuse a folder or a key that `train` cannot use, before any time is spent on training."""
    check_names(key)
    if data.path and any(
        would_include(path_of(data.path), directory / name) for name in (_JOB_FILE, _CALIBRATION_FILE)
    ):
        raise UsageError(f'What is written to {directory} would become part of "{data.path}". Give another folder.')
    taken = [name for name in (_JOB_FILE, _MODEL_FOLDER, _CALIBRATION_FILE) if (directory / name).exists()]
    if taken and not replace:
        raise UsageError(
            f"{directory} already has {listed(taken)}. Give another folder, or --force to replace the model and its "
            "calibration rows. A job file is always kept."
        )


def train(rows: LabelledRows, directory: Path, options: ForestOptions, holdout: float) -> TrainResult:
    """Fit a forest, and write the model, the held-out calibration rows and a starter job file to a folder."""
    held_out = _hold_out(rows.positions, holdout, options.seed)
    labels = np.array(rows.classes)[rows.positions]
    log.info("Training %d trees on %s rows.", options.trees, f"{(~held_out).sum():,}")
    forest = options.forest().fit(rows.matrix[~held_out], labels[~held_out])
    features = rows.features.filter(held_out)
    calibration = features.append_column(rows.label, pa.array(labels[held_out]))
    for name in rows.keys.column_names:  # A job recognises these rows in its source by their keys.
        if name.casefold() not in map(str.casefold, calibration.column_names):
            calibration = calibration.append_column(name, rows.keys[name].filter(held_out))
    directory.mkdir(parents=True, exist_ok=True)
    # The new model may have learned from the old calibration rows, so a full disk must not leave the two together.
    with tempfile.TemporaryDirectory(dir=directory, prefix=".train-") as aside:
        pq.write_table(calibration, Path(aside, _CALIBRATION_FILE))
        export_model(_behind_encoders(forest, rows), features, directory / _MODEL_FOLDER)
        Path(aside, _CALIBRATION_FILE).replace(directory / _CALIBRATION_FILE)
    job = directory / _JOB_FILE
    if job.exists():
        _say_job_is_kept(job, rows.label)
    else:
        replace_text(job, _starter_job(rows, directory))
    return TrainResult(job, int((~held_out).sum()), int(held_out.sum()))


def _say_job_is_kept(file: Path, label: str) -> None:
    """Log that the existing job file is kept, and warn if it does not use the new model or calibration rows."""
    log.info("%s is kept as it is. For a new starter job, remove it and train again.", file)
    try:
        job, folder = load_job(file)
    except UsageError as error:
        log.warning("%s", error)
        return

    def names(path: str | None, written: str) -> bool:
        return path is not None and path_of(path, folder).resolve() == (folder / written).resolve()

    rows = job.calibration
    if not names(job.model, _MODEL_FOLDER):
        log.warning('It does not use the new model. To do so, set model = "%s".', _MODEL_FOLDER)
    elif rows is not None and not (names(rows.path, _CALIBRATION_FILE) and rows.label.casefold() == label.casefold()):
        log.warning(
            'It does not use the new calibration rows, which have path = "%s" and label = "%s". Other rows keep the '
            "promise only if the new model was not trained on them.",
            _CALIBRATION_FILE,
            label,
        )


def _behind_encoders(forest: RandomForestClassifier, rows: LabelledRows) -> Any:
    """Put the forest in a pipeline that encodes its categories, if it has any.

    The forest was fitted on each category's position. The encoders give it those positions, and keep the columns in
    their original order.
    """
    if not rows.categories:
        return forest
    steps = []
    example = {}
    for number, name in enumerate(rows.features.column_names):
        known = rows.categories.get(name)
        steps.append((str(number), OrdinalEncoder(categories=[[*known, np.nan]]) if known else "passthrough", [name]))
        example[name] = pd.Series(known[:1], dtype=object) if known else [0.0]
    return Pipeline([("encode", ColumnTransformer(steps).fit(pd.DataFrame(example))), ("forest", forest)])


def _hold_out(positions: Indices, share: float, seed: int) -> Mask:
    """Return a mask of the rows to keep for calibration, with the same share of every class.

    Each class's count is rounded down, so that the model is trained on every class.
    """
    rng = np.random.default_rng(seed)
    held_out = np.zeros(len(positions), dtype=bool)
    for position in np.unique(positions):
        rows = np.flatnonzero(positions == position)
        held_out[rng.permutation(rows)[: int(share * len(rows))]] = True
    if not held_out.any():
        raise DataError(f"{len(positions)} labelled rows are too few to hold any out for calibration. Add more.")
    return held_out


def _starter_job(rows: LabelledRows, directory: Path) -> str:
    source: dict[str, object] = rows.location.model_dump(exclude_none=True)
    setting = "path" if rows.location.path else "database"
    if not Path(given := str(source[setting])).is_absolute() and not given.startswith(S3_SCHEME):
        source[setting] = Path(os.path.relpath(given, directory.resolve())).as_posix()
    return _STARTER_JOB.format(
        header=tomli_w.dumps({"name": directory.resolve().name or "job", "model": _MODEL_FOLDER}),
        source=tomli_w.dumps({"source": source | ({"key": rows.key} if rows.key else {})}),
        calibration=tomli_w.dumps({"path": _CALIBRATION_FILE, "label": rows.label}),
    )
