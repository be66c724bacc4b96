"""Convert, verify, and only then save."""

import logging
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pyarrow as pa

from batchcredal.columns import as_arrow
from batchcredal.errors import DataError, ModelError
from batchcredal.export.conversion import Conversion
from batchcredal.export.estimators import EstimatorConverter
from batchcredal.export.frames import fitted_names
from batchcredal.export.onnx_files import convert_onnx
from batchcredal.export.parity import check_parity
from batchcredal.export.unpacking import plain_values
from batchcredal.model.directory import ONE_MEMBER, check_destination, save_model
from batchcredal.model.ensemble import OnnxEnsemble, digests
from batchcredal.model.features import Binder
from batchcredal.model.manifest import FORMAT_VERSION, ClassValue, Manifest, Probe, checksum
from batchcredal.scorer.rejects import describe_first
from batchcredal.storage.places import Place, place_of

log = logging.getLogger(__name__)

AnyPath = str | os.PathLike[str]

SAMPLE_ROWS = 20_000


def export_model(estimator: Any, sample: Any, directory: AnyPath) -> Manifest:
    """Write a fitted ensemble, pipeline, classifier or list of them to a model directory, and return its manifest.

    `sample` is a polars, pandas or Arrow table of typical rows. Every member is compared with the original on its
    first 20,000 rows and on made-up probes. On any difference, nothing is saved.
    """
    check_destination(place_of(directory))
    names = [fitted_names(one) for one in (estimator if isinstance(estimator, list | tuple) else [estimator])]
    table = _sample_table(sample, [name for own in names for name in own] if all(names) else [])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the libraries warn of the odd rows that we try on purpose
        return _verify_and_save(EstimatorConverter(estimator, table).convert(), table, place_of(directory))


def export_onnx(
    files: AnyPath | Sequence[AnyPath],
    sample: Any,
    directory: AnyPath,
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
    check_destination(place_of(directory))
    paths = [Path(file) for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    table = _sample_table(sample, features or [])
    values = None if classes is None else plain_values(classes)
    return _verify_and_save(convert_onnx(paths, table, values, features, logits, output), table, place_of(directory))


def load_estimator(path: Path) -> Any:
    try:
        return joblib.load(path)
    except Exception as error:  # unpickling can raise anything
        raise ModelError(
            f"Cannot load {path} ({type(error).__name__}: {error}). Give a file written by joblib.dump, "
            "and install the releases of the libraries that fitted it."
        ) from error


def _sample_table(sample: Any, needed: Sequence[str]) -> pa.Table:
    table = as_arrow(sample, needed).slice(0, SAMPLE_ROWS)
    if not table.num_rows:
        raise DataError("The sample has no rows. Give some rows like those that the model will score.")
    return table


def _verify_and_save(conversion: Conversion, sample: pa.Table, directory: Place) -> Manifest:
    bound = Binder(conversion.features, np.float64).bind(sample, "the sample")
    rows = np.asarray(bound.matrix, dtype=np.float64)
    if not len(rows):
        raise DataError(f"The model can score no row of the sample. {describe_first(bound.rejects)}")
    ensemble = OnnxEnsemble(conversion.preprocessing, conversion.graphs)
    stored, trying = conversion.probes(rows)
    check_parity(conversion, ensemble, rows, "the sample")
    check_parity(conversion, ensemble, np.concatenate([stored, trying]), "the probes")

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
