"""Jobs, `train` and `export` give the same results from CSV files as from Parquet."""

import json
import tomllib
from pathlib import Path

import joblib
import polars as pl
import pytest
from csv_files import save
from polars.testing import assert_frame_equal
from projects import FEATURES, command

from batchcredal.errors import UsageError
from batchcredal.sources.load import location_of, read_table


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"delimiter": ";", "decimal": ","}])
def test_a_job_on_csv_equals_the_job_on_parquet(project, settings):
    sections = {"source": "customers", "calibration": "holdout", "labels": "outcomes"}
    extras = {"source": {"keep": ["region"]}, "calibration": {}, "labels": {"label": "outcome"}}
    coverage = "SELECT * EXCLUDE (run_id) FROM coverage ORDER BY ALL"
    project.run(**{name: {"path": f"{file}.parquet"} | extras[name] for name, file in sections.items()})
    expected = project.predictions(), project.table(coverage)
    (project.folder / "scores.duckdb").unlink()
    for file in sections.values():
        table = pl.read_parquet(f"{file}.parquet")
        table.write_csv(f"{file}.csv", separator=settings.get("delimiter", ","), decimal_comma=bool(settings))
    project.run(**{name: {"path": f"{file}.csv", "csv": settings} | extras[name] for name, file in sections.items()})
    assert_frame_equal(project.predictions(), expected[0])
    assert_frame_equal(project.table(coverage), expected[1])
    assert not list(project.folder.rglob("*spill*"))


def test_the_fingerprint_follows_the_users_file(project):
    source = {"path": "customers.csv"}
    for rows, runs in [(project.source, 2), (project.source[:50], 1)]:
        rows.write_csv("customers.csv")
        for _ in range(runs):
            project.run(force=True, source=source)
    first, again, changed = project.sql("SELECT input_fingerprint FROM runs ORDER BY run_id")
    assert first == again != changed


def test_a_kept_column_that_is_empty_one_night_takes_the_type_of_the_next(project):
    for night, note in [("1", None), ("2", 7)]:
        project.source.with_columns(note=note).write_csv("customers.csv")
        project.run(night, source={"path": "customers.csv", "keep": ["note"]})
    assert project.sql("SELECT DISTINCT note FROM predictions ORDER BY note") == [(7,), (None,)]


OPTIONS = ["--decimal", ",", "--encoding", "utf-16", "--skip-rows", "1", "--null-values", "-", "--null-values", "?"]


def save_with_every_setting(table):
    return save(("Kunden\n" + table.write_csv(separator="\t", decimal_comma=True)).encode("utf-16"), "rows.tsv")


def test_train_and_export_make_the_same_models_from_csv_as_from_parquet(project):
    joblib.dump(project.forest, "forest.joblib")
    table = project.holdout.select(*FEATURES, "outcome")
    table.write_parquet("rows.parquet")
    for name, data in {"parquet": ["rows.parquet"], "csv": [save_with_every_setting(table), *OPTIONS]}.items():
        trained = command("train", *data, "--label", "outcome", "--trees", 5, "-o", name)
        exported = command("export", "forest.joblib", "--sample", *data, "--exclude", "outcome", "-o", f"{name}/own")
        assert (trained.exit_code, exported.exit_code) == (0, 0), trained.output + exported.output
    for file in ["model/manifest.json", "own/manifest.json"]:
        assert Path("csv", file).read_text() == Path("parquet", file).read_text()


def test_the_starter_job_carries_the_csv_options(project):
    data = save_with_every_setting(project.holdout.drop("region"))
    options = [*OPTIONS, "--label", "outcome", "--key", "customer_id", "--trees", 5]
    command("train", data, *options, "--score", data, "-o", "out")
    settings = tomllib.loads(Path("out/job.toml").read_text())["source"]["csv"]
    assert settings == {"decimal": ",", "encoding": "utf-16", "skip_rows": 1, "null_values": ["-", "?"]}
    assert command("run", "out/job.toml").exit_code == 0


def test_csv_options_are_refused_for_a_database():
    with pytest.raises(UsageError, match="takes no CSV settings"):
        read_table(location_of("rows.duckdb", "rows", {"decimal": ","}))


@pytest.mark.slow
def test_a_column_that_is_all_integers_on_some_nights_only_becomes_text(project, caplog):
    for night, (key, amount) in enumerate([("151", "5"), ("007", "5.5"), ("8 ", "6")]):
        project.source[:1].with_columns(customer_id=pl.lit(key), amount=pl.lit(amount)).write_csv(
            project.folder / "night.csv"
        )
        project.run(str(night), source={"path": "night.csv", "keep": ["amount"]})
    assert project.sql("SELECT customer_id, amount FROM predictions ORDER BY partition_id") == [
        ("151", "5"),
        ("007", "5.5"),
        ("8", "6"),
    ]
    assert "changes from BIGINT to VARCHAR" in caplog.text
    project.run(
        "2", source={"path": "night.csv"}, labels={"path": "outcomes.parquet", "label": "outcome", "timeless": True}
    )
    assert "No label joins" in caplog.text


