"""The fitted transformers that are more than a fill, a scale or a lookup, each as a formula on its input columns.

skl2onnx converts the projections. The rest are written here: in float64 its converters for them either fail, or are
wrong on a row of zeros or between two quantiles.
"""

from collections.abc import Callable
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn import decomposition, preprocessing
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.random_projection import GaussianRandomProjection

from batchcredal.export.nodes.interpolation import interpolated, knots_reached, normal_quantile
from batchcredal.export.nodes.stock import by_stock_converter
from batchcredal.export.nodes.tensor import Accuracy, Tensor, joined

# Takes a fitted transformer, its input, and whether the library was given that as a sparse matrix.
Formula = Callable[[Any, Any, bool], Any]

# With a normal output, scikit-learn takes a value this near the least or the greatest quantile to be on it.
_NEAR_AN_END = 1e-7
_LEAST_SHARE = _NEAR_AN_END - np.spacing(1)  # It also keeps the shares this far from 0 and 1.


def _function(step: Any, x: Any, is_sparse: bool) -> Any:
    result = step.func(x, **(step.kw_args or {}))
    if not isinstance(result, Tensor):
        raise TypeError("its result is not a function of each value")
    return result.astype(float)


def _projection(step: Any, x: Any, is_sparse: bool) -> Any:
    return by_stock_converter(step, x, step.n_features_in_, len(step.components_))


def _binarizer(step: Any, x: Any, is_sparse: bool) -> Any:
    return (x > step.threshold).astype(float)


def _bins(step: Any, x: Any, is_sparse: bool) -> Any:
    number = knots_reached(x.in_float32() if step.dtype == np.float32 else x, [e[1:-1] for e in step.bin_edges_])
    if step.encode == "ordinal":
        return number
    owners = np.repeat(np.arange(len(step.n_bins_)), step.n_bins_).tolist()
    numbers = np.concatenate([np.arange(count) for count in step.n_bins_])
    return number.node("Equal", number.columns(owners), numbers).astype(float)


def _polynomial(step: Any, x: Any, is_sparse: bool) -> Any:
    """Multiply the factors of every term at once. A term of lower degree has a column of ones for the others."""
    width = step.n_features_in_
    factors = np.full((len(step.powers_), max(1, step.powers_.sum(axis=1).max())), width)
    for own, powers in zip(factors, step.powers_, strict=True):
        own[: powers.sum()] = np.repeat(np.arange(width), powers)[::-1]
    with_ones = joined([x, 0 * x.columns([0]) + 1])
    # The factors are in the order in which the library multiplies a dense matrix.
    return reduce(mul, map(with_ones.columns, factors.T.tolist())).at_best(Accuracy.CLOSE if is_sparse else x.accuracy)


def _power(step: Any, x: Any, is_sparse: bool) -> Any:
    if step.method == "box-cox":
        # The library refuses a value that is not positive, and infinity marks a row as having no result.
        result = np.where(x.node("LessOrEqual", x, 0), np.inf, _box_cox(np.log(x), step.lambdas_))
    else:
        logarithm = np.log1p(abs(x))
        is_negative = x.node("Less", x, 0)
        result = np.where(is_negative, -_box_cox(logarithm, 2 - step.lambdas_), _box_cox(logarithm, step.lambdas_))
    return (result - step._scaler.mean_) / step._scaler.scale_ if step.standardize else result


def _box_cox(logarithm: Any, exponents: Any) -> Any:
    """Give (y ** exponent - 1) / exponent from the logarithm of y. At an exponent of 0, that is the logarithm."""
    is_zero = np.abs(exponents) < np.spacing(1)
    return np.where(is_zero, logarithm, np.expm1(exponents * logarithm) / np.where(is_zero, 1, exponents))


def _quantile(step: Any, x: Any, is_sparse: bool) -> Any:
    """Where several quantiles are equal, the share is midway between what the first and the last of them stand for."""
    knots = step.quantiles_.T
    shares = np.broadcast_to(step.references_, knots.shape)
    between = (
        interpolated(x, list(knots), list(shares)) + interpolated(-x, list(-knots[:, ::-1]), list(shares[:, ::-1]))
    ) / 2
    if step.output_distribution == "normal":
        share: Any = np.where(x.node("Greater", x + _NEAR_AN_END, knots[:, -1]), 1, between)
        share = np.where(x.node("Less", x - _NEAR_AN_END, knots[:, 0]), 0, share)
        result: Any = normal_quantile(share).clip(ndtri(_LEAST_SHARE), ndtri(1 - _LEAST_SHARE))
    else:
        share = np.where(knots_reached(x, list(knots[:, -1:])), 1, between)
        result = np.where(knots_reached(-x, list(-knots[:, :1])), 0, share)
    return np.where(x.node("Equal", x, 0), 0, result) if is_sparse else result


def _normalizer(step: Any, x: Any, is_sparse: bool) -> Any:
    if step.norm == "l2":
        norm = np.sqrt((x * x).reduced("ReduceSum"))
    else:
        norm = abs(x).reduced("ReduceSum" if step.norm == "l1" else "ReduceMax")
    # The library leaves a row of zeros as it is, and in a dense matrix also a row that is nearly that.
    least = 0 if is_sparse else 10 * np.spacing(1)
    return x / np.where(x.node("LessOrEqual", norm, least), 1, norm)


def _tf_idf(step: Any, x: Any, is_sparse: bool) -> Any:
    if step.sublinear_tf:
        x = np.where(x.node("Equal", x, 0), 0, np.log(x) + 1)
    if step.use_idf:
        x = x * step.idf_
    return _normalizer(step, x, is_sparse=True) if step.norm else x


_PROJECTIONS = (decomposition.PCA, decomposition.IncrementalPCA, decomposition.TruncatedSVD, GaussianRandomProjection)
FORMULAS: dict[type, Formula] = {
    **dict.fromkeys(_PROJECTIONS, _projection),
    preprocessing.FunctionTransformer: _function,
    preprocessing.Binarizer: _binarizer,
    preprocessing.KBinsDiscretizer: _bins,
    preprocessing.PolynomialFeatures: _polynomial,
    preprocessing.PowerTransformer: _power,
    preprocessing.QuantileTransformer: _quantile,
    preprocessing.Normalizer: _normalizer,
    TfidfTransformer: _tf_idf,
}
