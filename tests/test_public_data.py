"""Checks on real tables and on worked cases, which are not part of the project."""

import os
from pathlib import Path

import polars as pl
import pytest
from projects import Project, assert_matches_reference
from sklearn.ensemble import RandomForestClassifier

pytestmark = pytest.mark.skipif(
    "BATCHCREDAL_DATA" not in os.environ, reason="set BATCHCREDAL_DATA to a folder of the tables in docs/benchmarks.md"
)


def shuffled(name):
    table = pl.read_parquet(Path(os.environ["BATCHCREDAL_DATA"], f"{name}.parquet"))
    return table.sample(fraction=1, shuffle=True, seed=0).rename({"label": "outcome"})


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize(("name", "training_rows"), [("letter", 10_000), ("covertype", 20_000), ("waveform", 2_000)])
def test_stored_sets_and_vertices_equal_the_reference(tmp_path, name, training_rows, min_samples_leaf):
    table = shuffled(name)[: training_rows + 3_000]
    forest = RandomForestClassifier(min_samples_leaf=min_samples_leaf, random_state=0, n_jobs=-1)
    features = table.drop("outcome").columns
    project = Project.create(tmp_path, table.with_row_index("customer_id"), features, (training_rows, 1_000), forest)
    assert_matches_reference(project, project.run().discard)
    assert_matches_reference(project, project.run(credal={"discard": 0.1}).discard)