def test_labels_with_a_decimal_comma_name_their_class(project):
    (project.folder / "rows.csv").write_text("customer_id;a;b;y\n1;0,9;0,1;1,0\n2;0,2;0,8;2,0\n")
    rows = {"path": "rows.csv", "csv": {"delimiter": ";", "decimal": ","}}
    members = {"columns": [["a", "b"]], "classes": [1, 2]}
    (project.folder / "others.csv").write_text("a;b;y\n0,7;0,3;1,0\n0,4;0,6;2,0\n")
    calibration = rows | {"path": "others.csv", "label": "y"}
    project.run(model=None, members=members, source=rows, calibration=calibration, labels=rows | {"label": "y"})
    assert project.sql(
        "SELECT DISTINCT labelled, accuracy FROM coverage WHERE class IS NULL AND slice_column IS NULL"
    ) == [(2, 1)]


def test_text_keys_beside_numbered_labels_get_a_warning(project, caplog):
    project.source.with_columns(pl.col("customer_id").cast(pl.String).str.zfill(4)).write_csv(
        project.folder / "padded.csv"
    )
    project.run(source={"path": "padded.csv"}, labels={"path": "outcomes.parquet", "label": "outcome"})
    assert "007 does not join 7" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("odd_key", [[], ["007"]])
def test_a_night_of_keys_saved_as_floats_has_the_same_customers_and_joins_its_labels(project, odd_key):
    rows = project.source[:20]
    for night, ending in [("1", ""), ("2", ".0")]:
        keys = [*odd_key, *(f"{key}{ending}" for key in rows["customer_id"][len(odd_key) :])]
        rows.with_columns(customer_id=pl.Series(keys)).write_csv("night.csv")
        labels = {"path": "night.csv", "label": "outcome", "timeless": True}
        project.run(night, source={"path": "night.csv"}, labels=labels)
    stored = project.sql("SELECT count(DISTINCT customer_id), any_value(typeof(customer_id)) FROM predictions")
    assert stored == [(20, "VARCHAR" if odd_key else "BIGINT")]
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(20,), (20,)]


def test_labels_keep_the_spelling_of_a_text_key_in_parquet(project):
    rows = project.source[:2].with_columns(customer_id=pl.Series(["250.0", "250.1"]))
    project.write_source(rows)
    rows.write_csv("labels.csv")
    project.run(labels={"path": "labels.csv", "label": "outcome"})
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(2,)]


def test_calibration_rows_are_recognised_by_a_key_saved_as_floats(project):
    project.write_source(project.holdout[:30])
    project.holdout.cast({"customer_id": float}).write_csv("holdout.csv", null_value="NA")
    project.run(calibration={"path": "holdout.csv"})
    assert project.sql("SELECT count(*) FROM calibration_rows") == [(30,)]


def test_the_latest_label_is_found_among_marks_and_decimal_commas(project):
    project.write_source(project.source[:1].with_columns(customer_id=1))
    save("Outcomes\ncustomer_id;outcome;at\n1,0;leaves;NA\n1,0;stays;10,5\n1,0;pauses;9,5\n", "labels.csv")
    project.run(labels={"path": "labels.csv", "label": "outcome", "latest_by": "at"})
    assert project.sql("SELECT DISTINCT class FROM coverage WHERE class IS NOT NULL AND labelled > 0") == [("stays",)]


def train_on(labels, *options):
    save("Title\nid;x;y\n" + "".join(f"{row}.0;{row % 7};{label}\n" for row, label in enumerate(labels)))
    return command("train", "rows.csv", "--label", "y", "--key", "id", "--trees", 2, "-o", "out", "--json", *options)


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["0", "1", "NA"], [], [0, 1]),
        (["TRUE", "FALSE", "NA"], [], [False, True]),
        (["no", "yes", "NA"], ["--null-values", "NA"], ["no", "yes"]),
        (["EU", "NA"], ["--null-values", ""], ["EU", "NA"]),
        (["caf\u00e9", "cafe\u0301", "tea", " tea "], [], ["caf\u00e9", "tea"]),
        (["a", "A"], [], ["A", "a"]),
    ],
)
def test_train_learns_the_classes_that_were_meant(labels, options, classes):
    assert json.loads(train_on(labels * 10, *options).stdout)["classes"] == classes
    assert pl.read_parquet("out/calibration.parquet")["id"].dtype == pl.Int64


@pytest.mark.parametrize(
    ("odd", "message"), [("NA", "line 23 of rows.csv, which may be a class or a missing label"), ("Yes", "Spell them")]
)
def test_train_makes_no_class_of_a_doubtful_label(odd, message):
    result = train_on(["no", "yes"] * 10 + [odd])
    assert (result.exit_code, message in result.stderr) == (3, True), result.stderr
