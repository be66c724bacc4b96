"""What a run stores, against the literal reference."""

import json

import numpy as np
import polars as pl
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from projects import CLASSES, FEATURES, LABELS, Project, assert_matches_reference, customers
from scipy.stats import binomtest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

import batchcredal

pytestmark = pytest.mark.both_stores

VERTICES = "SELECT * EXCLUDE (run_id) FROM vertices ORDER BY customer_id, vertex"


@pytest.mark.slow
@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(40, random_state=0),
        RandomForestClassifier(40, min_samples_leaf=5, random_state=0),
        ExtraTreesClassifier(16, random_state=0),
    ],
    ids=["pure", "impure", "extra"],
)
def test_stored_sets_and_vertices_equal_the_reference(tmp_path, forest):
    project = Project.create(tmp_path, customers(1000), FEATURES, (500, 200), forest)
    assert_matches_reference(project, project.run().discard)
    project.run(credal={"discard": 0.1, "include_reference": False}, conformal={"per_class": False, "empty": "keep"})
    assert_matches_reference(project, 0.1, include_reference=False, per_class=False, empty="keep")


@pytest.mark.slow
@pytest.mark.parametrize("tune", ["u65", "u80"])
def test_auto_picks_the_references_discard(project, tune):
    expected = reference.tuned_discard(
        project.members(project.holdout), project.positions(project.holdout["outcome"]), tune
    )
    assert project.run(credal={"tune": tune}).discard == expected
    assert project.sql("SELECT count(*), list(discard) FILTER (chosen) FROM tuning") == [(20, [expected])]


def test_auto_takes_the_smallest_discard_on_a_tie(tmp_path):
    table = pl.DataFrame({"customer_id": range(90), "x": [0, 1] * 45, "outcome": ["a", "b"] * 45})
    assert (
        Project.create(tmp_path, table, ["x"], (40, 30), RandomForestClassifier(5, random_state=0)).run().discard == 0
    )


@pytest.fixture(scope="module")
def usual_results(template, tmp_path_factory):
    project = template.copy_to(tmp_path_factory.mktemp("usual"))
    project.run()
    return project.predictions(), project.table(VERTICES)


@pytest.mark.slow
@settings(max_examples=10)
@given(chunk_rows=st.integers(13, 400), threads=st.integers(1, 4), seed=st.integers(0, 999))
def test_chunks_threads_and_the_order_of_rows_and_members_change_nothing(
    template, tmp_path_factory, usual_results, chunk_rows, threads, seed
):
    project = template.copy_to(tmp_path_factory.mktemp("varied"))
    project.write_source(project.source.sample(fraction=1, shuffle=True, seed=seed))
    project.holdout.sample(fraction=1, shuffle=True, seed=seed).write_parquet(project.folder / "holdout.parquet")
    shuffled = RandomForestClassifier()
    vars(shuffled).update(vars(project.forest))
    shuffled.estimators_ = [project.forest.estimators_[m] for m in np.random.default_rng(seed).permutation(20)]
    batchcredal.export_model(shuffled, project.holdout[FEATURES], project.folder / "model")
    project.run(runtime={"chunk_rows": chunk_rows, "threads": threads})
    assert_frame_equal(project.predictions().drop("model_id"), usual_results[0].drop("model_id"), check_exact=True)
    assert_frame_equal(project.table(VERTICES), usual_results[1], check_exact=True)


@pytest.mark.slow
def test_a_table_of_many_blocks_keeps_each_row_with_its_key(project, usual_results):
    copies = project.source.join(pl.DataFrame({"copy": range(400)}), how="cross")
    project.write_source(copies)
    project.run(source={"key": ["customer_id", "copy"]})
    assert sorted(project.sql("SELECT customer_id, copy FROM predictions")) == sorted(
        copies["customer_id", "copy"].rows()
    )
    distinct = project.table("SELECT DISTINCT * EXCLUDE (run_id, copy) FROM predictions ORDER BY customer_id")
    assert_frame_equal(distinct, usual_results[0], check_exact=True)


def test_sql_on_stored_numbers_gives_the_stored_conformal_sets(project):
    project.run(conformal={"empty": "keep"})
    disagreements = """SELECT count(*) FROM predictions, calibration
        WHERE (probabilities[position] >= threshold) <> list_contains(conformal_set, class)"""
    assert project.sql(disagreements) == [(0,)]


