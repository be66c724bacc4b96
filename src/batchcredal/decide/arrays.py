"""The public array functions. They check their arguments, and then call the same code that a job uses."""

from collections.abc import Collection, Iterator
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from batchcredal.decide.conformal import complete_accretively, conformal_sets, fit_thresholds
from batchcredal.decide.credal import CredalMethod, credits_for
from batchcredal.decide.distances import locate
from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Indices, Mask, normalised, to_ticks
from batchcredal.decide.members import BLOCK_VALUES, Members
from batchcredal.decide.ranking import kept_count
from batchcredal.decide.rules import RULES
from batchcredal.errors import DataError, UsageError, did_you_mean, listed
from batchcredal.vocabulary import Rule, checked_distance


def reference_points(members: ArrayLike, distance: str = "sqeuclidean") -> Floats:
    """Find each row's reference point: the distribution with the least summed distance to the row's members.

    Parameters
    ----------
    members : array-like of shape (rows, members, classes)
        The probabilities that each member gives to each row. Each distribution must sum to 1 within 0.01.
    distance : str, default "sqeuclidean"
        One of "sqeuclidean", "l1", "euclidean", "chebyshev", "kl", "jensen_shannon", "inner_product", or
        "minkowski:p" with a power p from 1 to 10. Under the default, the reference point is the members' mean.

    Returns
    -------
    ndarray of float64, of shape (rows, classes)
        One distribution for each row.

    Raises
    ------
    UsageError
        If the distance is unknown, or `members` is not an array of numbers with three axes.
    DataError
        If a member's probabilities are not a distribution.

    Examples
    --------
    >>> import batchcredal
    >>> members = [[[0.9, 0.1], [0.8, 0.2], [0.1, 0.9]]]
    >>> batchcredal.reference_points(members)
    array([[0.6, 0.4]])
    >>> batchcredal.reference_points(members, distance="l1")
    array([[0.8, 0.2]])
    """
    _check_distance(distance)
    probabilities = _distributions(members, "members", ("rows", "members", "classes"))
    points = np.empty(probabilities.shape[::2])
    for rows, block in _blocks(probabilities):
        points[rows] = block.mean if distance == "sqeuclidean" else locate(block, distance)[0]
    return points


def credal_sets(
    members: ArrayLike,
    discard: float = 0.4,
    distance: str = "sqeuclidean",
    rule: Rule = "maximality",
    costs: ArrayLike | None = None,
    *,
    include_reference: bool = True,
) -> Mask:
    """Find each row's credal set: the classes that the members nearest to its reference point cannot rule out.

    Parameters
    ----------
    members : array-like of shape (rows, members, classes)
        The probabilities that each member gives to each row. Each distribution must sum to 1 within 0.01.
    discard : float, default 0.4
        The share of members to leave out, from 0 to 1. The farthest from the reference point go first. At least one
        member is kept, and so is any that ties with the last one kept.
    distance : str, default "sqeuclidean"
        How far a member is from the reference point. The choices are those of `reference_points`.
    rule : {"maximality", "e_admissibility", "interval_dominance"}, default "maximality"
        The decision rule, which turns the convex hull of the kept members into a set of classes.
    costs : array-like of shape (classes, classes), optional
        ``costs[true][predicted]`` is the loss of a prediction: finite, 0 or more, and not 0 everywhere. By default, a
        right prediction costs 0 and a wrong one 1.
    include_reference : bool, default True
        Whether the reference point is a vertex of the hull too, which keeps the point prediction in the set.

    Returns
    -------
    ndarray of bool, of shape (rows, classes)
        Whether each class is in each row's set. No set is empty.

    Raises
    ------
    UsageError
        If an array has the wrong shape, or `discard`, `distance`, `rule` or `costs` is not valid.
    DataError
        If a member's probabilities are not a distribution.

    Examples
    --------
    One of three members prefers the second class, which stays in the set unless that member is discarded.

    >>> import batchcredal
    >>> members = [[[0.8, 0.1, 0.1], [0.7, 0.2, 0.1], [0.2, 0.7, 0.1]]]
    >>> batchcredal.credal_sets(members, discard=0).tolist()
    [[True, True, False]]
    >>> batchcredal.credal_sets(members, discard=0.4).tolist()
    [[True, False, False]]
    """
    _check_distance(distance)
    _check_choice("rule", rule, RULES)
    if not (isinstance(discard, Real) and 0 <= discard <= 1):
        raise UsageError(f"discard is {discard!r}, but must be a share from 0 to 1.")
    probabilities = _distributions(members, "members", ("rows", "members", "classes"))
    credits = None if costs is None else _credits(costs, probabilities.shape[2])
    method = CredalMethod(distance, rule, include_reference, credits)
    keep = kept_count(probabilities.shape[1], discard)
    sets = np.empty(probabilities.shape[::2], dtype=bool)
    for rows, block in _blocks(probabilities):
        sets[rows] = method.decide(method.rank(block), keep).sets
    return sets


