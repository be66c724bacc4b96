"""Groups, other scores and p-values, from the job file to the tables and the other interfaces."""

from datetime import date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import reference
from crepes import ConformalClassifier
from projects import CLASSES, LABELS, answer, command
from reports import write_report

import batchcredal
from batchcredal.scorer.groups import group_names

P_VALUES = "SELECT list(p_value ORDER BY position) FROM class_probabilities GROUP BY customer_id ORDER BY customer_id"


def true_scores(project, scorer, column="probabilities"):
    scores = np.array(scorer.score(project.holdout)[column].to_pylist())
    labels = project.positions(project.holdout["outcome"])
    return np.round(scores[np.arange(len(labels)), labels] * 1e7), labels


@pytest.mark.both_stores
@pytest.mark.parametrize("per_class", [True, False])
def test_sets_and_p_values_are_the_literal_ones_with_small_null_and_unseen_groups(project, per_class):
    def regions(rows, odd):
        position = pl.int_range(pl.len())
        return rows.with_columns(region=pl.when(position < 6).then(pl.lit(odd)).when(position % 3 > 0).then("region"))

    project.holdout = regions(project.holdout, "tiny")
    project.holdout.write_parquet(project.folder / "holdout.parquet")
    source = pl.concat([regions(project.source[:150], "tiny"), regions(project.source[150:], "unseen")])
    project.write_source(source)
    result = command("run", project.job(conformal={"groups": ["Region"], "per_class": per_class, "empty": "keep"}))
    assert "promise of their own" in result.stderr and "Region=tiny (has" in result.stderr
    assert "6 rows are in groups that calibration never saw" in result.stderr
    calibration = [
        *zip(
            *true_scores(project, batchcredal.Scorer.from_job(project.folder / "job.toml")),
            project.holdout["region"],
            strict=True,
        )
    ]
    for row, (p_values,) in zip(project.predictions().to_dicts(), project.sql(P_VALUES), strict=True):
        cells = [reference.cell_scores(calibration, row["Region"], k, 0.9, per_class) for k in range(4)]
        scores = [round(value * 1e7) for value in row["probabilities"]]
        assert project.positions(row["conformal_set"]) == [
            k for k in range(4) if scores[k] >= reference.threshold_of(cells[k], 0.1)
        ]
        assert p_values == pytest.approx(list(map(reference.p_value, cells, scores, strict=True)))
        assert row["conformal_group"] == f"Region={row['Region'] or 'NULL'}"
    assert project.sql("SELECT DISTINCT group_name FROM calibration WHERE is_shared") == [("Region=tiny",)]


def test_grouped_sets_and_p_values_equal_those_of_crepes(project):
    project.run(conformal={"groups": ["region"], "coverage": 0.82, "empty": "keep"})
    scores, labels = true_scores(project, batchcredal.Scorer.from_job(project.folder / "job.toml"))
    bins = {name: 4 * number for number, name in enumerate(["north", "south", "west"])}
    theirs = ConformalClassifier().fit(-scores, bins=project.holdout["region"].replace_strict(bins).to_numpy() + labels)
    rows = project.predictions()
    alphas, own_bins = (
        -np.round(np.array(rows["probabilities"].to_list()) * 1e7),
        rows["region"].replace_strict(bins).to_numpy(),
    )
    expected = np.column_stack([theirs.predict_p(alphas, bins=own_bins + k, smoothing=False)[:, k] for k in range(4)])
    assert np.array(project.sql(P_VALUES))[:, 0] == pytest.approx(expected)
    sets = np.column_stack(
        [theirs.predict_set(alphas, bins=own_bins + k, confidence=0.82, smoothing=False)[:, k] for k in range(4)]
    )
    assert rows["conformal_set"].to_list() == [np.array(CLASSES)[own == 1].tolist() for own in sets]


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize("score", ["aps", "raps"])
def test_every_interface_and_chunk_size_gives_the_same_sets_and_p_values_give_any_other(project, score):
    conformal = {"groups": ["region"], "score": score, "empty": "keep", "per_class": False}
    project.run("a", conformal=conformal | {"coverage": 0.7})
    project.write_source(project.source.reverse())
    project.run("b", conformal=conformal, runtime={"chunk_rows": 37})
    rows = project.predictions().filter(partition_id="b")
    columns = ["conformal_set", "conformal_group", "conformal_scores", "automate"]
    by_settings = batchcredal.Scorer.from_model(project.folder / "model", project.holdout, "outcome", **conformal)
    for scorer in (by_settings, batchcredal.Scorer.from_job(project.folder / "job.toml")):
        assert pl.DataFrame(scorer.score(project.source))[columns].equals(rows[columns])
    with duckdb.connect() as connection:
        batchcredal.register_scorer(connection, project.folder / "job.toml")
        connection.register("source", project.source)
        assert connection.sql("SELECT unnest(score(source)) FROM source").pl()[columns].equals(rows[columns])
    other = "SELECT coalesce(list(class ORDER BY position) FILTER (p_value > 1 - 0.9), []) FROM class_probabilities"
    assert [
        own for (own,) in project.sql(f"{other} WHERE partition_id = 'a' GROUP BY customer_id ORDER BY customer_id")
    ] == rows["conformal_set"].to_list()
    found = answer("explain", project.folder / "job.toml", "--key", rows["customer_id"][0])
    assert [own["score"] >= own["threshold"] for own in found["classes"]] == [
        own["in_conformal_set"] for own in found["classes"]
    ]
    assert rows["conformal_group"][0] in found["conformal_notes"][0]


