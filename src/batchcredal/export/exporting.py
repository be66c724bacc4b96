"""Export a model: convert it to ONNX, check it against the original, and only then save it."""

import logging
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy.sparse import sparray, spmatrix

from batchcredal.columns import as_arrow
from batchcredal.errors import BatchcredalError, UsageError, listed
from batchcredal.export.choosing import Ask, for_own_container, for_pandas, for_unknown_container
from batchcredal.export.conversion import Conversion
from batchcredal.export.estimators import EstimatorConverter
from batchcredal.export.onnx_files import convert_onnx
from batchcredal.export.originals import Originals
from batchcredal.export.readers.columns import plain_values
from batchcredal.export.readers.containers import ArrowContainer, Container, StandIn, container_of, is_one_array
from batchcredal.export.readers.input_names import fitted_names
from batchcredal.export.readers.raw_boosters import as_classifier
from batchcredal.export.refusals import cannot_export, summary_of
from batchcredal.export.saved_models import load_saved
from batchcredal.export.verifying import verified
from batchcredal.model.classes import Classes
from batchcredal.model.directory import ONE_MEMBER, ModelFiles, check_destination, save_model
from batchcredal.model.manifest import ClassValue, Manifest
from batchcredal.storage.paths import path_of

log = logging.getLogger(__name__)

PathArgument = str | os.PathLike[str]
type Table = pa.Table | pl.DataFrame | pd.DataFrame


class Classifier(Protocol):
    """A fitted classifier, ensemble or pipeline in scikit-learn's style."""

    def predict_proba(self, rows: Any, /) -> Any: ...


def export_model(
    estimator: Classifier | PathArgument | Sequence[Classifier | PathArgument],
    sample: Table | np.ndarray | sparray | spmatrix,
    directory: PathArgument,
    *,
    features: Sequence[str] | None = None,
    sparse: bool | None = None,
    classes: Sequence[ClassValue] | None = None,
) -> Manifest:
    """Convert a fitted estimator to ONNX, check it against the original, and write it to a model directory.

    Every member is compared with the original on the sample's first 20,000 rows, exactly as they were given, and on
    made-up rows in the same kind of container. If a probability differs by more than 1e-5, nothing is saved.

    Parameters
    ----------
    estimator : classifier or path, or a list of them
        A fitted ensemble, pipeline, classifier or raw booster from scikit-learn, XGBoost, LightGBM or CatBoost, or the
        file or MLflow folder in which one is saved. Each item of a list or tuple becomes one member. Loading a pickle
        runs the code in it.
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
    classes : sequence, optional
        Names for the classes of a model that knows them only as 0, 1 and so on, in that order.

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
    names = [features] if isinstance(features, str) else features
    return _save(convert_model(estimator, sample, names, sparse, classes), directory)


def convert_model(
    estimator: Any,
    sample: Any,
    features: Sequence[str] | None = None,
    sparse: bool | None = None,
    classes: Sequence[ClassValue] | None = None,
) -> ModelFiles:
    """Convert and check an estimator as `export_model` does, but keep the files in memory."""
    estimator = _loaded(estimator)
    container = container_of(sample, needed_columns(estimator), features)
    return _convert(estimator, container, partial(for_own_container, container=container), sparse, classes)


def export_model_with_file_sample(
    estimator: Any,
    sample: pa.Table,
    directory: PathArgument,
    container: str | None,
    sparse: bool | None,
    classes: Sequence[ClassValue] | None,
) -> Manifest:
    """Export an estimator as `export_model` does, with a sample that was read from a file.

    `container` is what the estimator was fitted on: "pandas", "polars", "arrow", or None if that is not known.
    """
    check_destination(path_of(directory))
    if container == "arrow" or is_one_array(sample):
        return export_model(estimator, sample, directory, sparse=sparse, classes=classes)
    if container == "polars":
        return export_model(estimator, pl.DataFrame(sample), directory, sparse=sparse, classes=classes)
    choose = partial(for_pandas if container == "pandas" else for_unknown_container, table=sample)
    return _save(_convert(_loaded(estimator), StandIn(sample, keeps_integers=True), choose, sparse, classes), directory)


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
    return _save(verified(convert_onnx(paths, table, values, features, logits, output)), directory)


def needed_columns(estimator: Any) -> list[str]:
    """Return the columns that the estimators were fitted on, or [] if any of them was fitted on an array."""
    given = estimator if isinstance(estimator, list | tuple) else [estimator]
    names = [fitted_names(as_classifier(one)) for one in given]
    return [name for own in names for name in own] if all(names) else []


def _loaded(estimator: Any) -> Any:
    """Return the classifier, or the list of them, that an argument stands for."""
    if isinstance(estimator, str | os.PathLike):
        estimator = load_saved(Path(estimator))
    elif isinstance(estimator, list | tuple):
        estimator = [load_saved(Path(one)) if isinstance(one, str | os.PathLike) else one for one in estimator]
    return list(map(as_classifier, estimator)) if isinstance(estimator, list | tuple) else as_classifier(estimator)


def _convert(
    estimator: Any,
    sample: Container,
    choose: Callable[[Ask], Originals],
    sparse: bool | None,
    classes: Sequence[ClassValue] | None,
) -> ModelFiles:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the libraries warn of the odd rows that we try on purpose
        try:
            conversion = EstimatorConverter(estimator, sample, choose, sparse).convert()
            return verified(conversion if classes is None else _with_named_classes(conversion, plain_values(classes)))
        except BatchcredalError, MemoryError, OSError:
            raise
        except Exception as error:  # An estimator is another's code, and may raise anything.
            seen = f"{type(error).__name__}: {summary_of(error)}"
            raise cannot_export(f"the {type(estimator).__name__}, which could not be read ({seen})") from error


def _with_named_classes(conversion: Conversion, names: list[ClassValue]) -> Conversion:
    own = conversion.classes.values
    if own == list(range(len(names))):
        return replace(conversion, classes=Classes(names))
    if list(map(str, own)) == list(map(str, names)):
        return conversion
    remedy = f"Give {len(own)} names." if own == list(range(len(own))) else "It names them itself, so leave these out."
    raise UsageError(f"The classes {listed(names)} do not fit the model, whose classes are {listed(own)}. {remedy}")


def _save(model: ModelFiles, directory: PathArgument) -> Manifest:
    save_model(path_of(directory), model.manifest, model.graphs)
    if model.manifest.members == 1:
        log.warning(ONE_MEMBER)
    return model.manifest