def label_thresholds(
    probabilities: ArrayLike, labels: ArrayLike, coverage: ArrayLike = 0.9, per_class: bool = True
) -> Floats:
    """Calibrate the thresholds of the conformal method LABEL, for use with `label_sets`.

    Parameters
    ----------
    probabilities : array-like of shape (rows, classes)
        The model's probabilities for calibration rows, which it was not trained on. Each row must sum to 1 within 0.01.
    labels : array-like of shape (rows,)
        The true class of each calibration row, as its position from 0.
    coverage : float or array-like of shape (classes,), default 0.9
        The share of sets that must hold the true class, above 0 and below 1. A different coverage for each class needs
        `per_class`.
    per_class : bool, default True
        Whether the coverage must hold for each class. Otherwise it holds overall, and the classes share one threshold.

    Returns
    -------
    ndarray of float64, of shape (classes,)
        The least probability at which each class is in a set. It is 0 where there are too few calibration rows for the
        coverage, so that the class is in every set.

    Raises
    ------
    UsageError
        If an array has the wrong shape, or `coverage` is not valid.
    DataError
        If a row of `probabilities` is not a distribution, or a label is not the position of a class.

    Examples
    --------
    >>> import batchcredal
    >>> probabilities = [[0.9, 0.1], [0.8, 0.2], [0.6, 0.4], [0.7, 0.3], [0.2, 0.8], [0.1, 0.9]]
    >>> batchcredal.label_thresholds(probabilities, labels=[0, 0, 0, 1, 1, 1], coverage=0.75)
    array([0.6, 0.3])
    """
    ticks = to_ticks(_distributions(probabilities, "probabilities", ("rows", "classes")))
    coverages = _shares_by_class(coverage, "coverage", ticks.shape[1])
    if not ((coverages > 0) & (coverages < 1)).all():
        raise UsageError(f"coverage is {coverage!r}, but must be above 0 and below 1.")
    if not per_class and len(set(coverages)) > 1:
        raise UsageError("A coverage for each class needs per_class=True.")
    positions = _positions(labels, *ticks.shape)
    true_class_ticks = ticks[np.arange(len(ticks)), positions]
    return fit_thresholds(true_class_ticks, positions, coverages.tolist(), per_class).ticks / TICKS_IN_ONE


def accretive_thresholds(probabilities: ArrayLike, thresholds: ArrayLike) -> Floats:
    """Lower LABEL's thresholds until they sum to at most 1, so that no set can be empty (accretive completion).

    Each step lowers the threshold that adds the fewest classes to the sets of the calibration rows.

    Parameters
    ----------
    probabilities : array-like of shape (rows, classes)
        The model's probabilities for the calibration rows. Each row must sum to 1 within 0.01.
    thresholds : float or array-like of shape (classes,)
        The thresholds to start from, each from 0 to 1, as `label_thresholds` returns them.

    Returns
    -------
    ndarray of float64, of shape (classes,)
        The lowered thresholds, for use with `label_sets`.

    Raises
    ------
    UsageError
        If an array has the wrong shape, or a threshold is not from 0 to 1.
    DataError
        If a row of `probabilities` is not a distribution.

    Examples
    --------
    >>> import batchcredal
    >>> probabilities = [[0.9, 0.1], [0.8, 0.2], [0.3, 0.7], [0.1, 0.9]]
    >>> batchcredal.accretive_thresholds(probabilities, thresholds=[0.8, 0.6])
    array([0.4, 0.6])
    """
    ticks = to_ticks(_distributions(probabilities, "probabilities", ("rows", "classes")))
    starting = to_ticks(_shares_by_class(thresholds, "thresholds", ticks.shape[1]))
    return complete_accretively(ticks, starting) / TICKS_IN_ONE


