"""Sending a scorer to Spark's executors. The model is broadcast once, and each Python worker loads it once."""

from dataclasses import dataclass

from pyspark import Broadcast

from batchcredal.job.settings import Job
from batchcredal.model.directory import Model, ModelFiles
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.steps.job_file import job_model

# A Python worker outlives its tasks, so it caches the last model that it loaded, by model id and tree engine.
_loaded: dict[tuple[str, str], Model] = {}


@dataclass(frozen=True)
class ShippedScorer:
    """A picklable description of a scorer, from which a task builds the scorer itself."""

    job: Job
    model_id: str
    files: Broadcast[ModelFiles | None]
    calibration: Calibration | None

    @property
    def is_loaded(self) -> bool:
        return (self.model_id, self.job.runtime.trees) in _loaded

    def scorer(self) -> ChunkScorer:
        """Build the scorer inside a task, loading the model unless this Python worker already has it."""
        name = self.model_id, self.job.runtime.trees
        if not self.is_loaded:
            _loaded.clear()
            _loaded[name] = job_model(self.job, self.files.value)
        return ChunkScorer(_loaded[name], self.job.credal, self.job.conformal, self.calibration)
