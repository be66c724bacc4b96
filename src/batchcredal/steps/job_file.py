"""A job file, with the model that it names."""

import os
from copy import copy
from functools import cached_property

from batchcredal.db.instance import DuckDb
from batchcredal.errors import TryLaterError
from batchcredal.job.loading import load_job
from batchcredal.job.settings import Job
from batchcredal.model.directory import Model, ModelFiles, read_model, start_model
from batchcredal.model.given import model_of_columns
from batchcredal.partition_names import oldest_first
from batchcredal.sources.open import reader_for
from batchcredal.sources.reader import SourceReader
from batchcredal.storage.paths import path_of


def job_model(job: Job, files: ModelFiles | None) -> Model:
    """Starts a job's model. `files` is None where the job takes its members' probabilities from columns."""
    if files is not None:
        return start_model(files, job.runtime.trees)
    assert job.members is not None
    return model_of_columns(job.members.columns, job.members.classes, job.members.per_column)


class JobFile:
    """A job's settings, and the folder to which its paths are relative. Its model is loaded once, when first needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self.job, self.folder = load_job(path)

    def with_job(self, job: Job) -> JobFile:
        """Return this file as if it held other settings."""
        changed = copy(self)
        changed.job = job
        for name in ("model", "source_reader"):
            vars(changed).pop(name, None)
        return changed

    @cached_property
    def source_reader(self) -> SourceReader:
        return reader_for(self.job.source, self.folder, self.job.source.partition_format)

    @cached_property
    def model(self) -> Model:
        return job_model(self.job, self._read_model())

    def read_model_again(self) -> ModelFiles | None:
        """Read the model's files again, to send them to Spark, and check that the model has not been replaced.

        Keeping the files from the first reading would double the model's memory.
        """
        files = self._read_model()
        if files is not None and files.manifest.model_id != self.model.model_id:
            raise TryLaterError(f"The model in {files.directory} was replaced during the run. Run again.")
        return files

    def partitions(self, db: DuckDb) -> list[str]:
        """The source's partitions, oldest first. Raises TryLaterError while there are none."""
        source = self.job.source
        if found := oldest_first(self.source_reader.partitions(db), source.partition_format):
            return found
        raise TryLaterError(f'"{source.place}" has no partition yet. Check the path, or wait for one.')

    def _read_model(self) -> ModelFiles | None:
        return None if self.job.model is None else read_model(path_of(self.job.model, self.folder))
