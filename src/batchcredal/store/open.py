"""Chooses the store and the work area for a job, from its `[output]` settings."""

from pathlib import Path

from batchcredal.db.instance import DuckDb
from batchcredal.errors import UsageError
from batchcredal.job.settings import Job
from batchcredal.partition_names import PARTITION_MARK
from batchcredal.sources.listing import would_include
from batchcredal.storage.paths import path_of
from batchcredal.store.base import Store
from batchcredal.store.database import DatabaseStore, database_work_area
from batchcredal.store.directory.store import DirectoryStore, check_is_free, directory_work_area
from batchcredal.store.run_folder import partition_folder
from batchcredal.store.workspace import WorkArea


def job_store(job: Job, folder: Path, db: DuckDb) -> Store:
    if job.output.directory:
        return DirectoryStore(path_of(job.output.directory, folder), job, db)
    return DatabaseStore(folder / job.output.database, job, db)


def work_area(job: Job, folder: Path, partition_id: str = "") -> WorkArea:
    """Returns the work area that holds a job's locks and staged parts.

    It first refuses an output that cannot work, so that the mistake is reported before anything is written.
    """
    path = path_of(job.output.path, folder)
    if "?" in str(path.resolve()):
        raise UsageError(f'DuckDB cannot write under a path with "?" in it, as {path.resolve()} has. Use another.')
    if not job.output.directory:
        return database_work_area(folder / job.output.database, job)
    # This call refuses a partition whose name is too long for a folder.
    partition_folder(partition_id)
    check_is_free(path)
    for location in (job.source, job.calibration, job.labels):
        if location is not None and location.path is not None:
            pattern = path_of(location.path.replace(PARTITION_MARK, "*"), folder)
            # These two paths stand for the store's files: one of a small table, and one in a run's folder.
            if any(would_include(pattern, path / file) for file in ("runs/a.parquet", "coverage/run_id=1/a.parquet")):
                raise UsageError(f'The results in {path} would become part of "{location.path}". Move them elsewhere.')
    return directory_work_area(path.resolve(), job)
