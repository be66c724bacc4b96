"""Running any exported model through a whole job, and reading every member back from `vertices`."""

import numpy as np
import polars as pl
from projects import Project
from scipy.optimize import linear_sum_assignment


def run_on(folder, table, **changes):
    """With discard 0 every member is a vertex."""
    project = Project(folder, None, [], None, table.with_columns(customer_id=pl.int_range(pl.len())))
    project.write_source(project.source)
    project.run(**{"calibration": None, "credal": {"discard": 0}} | changes)
    return project


def assert_members_are(project, expected, tolerance=1e-5):
    """`expected` is [rows, members, classes]. Vertices come nearest first, so members are matched one to one."""
    vertices = project.table("FROM vertices WHERE vertex > 0 ORDER BY customer_id")
    stored = np.repeat(vertices["probabilities"].to_list(), vertices["members"], axis=0).reshape(np.shape(expected))
    for own, wanted in zip(stored, np.asarray(expected), strict=True):
        gaps = np.abs(own[:, None] - wanted[None]).max(axis=2)
        assert gaps[linear_sum_assignment(gaps**2)].max() <= tolerance
    np.testing.assert_allclose(
        project.predictions()["probabilities"].to_list(), np.mean(expected, axis=1), atol=tolerance
    )
