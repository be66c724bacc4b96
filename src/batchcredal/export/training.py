"""`train`: from a labelled table to a model, calibration rows and a job file."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tomli_w
from sklearn.ensemble import RandomForestClassifier

from batchcredal.columns import find_columns
from batchcredal.decide.grid import Indices, Mask
from batchcredal.errors import DataError, UsageError, listed
from batchcredal.export.exporting import export_model
from batchcredal.export.probes import Rows
from batchcredal.job.settings import Location
from batchcredal.model.features import feature_matrix, is_numeric
from batchcredal.model.manifest import ClassValue, Feature
from batchcredal.warehouse.layout import check_names
from batchcredal.workflows.reading import read_table

log = logging.getLogger(__name__)

_MOST_CLASSES = 2000
_JOB_FILE, _MODEL_FOLDER, _CALIBRATION_FILE = "job.toml", "model", "calibration.parquet"

_STARTER_JOB = """\
{header}
# These are the rows that the model learned from, and it is too sure about them.
# Point the source at new rows before you rely on the sets.
[source]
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
class LabelledRows:
    features: pa.Table
    matrix: Rows
    label: str
    classes: list[ClassValue]
    positions: Indices  # each row's class
    left_out: list[str]  # the columns that are not numbers


@dataclass(frozen=True)
class TrainResult:
    job: Path
    features: list[str]
    left_out: list[str]
    classes: list[ClassValue]
    training_rows: int
    calibration_rows: int


def train(
    data: Location,
    label: str,
    key: Sequence[str],
    exclude: Sequence[str],
    directory: Path,
    options: ForestOptions,
    holdout: float,
    replace: bool,
) -> TrainResult:
    check_names(list(key), [])
    taken = [name for name in (_JOB_FILE, _MODEL_FOLDER, _CALIBRATION_FILE) if (directory / name).exists()]
    if taken and not replace:
        raise UsageError(f"{directory} already has {listed(taken)}. Give another folder, or --force to replace them.")
    rows = labelled_rows(data, label, key, exclude)
    held_out = _hold_out(rows.positions, holdout, options.seed)
    labels = np.array(rows.classes)[rows.positions]
    log.info("Training %d trees on %s rows.", options.trees, f"{(~held_out).sum():,}")
    forest = options.forest().fit(rows.matrix[~held_out], labels[~held_out])
    calibration = rows.features.filter(held_out)
    export_model(forest, calibration, directory / _MODEL_FOLDER)
    pq.write_table(calibration.append_column(rows.label, pa.array(labels[held_out])), directory / _CALIBRATION_FILE)
    (directory / _JOB_FILE).write_text(_starter_job(data, rows.label, key, directory), encoding="utf-8")
    return TrainResult(
        job=directory / _JOB_FILE,
        features=rows.features.column_names,
        left_out=rows.left_out,
        classes=rows.classes,
        training_rows=int((~held_out).sum()),
        calibration_rows=int(held_out.sum()),
    )


def labelled_rows(data: Location, label: str, key: Sequence[str], exclude: Sequence[str]) -> LabelledRows:
    """The rows that have a label, with every numeric column but the label and the key as a feature."""
    where = str(data.path or data.database)
    if label.casefold() in [name.casefold() for name in [*key, *exclude]]:
        raise UsageError(f'"{label}" is the label, so it cannot be a key or be excluded.')
    table = read_table(data, [name for name in exclude if name not in key])
    (label,) = find_columns([label], table.column_names, where, "--label")
    key = find_columns(list(dict.fromkeys(key)), table.column_names, where, "--key")
    if key and (repeats := pl.DataFrame(table.select(key)).is_duplicated().sum()):
        raise DataError(f"The key {listed(key)} is not unique in {where}: {repeats:,} rows share theirs. Check --key.")
    table = table.drop_columns(key)
    names = [field.name for field in table.schema if field.name != label and is_numeric(field.type)]
    if not names:
        raise DataError(f"{where} has no column of numbers to learn from. Encode its features as numbers.")
    matrix = feature_matrix([Feature(name=name, type="float32", nullable=True) for name in names], table, where)
    is_labelled = pc.invert(table[label].is_null(nan_is_null=True))
    labelled = table.filter(is_labelled)
    if labelled.num_rows < table.num_rows:
        log.info("%s rows have no label, and are not trained on.", f"{table.num_rows - labelled.num_rows:,}")
    classes, positions = _classes(labelled[label], f'Column "{label}" of {where}')
    left_out = [name for name in table.column_names if name != label and name not in names]
    return LabelledRows(labelled.select(names), matrix[is_labelled.to_numpy()], label, classes, positions, left_out)


def _classes(labels: pa.ChunkedArray, where: str) -> tuple[list[ClassValue], Indices]:
    if pa.types.is_dictionary(labels.type):
        labels = labels.cast(labels.type.value_type)
    if pa.types.is_decimal(labels.type):
        labels = labels.cast(pa.float64())
    if not (is_numeric(labels.type) or pa.types.is_string(labels.type)):
        raise DataError(f"{where} has the type {labels.type}. A label must be text, a whole number or a boolean.")
    classes = labels.unique().sort()
    values = classes.to_pylist()
    is_continuous = any(isinstance(value, float) and not value.is_integer() for value in values)
    if is_continuous or not 2 <= len(values) <= _MOST_CLASSES:
        raise DataError(
            f"{where} has {len(values):,} distinct values ({listed(values, 4)}). A label needs from 2 to "
            f"{_MOST_CLASSES:,} classes, as text, whole numbers or booleans. Check --label."
        )
    return values, pc.index_in(labels, classes).to_numpy().astype(np.intp)


def _hold_out(positions: Indices, share: float, seed: int) -> Mask:
    """The same share of every class, rounded down so that the model sees them all."""
    rng, held_out = np.random.default_rng(seed), np.zeros(len(positions), dtype=bool)
    for position in np.unique(positions):
        rows = np.flatnonzero(positions == position)
        held_out[rng.permutation(rows)[: int(share * len(rows))]] = True
    if not held_out.any():
        raise DataError(f"{len(positions)} labelled rows are too few to hold any out for calibration. Add more.")
    return held_out


def _starter_job(data: Location, label: str, key: Sequence[str], directory: Path) -> str:
    source: dict[str, object] = data.model_dump(exclude_none=True)
    place = "path" if data.path else "database"
    if not Path(given := str(source[place])).is_absolute():
        source[place] = Path(os.path.relpath(given, directory.resolve())).as_posix()
    return _STARTER_JOB.format(
        header=tomli_w.dumps({"name": directory.resolve().name or "job", "model": _MODEL_FOLDER}),
        source=tomli_w.dumps(source | ({"key": list(dict.fromkeys(key))} if key else {})),
        calibration=tomli_w.dumps({"path": _CALIBRATION_FILE, "label": label}),
    )
