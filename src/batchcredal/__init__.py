"""Set-valued predictions for the data warehouse."""

import importlib
from typing import TYPE_CHECKING, Any

from batchcredal.errors import BatchcredalError, DataError, ModelError, TryLaterError, UsageError

if TYPE_CHECKING:
    from batchcredal.api.duckdb_function import register_scorer
    from batchcredal.api.scorer import Scorer
    from batchcredal.api.spark_function import score_spark
    from batchcredal.decide.arrays import (
        accretive_thresholds,
        credal_sets,
        label_sets,
        label_thresholds,
        reference_points,
    )
    from batchcredal.export.exporting import export_model, export_onnx
    from batchcredal.workflows.evaluate import evaluate_job
    from batchcredal.workflows.run import RunResult, run_job

    __version__: str

__all__ = [
    "BatchcredalError",
    "DataError",
    "ModelError",
    "RunResult",
    "Scorer",
    "TryLaterError",
    "UsageError",
    "accretive_thresholds",
    "credal_sets",
    "evaluate_job",
    "export_model",
    "export_onnx",
    "label_sets",
    "label_thresholds",
    "reference_points",
    "register_scorer",
    "run_job",
    "score_spark",
]

# Imported on first use, so that `--help` is quick and scoring never loads scikit-learn.
_HOMES = {
    "RunResult": "workflows.run",
    "Scorer": "api.scorer",
    "accretive_thresholds": "decide.arrays",
    "credal_sets": "decide.arrays",
    "evaluate_job": "workflows.evaluate",
    "export_model": "export.exporting",
    "export_onnx": "export.exporting",
    "label_sets": "decide.arrays",
    "label_thresholds": "decide.arrays",
    "reference_points": "decide.arrays",
    "register_scorer": "api.duckdb_function",
    "run_job": "workflows.run",
    "score_spark": "api.spark_function",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version  # which is slow to import

        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
