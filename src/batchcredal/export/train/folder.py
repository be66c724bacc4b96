"""The folder that `train` writes, in which the model and its held-out rows always belong together."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.errors import UsageError, listed
from batchcredal.export.exporting import export_model
from batchcredal.job.locations import Location
from batchcredal.model.directory import check_destination, read_model, save_model
from batchcredal.model.manifest import MANIFEST_FILE
from batchcredal.sources.listing import would_include
from batchcredal.storage.atomic import flush
from batchcredal.storage.paths import path_of

JOB_FILE = "job.toml"
MODEL_FOLDER = "model"
CALIBRATION_FILE = "calibration.parquet"
TEST_FILE = "test_rows.parquet"  # and not test.parquet, which is often the name of a user's own file
_HELD_OUT_FILES = (CALIBRATION_FILE, TEST_FILE)


def check_folder(directory: Path, inputs: Sequence[Location], replace: bool) -> None:
    """Refuse a folder that `train` cannot use, before any time is spent on training."""
    for path in filter(None, (location.path for location in inputs)):
        if any(would_include(path_of(path), directory / name) for name in (JOB_FILE, *_HELD_OUT_FILES)):
            raise UsageError(f'What is written to {directory} would become part of "{path}". Give another folder.')
    taken = [name for name in (JOB_FILE, MODEL_FOLDER, *_HELD_OUT_FILES) if (directory / name).exists()]
    if taken and not replace:
        raise UsageError(
            f"{directory} already has {listed(taken)}. Give another folder, or --force to replace the model and its "
            "calibration and test rows. A job file is always kept."
        )
    for file in (directory / name for name in _HELD_OUT_FILES):
        if file.is_dir():
            raise UsageError(f"{file} is a folder, where `train` would write a file. Move it, or give another folder.")
    check_destination(directory / MODEL_FOLDER)


def write_model_and_rows(
    directory: Path, estimator: Any, sample: pa.Table, calibration: pa.Table, test: pa.Table
) -> None:
    """Export a model and write its held-out rows, in place of any earlier ones.

    Each model may have learned from the other's held-out rows, so the two must never meet. Everything is therefore
    written aside first, and the folder has no held-out rows while its model changes. If the process is killed in that
    moment, a job stops for want of them.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".train-") as aside:
        new = Path(aside, "new")
        old = Path(aside, "old")
        old.mkdir()
        export_model(estimator, sample, new / MODEL_FOLDER)
        model = read_model(new / MODEL_FOLDER)
        pq.write_table(calibration, new / CALIBRATION_FILE)
        pq.write_table(test, new / TEST_FILE)
        flush(*(new / name for name in _HELD_OUT_FILES))
        try:
            _move_rows(directory, old)
            flush(directory)
            save_model(directory / MODEL_FOLDER, model.manifest, model.graphs)
        finally:
            _move_rows(new if _manifest_in(directory) == _manifest_in(new) else old, directory)


def _move_rows(source: Path, target: Path) -> None:
    for name in _HELD_OUT_FILES:
        if (source / name).exists():
            (source / name).replace(target / name)


def _manifest_in(directory: Path) -> bytes | None:
    file = directory / MODEL_FOLDER / MANIFEST_FILE
    return file.read_bytes() if file.exists() else None
