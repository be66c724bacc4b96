"""The model that a `Scorer` is made from: a model directory, or an estimator that is exported in memory."""

import os
from typing import Any

from batchcredal.errors import UsageError
from batchcredal.model.directory import Model, load_model, start_model
from batchcredal.storage.paths import path_of


def model_of(given: Any, sample: Any, calibration: Any, label: str | None) -> Model:
    if isinstance(given, str | os.PathLike):
        if sample is not None:
            raise UsageError("A model directory needs no sample. Leave it out.")
        return load_model(path_of(given))
    if sample is None and calibration is None:
        raise UsageError("An estimator is checked on typical rows. Give calibration and label, or else sample.")
    from batchcredal.export.exporting import convert_model  # Scoring a model directory never loads scikit-learn.

    return start_model(convert_model(given, _without(calibration, label) if sample is None else sample), "auto")


def _without(table: Any, label: str | None) -> Any:
    """Drop the label, and keep the kind of table, since that decides how an estimator computes."""
    names = table.column_names if hasattr(table, "column_names") else list(getattr(table, "columns", []))
    labels = [name for name in names if name == label] or [
        n for n in names if str(n).casefold() == str(label).casefold()
    ]
    if not labels:
        return table
    return table.drop(columns=labels) if hasattr(table, "loc") else table.drop(labels)
