"""What every step of a job starts from."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from batchcredal.db.instance import DuckDb, start_duckdb
from batchcredal.errors import TryLaterError, UsageError, explained
from batchcredal.executors.choose import not_parquet, wants_spark
from batchcredal.executors.spark.session import LazySession
from batchcredal.job.loading import load_job
from batchcredal.job.settings import Job
from batchcredal.model.directory import Model, ModelFiles, read_model, start_model
from batchcredal.model.given import model_of_columns
from batchcredal.partition_names import check_partition
from batchcredal.sources.table import SourceTable
from batchcredal.storage.paths import path_of
from batchcredal.store.base import Store
from batchcredal.store.directory.store import DirectoryStore
from batchcredal.store.open import job_store, work_area
from batchcredal.store.workspace import Workspace

Result = TypeVar("Result")


def job_model(job: Job, files: ModelFiles | None) -> Model:
    if files is not None:
        return start_model(files, job.runtime.trees)
    assert job.members is not None
    return model_of_columns(job.members.columns, job.members.classes, job.members.per_column)


class JobFile:
    """A job. Its model and its Spark session are started once, and only when needed. Close it to stop the session."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self.job, self.folder = load_job(path)
        self.is_on_spark, self.spark = False, LazySession(self.job.runtime.spark_master, self.job.name)

    @cached_property
    def model(self) -> Model:
        return job_model(self.job, self._read_model())

    def choose_engine(self) -> "JobFile":
        """Before any step that goes through every row. Refuses a job that asks for Spark, and cannot run there."""
        self.is_on_spark = wants_spark(self.job)
        return self

    def close(self) -> None:
        self.spark.close()

    def read_model_again(self) -> ModelFiles | None:
        """To send to Spark. Keeping the files would double the memory that a model takes."""
        files = self._read_model()
        if files is not None and files.manifest.model_id != self.model.model_id:
            raise TryLaterError(f"The model in {files.directory} was replaced during the run. Run again.")
        return files

    def _read_model(self) -> ModelFiles | None:
        return None if self.job.model is None else read_model(path_of(self.job.model, self.folder))

    @contextmanager
    def opened(self, partition: str | None = None) -> Iterator["JobContext"]:
        """With its temporary files in the system's folder."""
        with start_duckdb(self.job.runtime) as engine:
            yield JobContext(self, engine, partition)

    @contextmanager
    def claimed(self, partition_id: str | None) -> Iterator[tuple["JobContext", Workspace]]:
        """For writing a partition, or with None for the upkeep of them all. It waits for whoever else does so."""
        work = work_area(self.job, self.folder, partition_id or "")
        workspace = work.for_upkeep() if partition_id is None else work.of(partition_id)
        try:
            with (
                workspace.claimed(self.job.runtime.lock_wait),
                start_duckdb(self.job.runtime, workspace.scratch, workspace.copies) as engine,
            ):
                work.sweep()
                yield JobContext(self, engine, partition_id or None), workspace
        except OSError as error:
            raise explained(error) from error


@dataclass(frozen=True)
class JobContext:
    file: JobFile
    engine: DuckDb
    partition: str | None = None

    @property
    def job(self) -> Job:
        return self.file.job

    @property
    def folder(self) -> Path:
        return self.file.folder

    @property
    def model(self) -> Model:
        return self.file.model

    @property
    def store(self) -> Store:
        return job_store(self.job, self.folder, self.engine)

    @property
    def directory(self) -> DirectoryStore:
        if not isinstance(store := self.store, DirectoryStore):
            raise UsageError(f"{store.place} is a DuckDB file. Only a directory under [output] has files of its own.")
        return store

    @property
    def features(self) -> dict[str, bool]:
        """Whether the model takes each as a number."""
        return {feature.name: feature.type == "number" for feature in self.model.features}

    @property
    def numeric_features(self) -> list[str]:
        return [name for name, is_number in self.features.items() if is_number]

    def is_spread(self, table: SourceTable, section: str) -> bool:
        """Whether Spark's executors read a table. A folder may turn out to hold CSV files."""
        if self.file.is_on_spark and table.csv is not None:
            raise UsageError(f"On Spark, {not_parquet(section)}, and {table.name} is CSV.")
        return self.file.is_on_spark

    def over(self, table: SourceTable, section: str, work: Callable[[SourceTable], Result]) -> list[Result]:
        """What `work` gives for each piece of a table. On this machine, it is one piece."""
        if not self.is_spread(table, section):
            return [work(table)]
        from batchcredal.executors.spark.tasks import over_pieces

        return over_pieces(self, table, work)

    def find_features(self, table: SourceTable) -> dict[str, str]:
        return table.find(list(self.features), "the model")


def open_job(path: str | os.PathLike[str], partition: str | None = None) -> AbstractContextManager[JobContext]:
    check_partition(partition)
    return JobFile(path).opened(partition)