@pytest.mark.slow
@pytest.mark.parametrize(("vertices", "condition"), [("imprecise", "len(credal_set) > 1"), ("none", "false")])
def test_fewer_vertices_leave_the_predictions_whole(project, usual_results, vertices, condition):
    project.run(output={"vertices": vertices})
    assert_frame_equal(project.predictions(), usual_results[0], check_exact=True)
    wanted = project.table(f"SELECT customer_id FROM predictions WHERE {condition}")
    assert_frame_equal(project.table(VERTICES), usual_results[1].join(wanted, on="customer_id", how="semi"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "sql_type"),
    [
        ([10, 20, 30, 2**60], "BIGINT"),
        ([1.0, 2.0, 3.0, 4.0], "DOUBLE"),
        ([False, True, False, True], "BOOLEAN"),
        (["hId", "hid", "it's", "<b>"], "VARCHAR"),
    ],
)
def test_classes_keep_their_type(tmp_path, classes, sql_type):
    table = customers(500).with_columns(pl.col("outcome").replace_strict(CLASSES, classes))
    project = Project.create(tmp_path, table, FEATURES, (200, 200), RandomForestClassifier(9, random_state=0))
    assert_matches_reference(project, project.run(labels=LABELS).discard)
    assert project.sql("SELECT DISTINCT typeof(prediction), typeof(credal_set) FROM predictions") == [
        (sql_type, f"{sql_type}[]")
    ]
    assert project.sql("SELECT position, class FROM classes ORDER BY 1") == list(enumerate(sorted(set(classes)), 1))
    assert project.sql("SELECT DISTINCT labelled FROM coverage WHERE class IS NULL AND slice_column IS NULL") == [
        (100,)
    ]


def test_without_calibration_there_is_no_conformal_set(project):
    project.run(calibration=None, credal={"discard": 0.4}, labels=LABELS)
    assert project.sql(
        "SELECT count(credal_set), count(conformal_set), count(conformal_was_empty) FROM predictions"
    ) == [(300, 0, 0)]
    assert project.sql("SELECT DISTINCT method FROM coverage ORDER BY 1") == [("credal",), ("point",)]


def test_a_class_with_too_few_rows_is_in_every_set_and_the_user_is_told(project, caplog):
    is_pausing = pl.col("outcome") == "pauses"
    project.holdout.filter(~is_pausing | (is_pausing.cum_sum() <= 8)).write_parquet(project.folder / "holdout.parquet")
    project.run()
    assert '"pauses" (has 8, needs 9)' in caplog.text
    assert project.sql("SELECT bool_and('pauses' IN conformal_set) FROM predictions") == [(True,)]


@pytest.mark.slow
def test_coverage_equals_a_count_by_hand(project):
    project.write_source(project.source.with_columns(pl.col("region").replace("west", None)))
    project.run(labels=LABELS, source={"segments": ["region"]}, automation={"max_error": 0.35})
    rows = project.predictions().join(project.source, on="customer_id", how="left").to_dicts()
    coverage = project.table("SELECT * FROM coverage").to_dicts()
    slices = set()
    for method in ("point", "credal", "conformal"):
        slices |= {(method, *place) for row in rows for place in slices_of(row, method)}
    assert {(row["method"], row["slice_column"], row["slice_value"]) for row in coverage} == slices
    assert len(coverage) == len(slices) + 3 * len(CLASSES)
    for stored in coverage:
        among = [row for row in rows if stored["class"] in (None, row["outcome"])]
        among = [
            row for row in among if (stored["slice_column"], stored["slice_value"]) in slices_of(row, stored["method"])
        ]
        sets = [row.get(f"{stored['method']}_set", [row["prediction"]]) for row in among]
        labelled = [(row, classes) for row, classes in zip(among, sets, strict=True) if row["outcome"]]
        imprecise = [(row, classes) for row, classes in labelled if len(classes) > 1]
        covered = sum(row["outcome"] in classes for row, classes in labelled)
        interval = binomtest(covered, len(labelled)).proportion_ci(method="wilson")
        expected = {
            "scored": len(among),
            "labelled": len(labelled),
            "labelled_share": len(labelled) / len(among),
            "coverage": covered / len(labelled),
            "coverage_low": interval.low,
            "coverage_high": interval.high,
            "mean_size": average(len(classes) for classes in sets),
            "determinacy": average(len(classes) == 1 for classes in sets),
            "u65": average(reference.utility(classes, row["outcome"], "u65") for row, classes in labelled),
            "u80": average(reference.utility(classes, row["outcome"], "u80") for row, classes in labelled),
            "accuracy": average(row["prediction"] == row["outcome"] for row, _ in labelled),
            "imprecise_size": average(len(classes) for classes in sets if len(classes) > 1),
            "imprecise_accuracy": average(row["prediction"] == row["outcome"] for row, _ in imprecise),
            "imprecise_coverage": average(row["outcome"] in classes for row, classes in imprecise),
        }
        assert {name: stored[name] for name in expected} == pytest.approx(expected)


