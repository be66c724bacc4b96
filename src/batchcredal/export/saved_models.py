"""Loads a model from the file or folder in which its library saved it."""

import importlib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib
from sklearn.exceptions import InconsistentVersionWarning

from batchcredal.errors import BatchcredalError, ModelError, UsageError, listed
from batchcredal.export.refusals import ANY_MODEL, cannot_export, summary_of

_FORMATS = "a joblib or pickle file, a model file of LightGBM, XGBoost or CatBoost, or an MLflow model's folder"
# The extra that installs each library that a saved model may need.
_EXTRAS = {"catboost": "catboost", "lightgbm": "lightgbm", "xgboost": "xgboost", "skops": "mlflow", "yaml": "mlflow"}
_EARLIER_CALIBRATOR = r".*CalibratedClassifierCV from version (0\.|1\.\d\b)"
_FLAVOURS = ("sklearn", "lightgbm", "xgboost", "catboost")


def load_saved(path: Path) -> Any:
    """Load a model. A file's format is told by its first bytes, since people give these files any suffix."""
    if not path.exists():
        raise UsageError(f'There is no model at "{path}". Give a fitted classifier, or the path of {_FORMATS}.')
    try:
        with _refusing_earlier_calibrators(path):
            return _mlflow_folder(path) if path.is_dir() else _loader_of(path)(path)
    except BatchcredalError, PermissionError:
        raise
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        remedy = f"install batchcredal's `{_EXTRAS[package]}` extra" if package in _EXTRAS else "make it importable"
        raise cannot_export(f'{path}, which needs the module "{error.name}"', remedy) from error
    except AttributeError as error:  # Unpickling raises this for a class or a function that its module lacks.
        remedy = "keep your own classes and functions in a module, and install the releases that fitted it"
        raise cannot_export(f"{path}, which names code that is not here ({summary_of(error)})", remedy) from error
    except Exception as error:  # Loading can raise anything.
        raise ModelError(
            f"Cannot load {path}, which is damaged, from a newer release of its library, or not a model: "
            f"give {_FORMATS}, or {ANY_MODEL}."
        ) from error


@contextmanager
def _refusing_earlier_calibrators(path: Path) -> Iterator[None]:
    """scikit-learn only warns of a model from another release. But 1.10 gives a calibrator other inputs than before."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", _EARLIER_CALIBRATOR, InconsistentVersionWarning)
        try:
            yield
        except InconsistentVersionWarning as warning:
            raise cannot_export(
                f"{path}, whose calibrator is of scikit-learn {warning.original_sklearn_version} and now goes wrong",
                "fit it again",
            ) from warning


def _loader_of(path: Path) -> Callable[[Path], Any]:
    with path.open("rb") as file:
        start = file.read(64).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"tree"):
        return _lightgbm
    if start.startswith(b"CBM1"):
        return _catboost
    return _xgboost if start.startswith(b"{") else joblib.load  # JSON and UBJ both start with a brace.


def _lightgbm(path: Path) -> Any:
    # Reading as text undoes the line ends of a Windows checkout. The file lists each tree's size in bytes.
    text = path.read_text(encoding="utf-8-sig")
    head, _, rest = text.partition("\nTree=0\n")
    sizes = head.rpartition("tree_sizes=")[2].split()
    # LightGBM ends the whole process if the trees are not where the sizes say, and takes a file without its last
    # line for a model without categories.
    if not rest.encode()[sum(map(int, sizes)) - len("Tree=0\n") :].startswith(b"end of trees"):
        raise ValueError("The trees are not whole.")
    if "\nparameters:" in rest and "\nend of parameters" not in rest:
        raise ValueError("The file is cut short.")
    return importlib.import_module("lightgbm").Booster(model_str=text)


def _xgboost(path: Path) -> Any:
    content = path.read_bytes().removeprefix(b"\xef\xbb\xbf").lstrip()
    if b'"features_info"' in content:
        raise cannot_export(f"{path}, which is CatBoost's JSON", "save the model as .cbm")
    return importlib.import_module("xgboost").Booster(model_file=bytearray(content))


def _catboost(path: Path) -> Any:
    return importlib.import_module("catboost").CatBoostClassifier().load_model(str(path))


def _mlflow_folder(folder: Path) -> Any:
    """Load the model itself, without MLflow, which would report its use to its maker."""
    if not (folder / "MLmodel").is_file():
        raise cannot_export(f"{folder}, a folder with no MLmodel file", f"give {_FORMATS}")
    flavours = importlib.import_module("yaml").safe_load((folder / "MLmodel").read_bytes())["flavors"]
    if not (flavour := next((flavours[name] for name in _FLAVOURS if name in flavours), None)):
        raise cannot_export(f"the MLflow flavour {listed(flavours)}", f"give one of {listed(_FLAVOURS)}")
    file = folder / (flavour.get("pickled_model") or flavour["data"])
    if file.suffix == ".skops":
        return importlib.import_module("skops.io").load(file, trusted=flavour.get("skops_trusted_types"))
    return load_saved(file)
