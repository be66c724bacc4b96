"""Whether a job runs on Spark or on this machine."""

import logging

from batchcredal.errors import UsageError
from batchcredal.executors.spark.session import check_can_start, is_submitted
from batchcredal.job.settings import Job
from batchcredal.sources.open import is_named_as_csv

log = logging.getLogger(__name__)


def wants_spark(job: Job) -> bool:
    if job.runtime.spark_master is None and not is_submitted():
        return False
    if (obstacle := _obstacle(job)) is None:
        check_can_start()
        return True
    if job.runtime.spark_master is not None:
        raise UsageError(f"On Spark, {obstacle}. Change that, or take spark_master out.")
    log.info("This job runs on the driver alone. On Spark, %s.", obstacle)
    return False


def not_parquet(section: str) -> str:
    return f"[{section}] must be Parquet files, which the executors can read"


def _obstacle(job: Job) -> str | None:
    if not job.output.directory:
        return "[output] must be a directory"
    for section, location in {"source": job.source, "labels": job.labels}.items():
        if location and (location.path is None or is_named_as_csv(location)):
            return not_parquet(section)
    return None
