"""The job file that `train` writes, and its checks of a source to score and of a job file that it keeps."""

import logging
import os
import re
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from batchcredal.columns import column_names
from batchcredal.db.instance import start_duckdb
from batchcredal.errors import UsageError, listed
from batchcredal.export.train.folder import CALIBRATION_FILE, JOB_FILE, MODEL_FOLDER, TEST_FILE
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.job.addresses import Address
from batchcredal.job.loading import load_job
from batchcredal.job.locations import Location, Source
from batchcredal.job.settings import Job, Runtime
from batchcredal.job.variables import escaped
from batchcredal.model.classes import Classes
from batchcredal.model.features import Binder
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.open import reader_for
from batchcredal.sources.reader import InputMissingError
from batchcredal.steps.bind_source import SourceColumns
from batchcredal.storage.atomic import replace_text
from batchcredal.storage.paths import path_of
from batchcredal.storage.urls import S3_SCHEME
from batchcredal.store.schema.layout import CLASS_TYPES

log = logging.getLogger(__name__)

_STARTER_JOB = """\
{header}
{source}
[calibration]
{calibration}
[credal]
discard = "auto"

[conformal]
coverage = 0.9

[output]
database = "scores.duckdb"
{runtime}"""

_TEST_SOURCE = """\
# These are the test rows, which the model was neither trained nor calibrated on.
# To score your own rows, change [source] and its key, change or remove [labels], and name a new database in [output].
{source}
{labels}"""

# Beside graphs of more bytes than this, the compiled walk would take a job on a large source over 1 GB.
_LARGE_MODEL_BYTES = 6 * 10**6
_RUNTIME_FOR_A_LARGE_MODEL = """
# This model is large. Without this setting, the compiled walk scores it sooner, but with some 300 MB more memory.
[runtime]
trees = "onnxruntime"
"""

_PASSWORD = re.compile(r"://[^/@]*:[^/@]*@|[?&]\w*(password|secret|key|token)=", re.IGNORECASE)  # in a URI

_TOO_SURE = "the model was trained on most of those rows, so its answers for them look better than they are"


def check_can_be_scored(location: Location, rows: LabelledRows) -> None:
    """Refuse a source that lacks the key or a feature. Of a source with partitions, one is checked."""
    source = Source(**dict(location), key=[] if rows.is_key_made else rows.key)
    is_number = {feature.name: feature.type == "number" for feature in rows.features}
    columns = SourceColumns(source, is_number, CLASS_TYPES[Classes(rows.classes).type])
    reader = reader_for(location, Path())
    with start_duckdb(Runtime.model_validate({})) as db:
        partition = max(reader.partitions(db), default=None) if reader.picks_partition else None
        if reader.picks_partition and partition is None:
            log.warning("No partition of %s has arrived yet, so its columns were not checked.", location.place)
            return
        try:
            with (
                reader.open(db, partition, ColumnUses(features=rows.features, key=source.key, most_rows=1)) as table,
                closing(columns.bind(table).selection.chunks(1)) as chunks,
            ):
                if first := next(chunks, None):
                    Binder(rows.features, np.float32).columns(first.features.schema, table.name)
        except InputMissingError as error:
            raise UsageError(f"{error.absence} Check the {error.setting} of --score.") from error
    if _is_same_table(location, Path(), rows.location):
        log.warning("--score names the training table: %s.", _TOO_SURE)


def write_job(directory: Path, rows: LabelledRows, score: Location | None) -> None:
    """Write a job that scores `score`, or else the test rows. An existing job file is kept, and checked."""
    file = directory / JOB_FILE
    if not file.exists():
        replace_text(file, _starter_job(directory, rows, score))
        return
    log.info("%s is kept as it is. For a new starter job, remove it and train again.", file)
    try:
        job, folder = load_job(file)
    except UsageError as error:
        log.warning("%s", error)
        return
    _check_kept_model(job, folder, rows.label)
    _check_kept_source(job, folder, rows, score)


