"""Convert, verify, and only then save."""

import logging
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.columns import as_arrow
from batchcredal.errors import ModelError
from batchcredal.export.choosing import Ask, for_own_container, for_pandas, for_unknown_container
from batchcredal.export.conversion import Conversion, check_some_row_is_accepted
from batchcredal.export.estimators import EstimatorConverter
from batchcredal.export.frames import fitted_names
from batchcredal.export.onnx_files import convert_onnx
from batchcredal.export.originals import Originals
from batchcredal.export.parity import check_parity
from batchcredal.export.readers.containers import ArrowContainer, Container, StandIn, container_of, is_one_array
from batchcredal.export.readers.unpacking import plain_values
from batchcredal.model.directory import ONE_MEMBER, check_destination, save_model
from batchcredal.model.ensemble import OnnxEnsemble, digests
from batchcredal.model.manifest import FORMAT_VERSION, ClassValue, Manifest, Probe, checksum
from batchcredal.storage.paths import AnyPath, path_of

log = logging.getLogger(__name__)

PathArgument = str | os.PathLike[str]


def export_model(
    estimator: Any,
    sample: Any,
    directory: PathArgument,
    *,
    features: Sequence[str] | None = None,
    sparse: bool | None = None,
) -> Manifest:
    """Write a fitted ensemble, pipeline, classifier or list of them to a model directory, and return its manifest.

    `sample` holds typical rows, in the container and types that the estimator was fitted on: a polars, pandas or Arrow
    table, a numpy array, or a scipy sparse matrix. Every member is compared with the original on its first 20,000 rows,
    exactly as they were given, and on made-up probes in the same kind of container. On any difference, nothing is
    saved.

    `features` names the columns of an array or a matrix, which are otherwise x0, x1 and so on. A single name makes them
    one list column.

    `sparse` says whether the estimator was fitted on a sparse matrix, whose zeros XGBoost takes for missing values. By
    default it was if the sample is one, or if an XGBoost model's splits show it.
    """
    check_destination(path_of(directory))
    container = container_of(sample, _needed_columns(estimator), [features] if isinstance(features, str) else features)
    return _export(estimator, container, partial(for_own_container, container=container), sparse, directory)


def export_model_with_file_sample(
    estimator: Any, sample: pa.Table, directory: PathArgument, container: str | None, sparse: bool | None
) -> Manifest:
    """As `export_model`, for a sample that was read from a file.

    `container` is what the estimator was fitted on: "pandas", "polars", "arrow", or None if that is not known.
    """
    check_destination(path_of(directory))
    if container == "arrow" or is_one_array(sample):
        return export_model(estimator, sample, directory, sparse=sparse)
    if container == "polars":
        return export_model(estimator, pl.DataFrame(sample), directory, sparse=sparse)
    choose = partial(for_pandas if container == "pandas" else for_unknown_container, table=sample)
    return _export(estimator, StandIn(sample, keeps_integers=True), choose, sparse, directory)


def export_onnx(
    files: PathArgument | Sequence[PathArgument],
    sample: Any,
    directory: PathArgument,
    *,
    classes: Sequence[ClassValue] | None = None,
    features: Sequence[str] | None = None,
    logits: bool = False,
    output: str | None = None,
) -> Manifest:
    """Write ONNX files from elsewhere to a model directory. Each gives one member, or an axis of them.

    `features` are the columns that fill the graphs' input, in order: by default, all of the sample's. `classes` are in
    the order of the output, unless a ZipMap names them. `output` picks one of several outputs.
    """
    check_destination(path_of(directory))
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    table = ArrowContainer(as_arrow(sample, features or [])).table
    values = None if classes is None else plain_values(classes)
    return _verify_and_save(convert_onnx(paths, table, values, features, logits, output), path_of(directory))


def load_estimator(path: Path) -> Any:
    try:
        return joblib.load(path)
    except Exception as error:  # unpickling can raise anything
        raise ModelError(
            f"Cannot load {path} ({type(error).__name__}: {error}). Give a file written by joblib.dump, "
            "and install the releases of the libraries that fitted it."
        ) from error


def _needed_columns(estimator: Any) -> list[str]:
    """The columns that the estimators were fitted on, or none if any of them was fitted on an array."""
    names = [fitted_names(one) for one in (estimator if isinstance(estimator, list | tuple) else [estimator])]
    return [name for own in names for name in own] if all(names) else []


def _export(
    estimator: Any, sample: Container, choose: Callable[[Ask], Originals], sparse: bool | None, directory: PathArgument
) -> Manifest:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the libraries warn of the odd rows that we try on purpose
        return _verify_and_save(EstimatorConverter(estimator, sample, choose, sparse).convert(), path_of(directory))


def _verify_and_save(conversion: Conversion, directory: AnyPath) -> Manifest:
    check_some_row_is_accepted(conversion.sample)
    ensemble = OnnxEnsemble(conversion.preprocessing, conversion.graphs)
    stored, trying = conversion.probes(np.asarray(conversion.sample.matrix, dtype=np.float64))
    check_parity(conversion, ensemble, np.concatenate([stored, trying]))

    count = len(conversion.graphs)
    names = ["model.onnx"] if count == 1 else [f"members-{number}.onnx" for number in range(1, count + 1)]
    files = dict(zip(names, conversion.graphs, strict=True))
    if conversion.preprocessing:
        files["preprocessing.onnx"] = conversion.preprocessing
    if not np.isfinite(answers := digests(ensemble, stored)).all():
        raise ModelError("The model gives NaN for rows much like the sample's. Check that the sample is typical.")
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        model_id="",
        estimator=conversion.source,
        members=len(conversion.member_names),
        features=conversion.features,
        class_type=conversion.classes.type,
        classes=conversion.classes.values,
        preprocessing="preprocessing.onnx" if conversion.preprocessing else None,
        graphs=names,
        checksums={name: checksum(content) for name, content in files.items()},
        probes=[
            Probe(features=[None if np.isnan(value) else value for value in row], digests=own)
            for row, own in zip(stored.tolist(), answers.round(6).tolist(), strict=True)
        ],
    )
    manifest = manifest.model_copy(update={"model_id": manifest.content_id()})
    save_model(directory, manifest, files)
    if manifest.members == 1:
        log.warning(ONE_MEMBER)
    return manifest