def test_the_random_numbers_of_aps_are_uniform(project):
    project.run(conformal={"score": "aps"})
    rows = project.predictions()
    noise = np.sort((1 - rows["conformal_scores"].list.max()) / rows["probabilities"].list.max())
    assert np.abs(noise - np.linspace(0, 1, len(noise))).max() < 0.1


def test_a_value_names_the_same_group_in_any_type_and_text_cannot_imitate_another(project):
    position = pl.int_range(pl.len())
    names = pl.Series(['a, b="c"', "NULL", None]).gather(np.arange(300) % 3)
    project.holdout.with_columns(band=(position % 2).cast(pl.Float64), flag=True, name=names).write_parquet(
        project.folder / "holdout.parquet"
    )
    project.source.with_columns(band=position % 2, flag=pl.lit("TRUE"), name=names).write_csv(
        project.folder / "rows.csv"
    )
    project.run(source={"path": "rows.csv"}, conformal={"groups": ["band", "flag", "name"], "per_class": False})
    expected = {
        (f"band={band}, flag=true, name={name}",) for band in (0, 1) for name in (r'"a, b=\"c\""', '"NULL"', "NULL")
    }
    assert set(project.sql("SELECT conformal_group FROM predictions")) == expected
    assert set(project.sql("SELECT group_name FROM calibration WHERE rank > 0 AND group_name NOT NULL")) == expected


@pytest.mark.parametrize(
    "values",
    [
        [pa.array([0.1], pa.float32()), pa.array([0.1]), pa.array([Decimal("0.10")]), pa.array([" 0.100"])],
        [pa.array([date(2027, 1, 31)]), pa.array([datetime(2027, 1, 31)]), pa.array(["2027-01-31"])],
        [pa.array([100]), pa.array([100.0]), pa.array(["100"]).dictionary_encode()],
    ],
)
def test_numbers_and_dates_name_one_group_in_any_type(values):
    assert len({group_names(["x"], pa.table({"x": own}), "")[0].as_py() for own in values}) == 1


@pytest.mark.slow
def test_a_group_that_falls_short_alerts_by_name_and_shows_in_the_report(project):
    is_south = pl.col("region") == "south"
    project.source.with_columns(
        outcome=pl.when(is_south).then(pl.col("outcome").shuffle(0)).otherwise("outcome")
    ).write_parquet(project.folder / "outcomes.parquet")
    result = command(
        "run", project.job(labels=LABELS, conformal={"groups": ["region"], "per_class": False, "coverage": 0.8})
    )
    assert (result.exit_code, "labelled rows with region=south, where" in result.stderr) == (4, True)
    assert project.sql("SELECT group_name FROM alerts WHERE group_name NOT NULL") == [("region=south",)]
    worst, *others = answer("report", project.folder / "job.toml")["labelled"]["groups"]
    assert (worst["name"], worst["target"], worst["has_alert"], any(own["has_alert"] for own in others)) == (
        "region=south",
        0.8,
        True,
        False,
    )
    assert "Coverage by group" in write_report(project).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("conformal", "words"),
    [
        ({"groups": ["customer_id"]}, "more than 1,000 groups"),
        ({"groups": ["outcome"]}, "has the label among its groups"),
        ({"groups": ["region"], "empty": "accretive"}, "does not go with groups"),
        ({"adapt": True}, "Add a [labels] section"),
    ],
)
def test_settings_that_cannot_work_are_refused(project, conformal, words):
    many = pl.concat([project.holdout] * 4).with_columns(customer_id=pl.int_range(pl.len()))
    many.write_parquet(project.folder / "holdout.parquet")
    result = command("run", project.job(conformal=conformal))
    assert (result.exit_code, words in result.stderr) == (2, True)
