"""What every step of a job starts from."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from batchcredal.errors import explained
from batchcredal.job.loading import load_job
from batchcredal.job.settings import Job
from batchcredal.model.directory import Model, load_model
from batchcredal.model.given import model_of_columns
from batchcredal.storage.places import place_of
from batchcredal.warehouse.engine import Engine, start_engine
from batchcredal.warehouse.source_table import SourceTable
from batchcredal.warehouse.store import Store
from batchcredal.warehouse.stores import job_store, work_area
from batchcredal.warehouse.workspace import Workspace


class JobFile:
    """A job, with its model loaded once and only when needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.job, self.folder = load_job(path)

    @cached_property
    def model(self) -> Model:
        if members := self.job.members:
            return model_of_columns(members.columns, members.classes, members.per_column)
        return load_model(place_of(str(self.job.model), self.folder), self.job.runtime.trees)

    @contextmanager
    def opened(self, partition: str | None = None) -> Iterator["JobContext"]:
        """With its temporary files in the system's folder."""
        with start_engine(self.job.runtime) as engine:
            yield JobContext(self, engine, partition)

    @contextmanager
    def claimed(self, partition_id: str | None) -> Iterator[tuple["JobContext", Workspace]]:
        """For writing a partition, or with None for the upkeep of them all. It waits for whoever else does so."""
        work = work_area(self.job, self.folder, partition_id or "")
        workspace = work.for_upkeep() if partition_id is None else work.of(partition_id)
        try:
            with (
                workspace.claimed(self.job.runtime.lock_wait),
                start_engine(self.job.runtime, workspace.scratch, workspace.copies) as engine,
            ):
                work.sweep()
                yield JobContext(self, engine, partition_id or None), workspace
        except OSError as error:
            raise explained(error) from error


@dataclass(frozen=True)
class JobContext:
    file: JobFile
    engine: Engine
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
    def features(self) -> dict[str, bool]:
        """Whether the model takes each as a number."""
        return {feature.name: feature.type == "number" for feature in self.model.features}

    @property
    def numeric_features(self) -> list[str]:
        return [name for name, is_number in self.features.items() if is_number]

    def find_features(self, table: SourceTable) -> dict[str, str]:
        return table.find(list(self.features), "the model")


def open_job(path: str | os.PathLike[str]) -> AbstractContextManager[JobContext]:
    return JobFile(path).opened()