def _starter_job(directory: Path, rows: LabelledRows, score: Location | None) -> str:
    if score is None:
        source = _TEST_SOURCE.format(
            source=_toml({"source": {"path": TEST_FILE, "key": rows.key}}),
            labels=_toml({"labels": {"path": TEST_FILE, "label": rows.label}}),
        )
    else:
        source = _source_section(score, [] if rows.is_key_made else rows.key, directory)
    model_bytes = sum(graph.stat().st_size for graph in (directory / MODEL_FOLDER).glob("*.onnx"))
    return _STARTER_JOB.format(
        runtime=_RUNTIME_FOR_A_LARGE_MODEL if model_bytes > _LARGE_MODEL_BYTES else "",
        header=_toml({"name": directory.resolve().name or "job", "model": MODEL_FOLDER}),
        source=source,
        calibration=_toml({"path": CALIBRATION_FILE, "label": rows.label}),
    )


def _source_section(location: Location, key: list[str], directory: Path) -> str:
    """Return `[source]` for a location of the command line, as a job file in `directory` must give it."""
    settings = location.model_dump(exclude_none=True) | ({"key": key} if key else {})
    if isinstance(location.database, Address):
        if _PASSWORD.search(location.database.secret()):
            log.warning("The job file holds no password. Before it runs, set WAREHOUSE to the URI of --score.")
            del settings["database"]
            return '[source]\ndatabase = "${WAREHOUSE}"\n' + _toml(settings)
        settings["database"] = location.database.secret()  # This is the URI with its user, and is no secret.
    elif location.is_at_a_path and not (Path(location.place).is_absolute() or location.place.startswith(S3_SCHEME)):
        relative = Path(os.path.relpath(location.place, directory.resolve())).as_posix()
        settings["path" if location.path else "database"] = relative
    return _toml({"source": settings})


def _toml(settings: dict[str, Any]) -> str:
    return escaped(tomli_w.dumps(settings))


def _check_kept_model(job: Job, folder: Path, label: str) -> None:
    """Warn if a kept job does not use the new model or its calibration rows."""
    rows = job.calibration
    if not _names(job.model, folder, MODEL_FOLDER):
        log.warning('It does not use the new model. To do so, set model = "%s".', MODEL_FOLDER)
    elif rows and not (_names(rows.path, folder, CALIBRATION_FILE) and rows.label.casefold() == label.casefold()):
        log.warning(
            'It does not use the new calibration rows, which have path = "%s" and label = "%s". Other rows keep the '
            "promise only if the new model was not trained on them.",
            CALIBRATION_FILE,
            label,
        )


def _check_kept_source(job: Job, folder: Path, rows: LabelledRows, score: Location | None) -> None:
    """Warn if a kept job scores the training table, or cannot score what a new job would."""
    if score is not None and not _is_same_table(job.source, folder, score):
        log.warning("It does not score %s. To do so, change its [source].", score.place)
    if _is_same_table(job.source, folder, rows.location):
        log.warning('It scores the training table: %s. Point [source] at new rows, or at "%s".', _TOO_SURE, TEST_FILE)
    elif _names(job.source.path, folder, TEST_FILE) and not all(map(column_names(rows.key).get, job.source.key)):
        log.warning("The test rows now have the key %s. Set that under [source].", listed(rows.key))


def _names(path: str | None, folder: Path, written: str) -> bool:
    """Return whether a path in a job file names something that `train` wrote to the job's folder."""
    return path is not None and path_of(path, folder).resolve() == (folder / written).resolve()


def _is_same_table(location: Location, folder: Path, given: Location) -> bool:
    """Return whether a location that is relative to `folder` is one that the command line gave."""
    if location.is_at_a_path and given.is_at_a_path:
        is_same_place = path_of(location.place, folder).resolve() == path_of(given.place).resolve()
    else:
        is_same_place = location.place == given.place
    is_same_name = (location.table or "").casefold() == (given.table or "").casefold()
    return is_same_place and is_same_name and location.query == given.query
