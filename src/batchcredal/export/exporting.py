"""`export_model`: convert, verify, and only then save."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from batchcredal.columns import as_arrow
from batchcredal.errors import DataError, ModelError, UsageError, listed
from batchcredal.export.forest import forest_graph
from batchcredal.export.parity import check_parity, predict
from batchcredal.export.probes import scattered_probes, split_probes
from batchcredal.model.directory import check_destination, save_model
from batchcredal.model.features import feature_matrix
from batchcredal.model.graph import Graph
from batchcredal.model.manifest import (
    FORMAT_VERSION,
    GRAPH_FILE,
    MOST_CLASSES,
    MOST_MEMBERS,
    ClassType,
    ClassValue,
    Feature,
    Manifest,
    Probe,
    checksum,
)

SAMPLE_ROWS = 20_000
_STORED_PROBES = 12
_CLASS_TYPES: dict[type, ClassType] = {bool: "boolean", int: "integer", float: "float", str: "string"}


def export_model(estimator: Any, sample: Any, directory: str | os.PathLike[str]) -> Manifest:
    """Write a fitted RandomForest or ExtraTrees classifier to a model directory, and return its manifest.

    `sample` is a polars, pandas or Arrow table of typical rows. Every member is compared with scikit-learn on its
    first 20,000 rows and on made-up probes. On any difference, nothing is saved.
    """
    _check_supported(estimator)
    check_destination(Path(directory))
    table = as_arrow(sample, getattr(estimator, "feature_names_in_", ())).slice(0, SAMPLE_ROWS)
    if not table.num_rows:
        raise DataError("The sample has no rows. Give some rows like those that the model will score.")
    nullable = _takes_missing_values(estimator)
    features = [
        Feature(name=name, type="float32", nullable=nullable) for name in _feature_names(estimator, table.column_names)
    ]
    sample_rows = feature_matrix(features, table, "the sample")
    classes, class_type = _classes(estimator)

    trees = [member.tree_ for member in estimator.estimators_]
    content = forest_graph(trees, len(features))
    graph = Graph(content)
    rng = np.random.default_rng(0)
    stored_probes = scattered_probes(trees, len(features), _STORED_PROBES, nullable, rng)
    probes = np.concatenate([stored_probes, split_probes(trees, len(features), nullable, rng)])
    check_parity(estimator, graph, sample_rows, "the sample")
    check_parity(estimator, graph, probes, "the probes")

    manifest = Manifest(
        format_version=FORMAT_VERSION,
        model_id="",
        estimator=type(estimator).__name__,
        members=len(trees),
        features=features,
        class_type=class_type,
        classes=classes,
        checksums={GRAPH_FILE: checksum(content)},
        probes=[
            Probe(features=[None if np.isnan(value) else value for value in row], answers=answers)
            for row, answers in zip(stored_probes.tolist(), graph.answers(stored_probes).tolist(), strict=True)
        ],
    )
    manifest = manifest.model_copy(update={"model_id": manifest.content_id()})
    save_model(Path(directory), manifest, content)
    return manifest


def load_estimator(path: Path) -> Any:
    try:
        return joblib.load(path)
    except Exception as error:  # unpickling can raise anything
        raise ModelError(
            f"Cannot load {path} ({type(error).__name__}: {error}). Give a file written by joblib.dump, "
            "and use the release of scikit-learn that fitted it."
        ) from error


def _check_supported(estimator: Any) -> None:
    name = type(estimator).__name__
    if not isinstance(estimator, RandomForestClassifier | ExtraTreesClassifier):
        raise ModelError(f"Cannot export a {name}. Give a RandomForestClassifier or an ExtraTreesClassifier.")
    if not hasattr(estimator, "estimators_"):
        raise ModelError(f"The {name} is not fitted. Call its fit method first.")
    if estimator.n_outputs_ != 1:
        raise ModelError(f"The {name} predicts {estimator.n_outputs_} outputs. Fit and export one for each.")
    if len(estimator.estimators_) > MOST_MEMBERS or len(estimator.classes_) > MOST_CLASSES:
        raise ModelError(
            f"The {name} has {len(estimator.estimators_):,} members and {len(estimator.classes_):,} classes. "
            f"The limits are {MOST_MEMBERS:,} and {MOST_CLASSES:,}: train a smaller one."
        )


def _takes_missing_values(estimator: Any) -> bool:
    try:
        predict(estimator, np.full((1, estimator.n_features_in_), np.nan, dtype=np.float32))
    except ValueError:
        return False
    return True


def _feature_names(estimator: Any, columns: Sequence[str]) -> list[str]:
    if hasattr(estimator, "feature_names_in_"):
        return [str(name) for name in estimator.feature_names_in_]
    if len(columns) != estimator.n_features_in_:
        raise UsageError(
            f"The estimator was fitted on {estimator.n_features_in_} unnamed features, so the sample must name them, "
            f"but it has {len(columns)} columns: {listed(columns)}. Give exactly the features, in the order of "
            "fitting. On the command line, --exclude leaves a column out."
        )
    return list(columns)


def _classes(estimator: Any) -> tuple[list[ClassValue], ClassType]:
    values = [value.item() if isinstance(value, np.generic) else value for value in estimator.classes_]
    kinds = {type(value) for value in values}
    if len(kinds) != 1 or not kinds <= _CLASS_TYPES.keys() or estimator.classes_.dtype.kind in "mM":
        raise ModelError(f"The classes are {listed(values)}. Train with labels that are all text, numbers or booleans.")
    if any(isinstance(value, int) and not -(2**63) <= value < 2**63 for value in values):
        raise ModelError(f"The classes {listed(values)} do not fit a BIGINT. Train with them as text.")
    return values, _CLASS_TYPES[kinds.pop()]
