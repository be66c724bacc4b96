"""Export a model: convert it to ONNX, check it against the original, and only then save it."""

import logging
import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy.sparse import sparray, spmatrix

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
Table: TypeAlias = pa.Table | pl.DataFrame | pd.DataFrame


class Classifier(Protocol):
    """A fitted classifier, ensemble or pipeline in scikit-learn's style."""

    def predict_proba(self, rows: Any, /) -> Any: ...


def export_model(
    estimator: Classifier | Sequence[Classifier],
    sample: Table | np.ndarray | sparray | spmatrix,
    directory: PathArgument,
    *,
    features: Sequence[str] | None = None,
    sparse: bool | None = None,
) -> Manifest:
    """Convert a fitted estimator to ONNX, check it against the original, and write it to a model directory.

    Every member is compared with the original on the sample's first 20,000 rows, exactly as they were given, and on
    made-up rows in the same kind of container. If a probability differs by more than 1e-5, nothing is saved.

    Parameters
    ----------
    estimator : classifier, or list of classifiers
        A fitted ensemble, pipeline or single classifier from scikit-learn, XGBoost or LightGBM. Each item of a list
        or tuple becomes one member.
    sample : polars, pandas or Arrow table, numpy array, or scipy sparse matrix
        Typical rows, in the container and column types that the estimator was fitted on.
    directory : str or path
        The folder to write. An earlier export in a local folder is replaced.
    features : sequence of str, optional
        Names for the columns of an array or a matrix, which are otherwise x0, x1 and so on. A single name makes them
        one list column. Leave it out for a table, which names its own columns.
    sparse : bool, optional
        Whether the estimator was fitted on a sparse matrix, whose zeros XGBoost takes for missing values. By default
        this is assumed if the sample is a sparse matrix, or if an XGBoost model's splits show it.

    Returns
    -------
    Manifest
        The contents of the directory's manifest.json, including `model_id`, `members`, `features` and `classes`.

    Raises
    ------
    ModelError
        If the estimator is not fitted, has a part that is not supported, or gives other probabilities in ONNX.
    UsageError
        If the arguments do not suit the estimator or the sample, or `directory` holds files that may not be replaced.
    DataError
        If the sample lacks a column that the model needs, or has no row that the model can score.

    Examples
    --------
    >>> import polars as pl
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from batchcredal import export_model
    >>> rows = pl.DataFrame({"age": [23.0, 35.0, 47.0, 59.0], "visits": [1.0, 2.0, 8.0, 9.0]})
    >>> forest = RandomForestClassifier(5, random_state=0).fit(rows, ["leaves", "leaves", "stays", "stays"])
    >>> manifest = export_model(forest, rows, "forest-model")
    >>> manifest.members, manifest.classes
    (5, ['leaves', 'stays'])
    >>> [feature.name for feature in manifest.features]
    ['age', 'visits']
    """
    check_destination(path_of(directory))
    container = container_of(sample, _needed_columns(estimator), [features] if isinstance(features, str) else features)
    return _export(estimator, container, partial(for_own_container, container=container), sparse, directory)


def export_model_with_file_sample(
    estimator: Any, sample: pa.Table, directory: PathArgument, container: str | None, sparse: bool | None
) -> Manifest:
    """Export an estimator as `export_model` does, with a sample that was read from a file.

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
    sample: Table,
    directory: PathArgument,
    *,
    classes: Sequence[ClassValue] | None = None,
    features: Sequence[str] | None = None,
    logits: bool = False,
    output: str | None = None,
) -> Manifest:
    """Write ONNX files that another tool made, such as PyTorch, to a model directory.

    Each graph is given the input and output that a job expects. It is then compared with the unchanged file, on the
    sample and on made-up rows. If a probability differs by more than 1e-5, nothing is saved.

    Parameters
    ----------
    files : str or path, or a sequence of them
        The ONNX files. Each takes one input of floats, with any number of rows. Its output is [rows, classes] for
        one member, and [rows, members, classes] or [members, rows, classes] for several. With two classes, it may be
        one number, for the second class.
    sample : polars, pandas or Arrow table
        Typical rows. Each feature is a column of numbers or of lists.
    directory : str or path
        The folder to write. An earlier export in a local folder is replaced.
    classes : sequence, optional
        The classes, in the order of the output. They are required unless the output is a ZipMap, which names them.
    features : sequence of str, optional
        The columns that fill the graphs' input, in order. By default, all of the sample's columns do.
    logits : bool, default False
        Whether the output holds logits instead of probabilities.
    output : str, optional
        The name of the output to use, where a graph has several that could hold the probabilities.

    Returns
    -------
    Manifest
        The contents of the directory's manifest.json, including `model_id`, `members`, `features` and `classes`.

    Raises
    ------
    ModelError
        If a file cannot be loaded, takes a fixed number of rows, does not give what `logits` says, or fails the
        comparison.
    UsageError
        If `features`, `classes` or `output` does not fit a graph, or `directory` holds files that may not be replaced.
    DataError
        If the sample cannot be read as a table, or lacks one of the `features`.

    Examples
    --------
    This graph passes its input through, so the two columns are the logits of the two classes.

    >>> import onnx
    >>> import polars as pl
    >>> from batchcredal import export_onnx
    >>> network = onnx.parser.parse_model(
    ...     '<ir_version: 10, opset_import: ["" : 21]> net (float[N, 2] x) => (float[N, 2] y) { y = Identity(x) }'
    ... )
    >>> onnx.save(network, "net.onnx")
    >>> rows = pl.DataFrame({"complaints": [3.0, 0.0, 1.0], "visits": [1.0, 2.0, 4.0]})
    >>> manifest = export_onnx("net.onnx", rows, "net-model", classes=["leaves", "stays"], logits=True)
    >>> manifest.members, manifest.classes
    (1, ['leaves', 'stays'])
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
    """Return the columns that the estimators were fitted on, or [] if any of them was fitted on an array."""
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
