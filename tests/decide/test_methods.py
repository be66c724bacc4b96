"""Distances, rules, costs and calibration, through the job file."""

import json

import numpy as np
import polars as pl
import pytest
import reference
from projects import CLASSES, FEATURES, Project, assert_matches_reference, command, customers
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.model_selection import KFold, cross_val_predict

import batchcredal
from batchcredal.vocabulary import DISTANCES

NAMED_COSTS = {"leaves": {"stays": 10, "upgrades": 4}, "stays": {"stays": 0.5}}
COSTS = [[0, 1, 10, 4], [1, 0, 1, 1], [1, 1, 0.5, 1], [1, 1, 1, 0]]
RULES = ["maximality", "e_admissibility", "interval_dominance"]


def calibration_rows(project):
    return project.members(project.holdout), project.positions(project.holdout["outcome"])


@pytest.mark.slow
@pytest.mark.parametrize(("distance", "rule"), list(zip(DISTANCES, RULES * 3, strict=False)))
@pytest.mark.parametrize("has_costs", [False, True])
def test_stored_results_equal_the_reference(project, distance, rule, has_costs):
    project.source = project.source[:100]
    project.write_source(project.source)
    project.run(credal={"discard": 0.3, "distance": distance, "rule": rule, "costs": NAMED_COSTS if has_costs else {}})
    assert_matches_reference(project, 0.3, distance=distance, rule=rule, costs=COSTS if has_costs else None)


@pytest.mark.slow
def test_costs_and_coverages_name_classes_that_are_numbers(tmp_path):
    table = customers(600).with_columns(pl.col("outcome").replace_strict(CLASSES, [10, 20, 30, 40]))
    project = Project.create(tmp_path, table, FEATURES, (200, 300), RandomForestClassifier(9, random_state=0))
    costs = {"10": {"30": 10, "40": 4}, "30": {"30": 0.5}}
    result = project.run(credal={"costs": costs}, conformal={"class_coverage": {"20": 0.6}})
    assert_matches_reference(project, result.discard, coverage=[0.9, 0.6, 0.9, 0.9], costs=COSTS)


@pytest.mark.slow
@pytest.mark.parametrize("per_class", [True, False])
def test_accretive_completion_equals_the_reference(project, per_class):
    conformal = {"coverage": 0.6, "per_class": per_class, "empty": "accretive"}
    project.run(conformal=conformal)
    assert_matches_reference(project, project.run(conformal=conformal).discard, **conformal)
    assert project.sql("SELECT bool_or(conformal_was_empty), min(len(conformal_set)) FROM predictions") == [(True, 1)]


@pytest.mark.slow
def test_tuning_and_the_coverage_table_weigh_utilities_by_the_costs(project):
    method = {"distance": "l1", "rule": "interval_dominance"}
    labels = {"path": "outcomes.parquet", "label": "outcome"}
    result = project.run(
        credal=method | {"costs": NAMED_COSTS}, labels=labels, conformal={"coverage": 0.6, "empty": "keep"}
    )
    assert result.discard == reference.tuned_discard(*calibration_rows(project), "u65", costs=COSTS, **method)
    rows = project.predictions().with_columns(point_set=pl.concat_list("prediction"))
    truth = project.positions(project.source["outcome"])
    for name, u80 in project.sql("SELECT method, u80 FROM coverage WHERE class IS NULL AND slice_column IS NULL"):
        pairs = zip(map(project.positions, rows[f"{name}_set"]), truth, strict=True)
        assert u80 == pytest.approx(np.mean([float(reference.utility(*pair, "u80", COSTS)) for pair in pairs]))


@pytest.mark.slow
@pytest.mark.parametrize("method", [{}, {"distance": "kl", "include_reference": False}])
def test_tuning_for_coverage_picks_the_references_discard(tmp_path, caplog, method):
    project = Project.create(tmp_path, customers(710), FEATURES, (500, 200), RandomForestClassifier(33, random_state=0))
    needs = [reference.members_needed(*row, **method) for row in zip(*calibration_rows(project), strict=True)]
    for coverage in (0.5, 0.8, 0.85, 0.9):
        discard = project.run(credal=method | {"tune": "coverage"}, conformal={"coverage": coverage}).discard
        assert discard == reference.conformal_discard(needs, 33, coverage)
    assert project.sql("SELECT count(*) FROM tuning") == [(33,)]
    assert "No discard" not in caplog.text


def test_a_class_that_leaves_and_comes_back_counts_from_its_last_entry():
    from batchcredal.decide.credal import CredalMethod
    from batchcredal.decide.members import Members
    from batchcredal.decide.tuning import sweep

    members = [[0.5, 0.5], [0.6, 0.4], [0.8, 0.2], [0.0, 1.0]]
    method, discards = CredalMethod("sqeuclidean", "maximality", include_reference=False), [0, 0.25, 0.5, 0.75]
    assert [1 in reference.Credal(members, d, include_reference=False).set for d in discards] == [
        True,
        False,
        False,
        True,
    ]
    ranking = method.rank(Members.from_probabilities(np.array([members])))
    assert sweep(method, ranking, np.array([1]), discards).safe_discards.tolist() == [1]


