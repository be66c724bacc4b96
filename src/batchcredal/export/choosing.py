"""Choose the container in which the original estimators are given their rows.

It is the sample's own container, unless the estimators cannot have been fitted on one of that kind.
"""

import logging
from collections.abc import Callable

import numpy as np
import polars as pl
import pyarrow as pa

from batchcredal.errors import UsageError, listed
from batchcredal.export.originals import Originals
from batchcredal.export.parity import TOLERANCE, blocks
from batchcredal.export.readers.containers import ArrowContainer, Container, MatrixContainer, PolarsContainer, StandIn

log = logging.getLogger(__name__)

# Returns the estimators as they behave when their rows come in the given container.
Ask = Callable[[Container], Originals]


def for_own_container(ask: Ask, container: Container) -> Originals:
    """Use the sample's own container, or pandas if the estimator shows that it was not fitted on that kind.

    People often fit on pandas, and then give a sample in polars or Arrow.
    """
    chosen = _own_or_stand_in(ask, container)
    if isinstance(container, ArrowContainer):
        columns = container.dictionaries_with_nulls
        if unsettled := [name for name in chosen.frames.without_fitted_null if container.spelling(name) in columns]:
            raise UsageError(
                f"The sample's dictionary column {listed(unsettled)} has NULLs, which pyarrow hands to scikit-learn as "
                "whichever category comes last. If the estimator was fitted on this table, cast the column to text and "
                "fit again. Otherwise, give the sample in the container that it was fitted on."
            )
    if unfilled := chosen.frames.unfilled:
        log.warning(
            "In %s, a NULL in %s is None, which the estimator's imputer does not fill, and nor will the export. "
            "If it was fitted on pandas, where a NULL is NaN and is filled, give the sample as a pandas frame.",
            container.description,
            listed(unfilled),
        )
    return chosen


def _own_or_stand_in(ask: Ask, container: Container) -> Originals:
    given = ask(container)
    if not container.is_as_given or isinstance(container, MatrixContainer):
        return given
    foreign_nulls = given.frames.foreign_nulls
    is_usable = given.frames.has_fitted_types and given.takes_sample()
    if is_usable and not foreign_nulls and not given.sample.rejects.num_rows:
        return given
    stand_in = for_pandas(ask, container.table)
    if not is_usable:
        return stand_in
    if not foreign_nulls and len(stand_in.sample.accepted) <= len(given.sample.accepted):
        return given
    # Neither polars nor Arrow can hold NaN in text, so an estimator that saw one was surely fitted on pandas or numpy.
    if all(null is None for null in foreign_nulls.values()):
        _check_same_answers(stand_in, given, "Give the sample in the container and types that it was fitted on.")
    if misread := [feature.name for feature in given.features if feature.name in foreign_nulls and feature.nullable]:
        log.warning(
            "The estimator was not fitted on a table like the sample: there it would not recognise a NULL in %s. "
            "The export treats NULL as the missing value that it was fitted with.",
            listed(misread),
        )
    return stand_in


def for_pandas(ask: Ask, table: pa.Table) -> Originals:
    """Use a pandas frame with numpy's types, keeping integers and booleans if the estimators accept them.

    Otherwise they become floats, since an imputer that was fitted on floats may take nothing else.
    """
    originals = ask(StandIn(table, keeps_integers=True))
    return originals if originals.takes({}) else ask(StandIn(table, keeps_integers=False))


def for_unknown_container(ask: Ask, table: pa.Table) -> Originals:
    """Use pandas for a sample from a file, and refuse if polars would give different probabilities."""
    assumed = for_pandas(ask, table)
    if any(feature.float32 for feature in assumed.features):
        other = ask(PolarsContainer(pl.DataFrame(table)))
        if other.frames.has_fitted_types and other.takes_sample():
            _check_same_answers(assumed, other, "Say which it was fitted on, with --container.")
    return assumed


def _check_same_answers(first: Originals, second: Originals, remedy: str) -> None:
    """Raise UsageError if the estimators give different probabilities for the sample in the two containers.

    Rows with a NULL category are left out, since those are known to differ, and are settled separately.
    """
    ours, theirs = (one.sample.accepted[~one.null_categories.any(axis=1)] for one in (first, second))
    shared = np.intersect1d(ours, theirs)
    differing = 0
    for block in blocks(shared, first.sample.matrix.shape[1]):
        answers = (one.answers(np.searchsorted(one.sample.accepted, block)) for one in (first, second))
        gaps = [np.abs(one - other).max(axis=1) for one, other in zip(*answers, strict=True)]
        differing += int((np.max(gaps, axis=0) > TOLERANCE).sum())
    if differing:
        raise UsageError(
            f"For {differing:,} of the sample's rows, the estimator gives other probabilities in a pandas frame with "
            f"numpy's types than in {second.container.description}, since it computes float32 columns differently in "
            f"the two. {remedy}"
        )
