"""Choosing, once for each command, whether a job runs on Spark or on this machine."""

import logging

from batchcredal.errors import UsageError
from batchcredal.executors.local import LocalExecutor
from batchcredal.executors.spark.session import check_can_start, is_submitted, not_parquet
from batchcredal.sources.open import reader_for
from batchcredal.steps.executor import Executor
from batchcredal.steps.job_file import JobFile
from batchcredal.storage.urls import is_url

log = logging.getLogger(__name__)


def choose_executor(file: JobFile) -> Executor:
    """Return the job's executor, without starting Spark. The caller must close it.

    A job that sets `spark_master` but cannot run on Spark is refused. Under spark-submit, a job without that setting
    falls back to running on the driver.
    """
    job = file.job
    if job.runtime.spark_master is None and not is_submitted():
        return LocalExecutor(job)
    if (obstacle := _obstacle(file)) is None:
        check_can_start()
        from batchcredal.executors.spark.executor import SparkExecutor  # it needs the `spark` extra

        return SparkExecutor(file)
    if job.runtime.spark_master is not None:
        raise UsageError(f"On Spark, {obstacle}. Change that, or take spark_master out.")
    log.info("This job runs on the driver alone. On Spark, %s.", obstacle)
    return LocalExecutor(job)


def _obstacle(file: JobFile) -> str | None:
    """Return the requirement of Spark that the job does not meet, or None if it meets them all."""
    if not file.job.output.directory:
        return "[output] must be a directory"
    # A directory that is not on S3 is on a disk that every machine shares, and a run's scratch folder is inside it.
    is_scratch_shared = not is_url(file.job.output.directory)
    for section, location in {"source": file.job.source, "labels": file.job.labels}.items():
        reader = None if location is None else reader_for(location, file.folder)
        if reader and not reader.can_split(is_scratch_shared=is_scratch_shared):
            if reader.can_split(is_scratch_shared=True):
                return (
                    f"[output] must be on a shared disk and not on S3, for the executors to read a copy of [{section}]"
                )
            return not_parquet(section)
    return None