@pytest.mark.slow
def test_a_coverage_out_of_reach_is_said_so_with_the_one_in_reach(project, caplog):
    covered = sum(label in reference.Credal(row, 0).set for row, label in zip(*calibration_rows(project), strict=True))
    assert project.run(credal={"tune": "coverage"}, conformal={"coverage": 0.995}).discard == 0
    assert f"in {covered} of 300 calibration rows, which supports {covered * 10**4 // 301 / 10**4:.4f}" in caplog.text
    caplog.clear()
    project.run(credal={"tune": "coverage"}, conformal={"coverage": covered * 10**4 // 301 / 10**4})
    assert "No discard" not in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    "forest",
    [
        RandomForestClassifier(random_state=0),
        RandomForestClassifier(min_samples_leaf=3, random_state=0),
        ExtraTreesClassifier(random_state=0),
    ],
)
def test_calibrating_on_training_rows_gets_a_warning_and_on_new_rows_none(tmp_path, caplog, forest):
    project = Project.create(tmp_path, customers(2010).fill_null(0), FEATURES, (1000, 1000), forest)
    project.run()
    assert "trained on" not in caplog.text
    customers(2010).fill_null(0)[:1000].write_parquet(tmp_path / "holdout.parquet")
    assert "look like rows that the model was trained on" in command("calibrate", project.job(), "--no-compare").stderr


@pytest.mark.slow
def test_calibrate_foretells_what_jobs_store_and_writes_nothing(project):
    review = json.loads(command("calibrate", project.job(runtime={"chunk_rows": 128}), "--json").stdout)
    assert not (project.folder / "scores.duckdb").exists()
    project.write_source(project.holdout.with_columns(-pl.col("customer_id")))  # or they would count as unlabelled
    own_rows = {"labels": {"path": "customers.parquet", "label": "outcome"}}
    result = project.run(**own_rows)
    assert (review["discard"], review["calibration_id"]) == (result.discard, result.calibration_id)
    assert review["thresholds"] == project.table("SELECT * EXCLUDE (calibration_id) FROM calibration").to_dicts()
    measured = project.table("FROM coverage WHERE class IS NULL AND slice_column IS NULL ORDER BY method")[
        list(review["expected"][0])
    ]
    assert review["expected"] == [pytest.approx(row) for row in measured.to_dicts()]

    compared = {(row.pop("distance"), row.pop("rule"), row.pop("in_use")): row for row in review["comparison"]}
    assert len(compared) == 8 * 3
    project.run(credal={"distance": "euclidean", "rule": "e_admissibility"})
    (tuned,) = project.table("SELECT * EXCLUDE (calibration_id, chosen) FROM tuning WHERE chosen").to_dicts()
    assert compared["euclidean", "e_admissibility", False] == pytest.approx(tuned)
    assert compared["sqeuclidean", "maximality", True]["discard"] == result.discard


def test_calibrate_says_that_coverage_is_tuned_overall(project):
    printed = command("calibrate", project.job(credal={"tune": "coverage"}), "--no-compare").stdout
    assert "overall, though not for each class" in printed
    assert command("calibrate", project.job(calibration=None, credal={"discard": 0})).exit_code == 2


@pytest.mark.slow
def test_cross_validation_equals_the_protocol_done_by_hand(tmp_path):
    # One class has a single row, so one fold is trained without it.
    table = customers(60).fill_null(0).with_columns(pl.col("outcome").shift(1, fill_value="moves"))
    table[[*FEATURES, "outcome"]].write_parquet(tmp_path / "t.parquet")
    call = [
        "train",
        tmp_path / "t.parquet",
        "--label",
        "outcome",
        "--trees",
        6,
        "--seed",
        42,
        "--cross-validate",
        "--no-shuffle",
    ]
    measured = json.loads(command(*call, "--json").stdout)["cross_validation"]
    rows, labels = table[FEATURES].to_numpy(), table["outcome"].rank("dense").to_numpy() - 1
    forest = RandomForestClassifier(6, random_state=42)

    def members(training, test):
        forest.fit(rows[training], labels[training])
        probabilities = np.zeros((len(test), 6, 5))
        probabilities[:, :, forest.classes_] = np.stack(
            [tree.predict_proba(rows[test]) for tree in forest.estimators_], 1
        )
        return probabilities.tolist()

    discards, utilities = [], []
    for training, test in KFold(10).split(rows):
        inner = [row for fit, held in KFold(10).split(training) for row in members(training[fit], training[held])]
        discards.append(reference.tuned_discard(inner, labels[training], "u65"))
        sets = [reference.Credal(row, discards[-1]).set for row in members(training, test)]
        utilities += [reference.utility(*pair, "u80") for pair in zip(sets, labels[test], strict=True)]
    assert measured["discards"] == discards
    assert measured["measures"]["u80"] == pytest.approx(float(np.mean(utilities)))
    assert measured["measures"]["accuracy"] == pytest.approx(
        (cross_val_predict(forest, rows, labels, cv=KFold(10)) == labels).mean()
    )
    assert list(tmp_path.iterdir()) == [tmp_path / "t.parquet"]


def test_the_scorer_takes_the_same_settings(project):
    settings = {"distance": "kl", "rule": "e_admissibility", "costs": NAMED_COSTS}
    project.run(credal=settings, conformal={"empty": "accretive"})
    scorer = batchcredal.Scorer.from_model(
        project.folder / "model", project.holdout, "outcome", empty="accretive", **settings
    )
    results = pl.DataFrame(scorer.score(project.source))
    assert results.equals(project.predictions()[results.columns])
