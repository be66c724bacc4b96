"""The names of distances, decision rules, tree engines, slices and promises, which several layers share."""

import re
from typing import Literal

from batchcredal.errors import did_you_mean, listed

Rule = Literal["maximality", "e_admissibility", "interval_dominance"]
TreeEngine = Literal["auto", "onnxruntime", "compiled"]

# The values of `slice_column` in `coverage` that are ours. Any other is one of the user's segments.
OWN_SLICES = ("prediction", "set_size", "single_answer", "automated_as", "conformal_was_empty")

GROUP_COLUMN = "conformal_group"  # the result column that names a row's group, which is measured like a segment
PROMISES = ("automation", "coverage")  # the kinds of alert that say that a promise is broken

DISTANCES = ("sqeuclidean", "l1", "euclidean", "minkowski:3", "chebyshev", "kl", "jensen_shannon", "inner_product")
# Above this power the solver cannot prove its answer, and the distance is almost the same as chebyshev.
MOST_MINKOWSKI_POWER = 10


def checked_distance(name: str) -> str:
    """Return `name` if it is a valid distance, or raise a ValueError that lists the valid ones."""
    power = re.fullmatch(r"minkowski:([0-9]+(?:\.[0-9]+)?)", str(name))
    if name in DISTANCES or (power and 1 <= float(power[1]) <= MOST_MINKOWSKI_POWER):
        return name
    raise ValueError(
        f"Use one of {listed(DISTANCES)}, where Minkowski's power may be any from 1 to {MOST_MINKOWSKI_POWER}."
        f"{did_you_mean(str(name), DISTANCES)}"
    )