def label_sets(probabilities: ArrayLike, thresholds: ArrayLike, empty: str = "top") -> Mask:
    """Find each row's conformal set under LABEL: the classes whose probability reaches their threshold.

    Parameters
    ----------
    probabilities : array-like of shape (rows, classes)
        The model's probabilities, computed by the same code as those of the calibration rows. Each row must sum to 1
        within 0.01.
    thresholds : float or array-like of shape (classes,)
        The thresholds, each from 0 to 1, from `label_thresholds` or `accretive_thresholds`.
    empty : {"top", "keep"}, default "top"
        What becomes of an empty set. "top" puts the most probable class in it, and "keep" leaves it empty.

    Returns
    -------
    ndarray of bool, of shape (rows, classes)
        Whether each class is in each row's set.

    Raises
    ------
    UsageError
        If an array has the wrong shape, a threshold is not from 0 to 1, or `empty` is not valid.
    DataError
        If a row of `probabilities` is not a distribution.

    Examples
    --------
    >>> import batchcredal
    >>> batchcredal.label_sets([[0.9, 0.1], [0.65, 0.35]], thresholds=[0.6, 0.3]).tolist()
    [[True, False], [True, True]]
    >>> batchcredal.label_sets([[0.55, 0.45]], thresholds=0.6, empty="keep").tolist()
    [[False, False]]
    """
    if empty == "accretive":
        raise UsageError("Accretive completion needs the calibration rows. Give thresholds from accretive_thresholds.")
    _check_choice("empty", empty, ["top", "keep"])
    ticks = to_ticks(_distributions(probabilities, "probabilities", ("rows", "classes")))
    limits = to_ticks(_shares_by_class(thresholds, "thresholds", ticks.shape[1]))
    return conformal_sets(ticks, limits, fill_empty=empty == "top")


def _blocks(probabilities: Floats) -> Iterator[tuple[slice, Members]]:
    """Yield the rows a block at a time, so that the working memory does not grow with the array."""
    row_count, member_count, class_count = probabilities.shape
    step = max(1, 4 * BLOCK_VALUES // (member_count * class_count))
    for start in range(0, row_count, step):
        rows = slice(start, start + step)
        yield rows, Members.from_probabilities(probabilities[rows])


def _check_choice(name: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UsageError(
            f"{name} is {value!r}, but must be one of {listed(choices)}.{did_you_mean(str(value), choices)}"
        )


def _check_distance(distance: str) -> None:
    try:
        checked_distance(distance)
    except ValueError as error:
        raise UsageError(f"distance is {distance!r}. {error}") from None


def _credits(costs: ArrayLike, class_count: int) -> Floats:
    """Check a cost matrix, and convert it to credits."""
    matrix = _numbers(costs, "costs")
    if matrix.shape != (class_count, class_count):
        raise UsageError(f"costs must have the shape {[class_count] * 2}, but has {list(matrix.shape)}.")
    if not (np.isfinite(matrix).all() and matrix.min() >= 0 and matrix.max() > 0):
        raise UsageError("costs must be finite, none below 0, and not all 0.")
    return credits_for(matrix)


def _shares_by_class(values: ArrayLike, name: str, class_count: int) -> Floats:
    """Check one share, or a list with a share for each class, and return a share for each class."""
    shares = _numbers(values, name)
    if shares.shape not in [(), (class_count,)] or not ((shares >= 0) & (shares <= 1)).all():
        raise UsageError(f"{name} must be one number from 0 to 1, or {class_count}: one for each class.")
    return np.resize(shares, class_count)


def _numbers(values: ArrayLike, name: str) -> Floats:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a rectangular array of numbers: {error}") from error


def _distributions(values: ArrayLike, name: str, axes: tuple[str, ...]) -> Floats:
    """Check that an array has the named axes and a distribution along the last, and scale each to sum to 1."""
    array = _numbers(values, name)
    if array.ndim != len(axes) or 0 in array.shape[1:]:
        raise UsageError(f"{name} must have the shape [{', '.join(axes)}], but has {list(array.shape)}.")
    distributions, is_valid = normalised(array)
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0].tolist()
        raise DataError(
            f"{name}{index} is [{listed(array[tuple(index)])}], which is not a distribution. "
            "Give probabilities from 0 to 1 that sum to 1, within 0.01."
        )
    return distributions


def _positions(labels: ArrayLike, row_count: int, class_count: int) -> Indices:
    """Check that each row's label is the position of a class, and return the labels as integers."""
    array = np.asarray(labels)
    if array.shape != (row_count,):
        raise UsageError(f"labels must have the shape [{row_count}], one for each row, but has {list(array.shape)}.")
    unknown = array[~np.isin(array, np.arange(class_count))]
    if len(unknown):
        raise DataError(
            f"labels must be class positions from 0 to {class_count - 1}, but hold {listed(unknown[:1].tolist())}."
        )
    return array.astype(np.intp)
