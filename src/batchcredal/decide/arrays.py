"""The public array functions: they check their arguments, then call the kernels that the job uses."""

from collections.abc import Collection, Iterator
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from batchcredal.decide.conformal import complete_accretively, conformal_sets, fit_thresholds
from batchcredal.decide.credal import CredalMethod, credits_for
from batchcredal.decide.distances import locate
from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Indices, Mask, are_distributions, normalised, to_ticks
from batchcredal.decide.members import BLOCK_VALUES, Members
from batchcredal.decide.ranking import kept_count
from batchcredal.decide.rules import RULES
from batchcredal.errors import DataError, UsageError, did_you_mean, listed
from batchcredal.vocabulary import Rule, checked_distance


def reference_points(members: ArrayLike, distance: str = "sqeuclidean") -> Floats:
    """The distribution nearest to each row's members: [rows, members, classes] -> [rows, classes]."""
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
    """Which classes are in each row's credal set: [rows, members, classes] -> bool [rows, classes].

    `costs[true][predicted]` is the loss, 0/1 by default.
    """
    _check_distance(distance)
    _check_choice("rule", rule, RULES)
    if not (isinstance(discard, Real) and 0 <= discard <= 1):
        raise UsageError(f"discard is {discard!r}, but must be a share from 0 to 1.")
    probabilities = _distributions(members, "members", ("rows", "members", "classes"))
    credits = None if costs is None else _credits(costs, probabilities.shape[2])
    method, keep = CredalMethod(distance, rule, include_reference, credits), kept_count(probabilities.shape[1], discard)
    sets = np.empty(probabilities.shape[::2], dtype=bool)
    for rows, block in _blocks(probabilities):
        sets[rows] = method.decide(method.rank(block), keep).sets
    return sets


def label_thresholds(
    probabilities: ArrayLike, labels: ArrayLike, coverage: ArrayLike = 0.9, per_class: bool = True
) -> Floats:
    """LABEL's threshold for each class, from calibration rows, [rows, classes], and their classes from 0.

    `coverage` is one number, or with `per_class` one for each class.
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
    """Thresholds lowered until no set can be empty, judged on the calibration rows, [rows, classes]."""
    ticks = to_ticks(_distributions(probabilities, "probabilities", ("rows", "classes")))
    starting = to_ticks(_shares_by_class(thresholds, "thresholds", ticks.shape[1]))
    return complete_accretively(ticks, starting) / TICKS_IN_ONE


def label_sets(probabilities: ArrayLike, thresholds: ArrayLike, empty: str = "top") -> Mask:
    """Which classes reach their threshold: [rows, classes] -> bool [rows, classes]."""
    if empty == "accretive":
        raise UsageError("Accretive completion needs the calibration rows. Give thresholds from accretive_thresholds.")
    _check_choice("empty", empty, ["top", "keep"])
    ticks = to_ticks(_distributions(probabilities, "probabilities", ("rows", "classes")))
    limits = to_ticks(_shares_by_class(thresholds, "thresholds", ticks.shape[1]))
    return conformal_sets(ticks, limits, fill_empty=empty == "top")


def _blocks(probabilities: Floats) -> Iterator[tuple[slice, Members]]:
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
    matrix = _numbers(costs, "costs")
    if matrix.shape != (class_count, class_count):
        raise UsageError(f"costs must have the shape {[class_count] * 2}, but has {list(matrix.shape)}.")
    if not (np.isfinite(matrix).all() and matrix.min() >= 0 and matrix.max() > 0):
        raise UsageError("costs must be finite, none below 0, and not all 0.")
    return credits_for(matrix)


def _shares_by_class(values: ArrayLike, name: str, class_count: int) -> Floats:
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
    array = _numbers(values, name)
    if array.ndim != len(axes) or 0 in array.shape[1:]:
        raise UsageError(f"{name} must have the shape [{', '.join(axes)}], but has {list(array.shape)}.")
    is_valid = are_distributions(array)
    if not is_valid.all():
        place = np.argwhere(~is_valid)[0].tolist()
        raise DataError(
            f"{name}{place} is [{listed(array[tuple(place)])}], which is not a distribution. "
            "Give probabilities from 0 to 1 that sum to 1, within 0.01."
        )
    return normalised(array)


def _positions(labels: ArrayLike, row_count: int, class_count: int) -> Indices:
    array = np.asarray(labels)
    if array.shape != (row_count,):
        raise UsageError(f"labels must have the shape [{row_count}], one for each row, but has {list(array.shape)}.")
    unknown = array[~np.isin(array, np.arange(class_count))]
    if len(unknown):
        raise DataError(
            f"labels must be class positions from 0 to {class_count - 1}, but hold {listed(unknown[:1].tolist())}."
        )
    return array.astype(np.intp)
