"""A scorer on its way to Spark's workers. The model is sent once, and each Python worker loads it once."""

from dataclasses import dataclass

from pyspark import Broadcast

from batchcredal.job.settings import Job
from batchcredal.model.directory import Model, ModelFiles
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.steps.job_file import job_model

_loaded: dict[tuple[str, str], Model] = {}  # a worker outlives its tasks, and keeps the last model


@dataclass(frozen=True)
class ShippedScorer:
    job: Job
    model_id: str
    files: Broadcast[ModelFiles | None]
    calibration: Calibration | None

    @property
    def is_loaded(self) -> bool:
        return (self.model_id, self.job.runtime.trees) in _loaded

    def scorer(self) -> ChunkScorer:
        """On a worker."""
        name = self.model_id, self.job.runtime.trees
        if not self.is_loaded:
            _loaded.clear()
            _loaded[name] = job_model(self.job, self.files.value)
        return ChunkScorer(_loaded[name], self.job.credal, self.job.conformal, self.calibration)