def slices_of(row, method):
    slices = {None: None, "region": row["region"], "prediction": row["prediction"]}
    if method != "point":
        slices["set_size"] = str(len(row[f"{method}_set"]))
    if len(row.get(f"{method}_set", [])) == 1 and not (method == "conformal" and row["conformal_was_empty"]):
        slices["single_answer"] = row[f"{method}_set"][0]
    if method == "conformal" and row["automate"]:
        slices["automated_as"] = row["prediction"]
    if method == "conformal":
        slices["conformal_was_empty"] = str(row["conformal_was_empty"]).lower()
    return slices.items()


def average(values):
    values = list(values)
    return float(sum(values) / len(values)) if values else None


@pytest.mark.parametrize("labels", [None, {"path": "not-yet.parquet", "label": "outcome"}])
def test_sizes_are_measured_before_any_label(project, labels):
    project.run(labels=labels)
    ((size,),) = project.sql("SELECT avg(len(credal_set)) FROM predictions")
    stored = project.sql(
        "SELECT scored, labelled, coverage, mean_size FROM coverage WHERE method = 'credal' AND slice_column IS NULL"
    )
    assert stored == [(300, 0, None, pytest.approx(size))]


def test_repeated_labels_count_once_and_conflicting_ones_not_at_all(project, caplog):
    labels = project.source["customer_id", "outcome"]
    conflicting = labels[:3].with_columns(pl.col("outcome").replace(CLASSES, [*CLASSES[1:], "moved"]))
    labels = pl.concat([labels[:3], labels[3:5].with_columns(outcome=pl.lit("moved")), labels[5:]])
    pl.concat([labels, labels, conflicting]).write_parquet(project.folder / "outcomes.parquet")
    project.run(labels=LABELS)
    assert project.sql(
        "SELECT DISTINCT scored, labelled FROM coverage WHERE class IS NULL AND slice_column IS NULL"
    ) == [(300, 297)]
    assert project.sql(
        "SELECT rows_labelled, rows_conflicting, conflicting_keys, rows_unknown, unknown_labels FROM evaluations"
    ) == [(295, 3, ["801", "802", "803"], 2, ["moved"])]
    assert "3 rows count as unlabelled, since their labels disagree" in caplog.text
    assert 'name no class of the model: "moved"' in caplog.text


def test_runs_records_what_was_done(project):
    result = project.run()
    (run,) = project.table("SELECT * FROM runs").to_dicts()
    assert (run["run_id"], run["status"], run["is_current"]) == (1, "finished", True)
    assert (run["rows_read"], run["rows_scored"], run["rows_rejected"]) == (300, 300, 0)
    assert (run["model_id"], run["calibration_id"], run["discard"]) == (
        result.model_id,
        result.calibration_id,
        result.discard,
    )
    assert run["started_at"] < run["finished_at"]
    assert json.loads(run["settings"])["conformal"]["coverage"] == 0.9
    assert "onnxruntime" in json.loads(run["versions"])
    project.run(force=True)
    project.write_source(project.source[:10])
    project.run()
    first, same, changed = project.table("SELECT input_fingerprint FROM runs ORDER BY run_id").to_series()
    assert first == same != changed


@pytest.mark.slow
@pytest.mark.parametrize("place", [1, 99, 100, 299])
def test_a_repeat_among_rising_keys_is_found_even_between_chunks(project, place):
    project.write_source(project.source.with_columns(project.source["customer_id"].clone().scatter(place, 800 + place)))
    with pytest.raises(batchcredal.DataError, match=f"2 rows have the value {800 + place}"):
        project.run(runtime={"chunk_rows": 100})
