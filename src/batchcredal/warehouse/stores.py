"""Which store a job has."""

from pathlib import Path

from batchcredal.errors import UsageError
from batchcredal.job.settings import Job
from batchcredal.warehouse.database_store import DatabaseStore
from batchcredal.warehouse.directory_store import DirectoryStore
from batchcredal.warehouse.engine import Engine
from batchcredal.warehouse.files import PARTITION_MARK, would_include
from batchcredal.warehouse.store import Store


def job_store(job: Job, folder: Path, engine: Engine) -> Store:
    return _kind(job)(folder / job.output.place, job, engine)


def work_folder(job: Job, folder: Path, partition_id: str = "") -> Path:
    """For the locks and the staged parts. Refuses an output that cannot work, before anything is written."""
    place = folder / job.output.place
    if "?" in str(place.resolve()):
        raise UsageError(f'DuckDB cannot write under a path with "?" in it, as {place.resolve()} has. Use another.')
    work = _kind(job).work_folder(place, job, partition_id)
    for location in (job.source, job.calibration, job.labels) if job.output.directory else ():
        if location is not None and location.path is not None:
            pattern = str(folder / location.path).replace(PARTITION_MARK, "*")
            if any(would_include(pattern, place / file) for file in ("runs/a.parquet", "coverage/run_id=1/a.parquet")):
                raise UsageError(f'The results in {place} would become part of "{location.path}". Move them elsewhere.')
    return work


def _kind(job: Job) -> type[Store]:
    return DirectoryStore if job.output.directory else DatabaseStore
