"""What every step of a job starts from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from batchcredal.job.loading import load_job
from batchcredal.job.settings import Job
from batchcredal.model.directory import Model, load_model
from batchcredal.model.given import model_of_columns
from batchcredal.warehouse.engine import Engine, start_engine
from batchcredal.warehouse.sources import SourceTable
from batchcredal.warehouse.store import Store


@dataclass
class JobContext:
    job: Job
    folder: Path
    engine: Engine
    partition: str | None = None

    @cached_property
    def model(self) -> Model:
        if members := self.job.members:
            return model_of_columns(members.columns, members.classes, members.per_column)
        return load_model(self.folder / str(self.job.model))

    @property
    def store(self) -> Store:
        output = self.job.output
        return Store(self.folder / output.database, output.schema_name, self.job.name, self.engine)

    @property
    def numeric_features(self) -> list[str]:
        return [feature.name for feature in self.model.features if feature.type == "number"]

    def find_features(self, table: SourceTable) -> dict[str, str]:
        return table.find([feature.name for feature in self.model.features], "the model")


@contextmanager
def open_job(path: str | os.PathLike[str]) -> Iterator[JobContext]:
    """For steps that write nothing."""
    job, folder = load_job(path)
    with start_engine(job.runtime) as engine:
        yield JobContext(job, folder, engine)
