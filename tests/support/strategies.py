"""Inputs for the property tests."""

import numpy as np
from hypothesis import strategies as st

from batchcredal import vocabulary

DISTANCES = [*vocabulary.DISTANCES, "minkowski:1.2", "minkowski:10"]


@st.composite
def ensembles(draw, most_classes=6, most_members=12):
    """[6, members, classes], from few draws of a die, so that members coincide, sit in corners and tie."""
    classes, members = draw(st.integers(1, most_classes)), draw(st.integers(1, most_members))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    draws = draw(st.sampled_from([1, 2, 3, 7, 1000, 10**9]))
    return rng.multinomial(draws, rng.dirichlet(np.ones(classes), (6, 1)), (6, members)) / draws
