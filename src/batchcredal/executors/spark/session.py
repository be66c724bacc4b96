"""Finding or starting the Spark session."""

import logging
import os
import shutil
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING

from batchcredal.errors import TryLaterError, UsageError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

log = logging.getLogger(__name__)

# A cluster on this machine has no reason to listen beyond it.
_ON_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}


def is_submitted() -> bool:
    """Whether spark-submit has started this program, and the program has a session."""
    return "PYSPARK_GATEWAY_PORT" in os.environ and _running_session() is not None


@dataclass
class _Started:
    """The session that was started here, which threads may share."""

    session: SparkSession | None = None
    users: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)


_started = _Started()


@contextmanager
def spark_session(master: str | None, name: str) -> Iterator[SparkSession]:
    """Yield the program's running Spark session, or start one on `master` if there is none.

    A session that is started here is stopped when its last user leaves.
    """
    with _started.lock:
        if (session := _running_session()) is None:
            assert master is not None
            session = _started.session = _start(master, name)
        elif master not in (None, running_on := session.sparkContext.master):
            log.info("Using this program's Spark session, on %s, in place of spark_master.", running_on)
        _started.users += 1
    try:
        yield session
    finally:
        with _started.lock:
            _started.users -= 1
            if not _started.users and _started.session is not None:
                _started.session.stop()
                _started.session = None


@contextmanager
def without_pandas_warning() -> Iterator[None]:
    """Silence PySpark's warning about the version of pandas, since no data here passes through pandas."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
        yield


def not_parquet(section: str) -> str:
    return f"[{section}] must be Parquet files, which the executors can read"


def java_cause(error: str) -> str:
    """The line of py4j's message that quotes Java's exception, or else all of it."""
    return next((line for line in error.split("\n") if line.startswith(": ")), error).lstrip(": ")


def check_can_start() -> None:
    if _running_session() is not None:
        return
    if find_spec("pyspark") is None:
        raise UsageError("spark_master needs the `spark` extra. Install it, or take the setting out.")
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise UsageError("Spark needs Java 17 or later. Install it, or set JAVA_HOME.")


def _running_session() -> SparkSession | None:
    if "pyspark" not in sys.modules:
        return None
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    return SparkSession.builder.getOrCreate() if SparkContext._active_spark_context else None


def _start(master: str, name: str) -> SparkSession:
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(master).appName(f"batchcredal {name}")
    builder = builder.config(map={"spark.ui.showConsoleProgress": "false", "spark.log.level": "FATAL"})
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config(map=dict(_ON_LOOPBACK))
    log.info("Starting Spark on %s.", master)
    handler = signal.getsignal(signal.SIGINT)
    try:
        with without_pandas_warning():
            return builder.getOrCreate()
    except (Py4JError, PySparkException) as error:
        if "stopped SparkContext" in str(error) or "MetricsSystem" in str(error):
            raise TryLaterError(f"Spark's master at {master} did not answer. Check it, and run again.") from error
        raise UsageError(
            f"Spark did not start: {java_cause(str(error)).rstrip('.')}. Check spark_master, and Java."
        ) from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)  # Spark replaces the Ctrl-C handler as it starts
