"""What `train` reads and writes. Its splits and its choice of a model have files of their own."""

import errno
import json
import tomllib
from datetime import date, timedelta
from pathlib import Path

import polars as pl
import pytest
from projects import CLASSES, FEATURES, answer, command, customers

import batchcredal
from batchcredal.export.train import folder


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers(400).write_parquet("customers.parquet")
    return tmp_path


def train(*arguments, data="customers.parquet"):
    return command("train", data, "--label", "outcome", "--trees", "10", "-o", "churn", *arguments)


def query(text):
    return answer("sql", "churn/job.toml", text)


def held_out():
    return pl.read_parquet("churn/test_rows.parquet"), pl.read_parquet("churn/calibration.parquet")


def add_columns(**columns):
    customers(400).with_columns(**columns).write_parquet("customers.parquet")


@pytest.mark.slow
def test_two_commands_lead_from_a_labelled_table_to_sql(here):
    trained = train("--key", "CUSTOMER_ID", "--exclude", "visits")
    assert 'Features: age, tenure_days, spend, my col, say "x", region\n' in trained.stdout
    assert "Next: batchcredal run churn/job.toml" in trained.stdout
    assert command("run", "churn/job.toml").exit_code == 0
    test, calibration = held_out()
    assert {row["customer_id"] for row in query("FROM predictions")} == set(test["customer_id"])
    assert (len(test), len(calibration)) == (pytest.approx(60, abs=4), pytest.approx(100, abs=4))
    assert query("SELECT rows_labelled, rows_in_calibration FROM evaluations") == [
        {"rows_labelled": len(test), "rows_in_calibration": 0}
    ]


@pytest.mark.slow
def test_calibration_and_test_rows_are_not_trained_on(here):
    noise = customers(400).with_columns(pl.col("outcome").shuffle(seed=0))
    noise.write_parquet("customers.parquet")
    result = json.loads(train("--key", "customer_id", "--json").stdout)
    assert (result["features"], result["classes"]) == ([*FEATURES, "region"], CLASSES)
    assert result["training_rows"] + result["calibration_rows"] + result["test_rows"] == 400
    command("run", "churn/job.toml")
    assert query("SELECT max(accuracy) AS accuracy FROM tuning")[0]["accuracy"] < 0.4  # a forest recalls its own rows
    assert query("SELECT coverage FROM coverage WHERE method = 'point' AND labelled > 50")[0]["coverage"] < 0.45


@pytest.mark.slow
def test_rows_without_a_label_are_scored_but_not_trained_on(project, here):
    project.execute(
        "CREATE TABLE t AS SELECT * REPLACE (if(customer_id > 300, NULL, outcome) AS outcome) FROM 'customers.parquet'",
        "wh.duckdb",
    )
    result = json.loads(
        train(
            "--table",
            "t",
            "--key",
            "customer_id",
            "--score",
            "wh.duckdb",
            "--score-table",
            "t",
            "--json",
            data="wh.duckdb",
        ).stdout
    )
    assert result["training_rows"] + result["calibration_rows"] + result["test_rows"] == 300
    assert "scored 400 rows" in command("run", "churn/job.toml").stdout


@pytest.mark.slow
def test_train_learns_from_categories_and_leaves_out_other_text(here):
    regions = pl.when(pl.col("outcome") != "stays").then("outcome")
    customers(400).select("outcome", region=regions, name=pl.format("n{}", "customer_id")).write_parquet(
        "customers.parquet"
    )
    assert "neither numbers nor categories: name" in train().stdout
    command("run", "churn/job.toml")
    assert query("SELECT min(accuracy) AS accuracy FROM tuning") == [{"accuracy": 1}]


def test_blank_text_is_no_class_and_no_category(here):
    table, is_blank = customers(400), pl.col("customer_id") % 9 == 0
    blanked = table.with_columns(
        pl.when(is_blank).then(pl.lit(" ")).otherwise(name).alias(name) for name in ("outcome", "region")
    )
    blanked.write_parquet("customers.parquet")
    assert json.loads(train("--key", "customer_id", "--json").stdout)["classes"] == CLASSES
    scorer = batchcredal.Scorer.from_job("churn/job.toml")
    assert scorer.score(blanked).equals(scorer.score(blanked.with_columns(pl.col("region").replace(" ", None))))


def test_training_again_needs_force(here):
    train()
    (here / "churn/job.toml").write_text("# edited")
    assert (train().exit_code, (here / "churn/job.toml").read_text()) == (2, "# edited")
    assert (train("--force").exit_code, (here / "churn/job.toml").read_text()) == (0, "# edited")


@pytest.mark.slow
def test_retraining_keeps_the_job_that_points_at_new_rows(here):
    pl.read_parquet("customers.parquet")[:7].write_parquet("tonight.parquet")
    train("--key", "customer_id", "--score", "tonight.parquet")
    job = here / "churn/job.toml"
    before = batchcredal.run_job(job)
    retrained = train("--key", "customer_id", "--force", "--seed", "1")
    assert ("is kept as it is" in retrained.stderr, "Warning" in retrained.stderr) == (True, False)
    after = batchcredal.run_job(job)
    assert (after.rows_scored, after.model_id != before.model_id) == (7, True)
    job.write_text(job.read_text().replace("calibration.parquet", "../tonight.parquet"))
    assert "does not use the new calibration rows" in train("--force").stderr


@pytest.mark.parametrize(
    ("arguments", "data", "code", "message"),
    [
        ([], "absent.parquet", 2, "There is no file at absent.parquet"),
        ([], "wh.duckdb", 2, "--table"),
        (["--key", "customer"], "customers.parquet", 3, 'Did you mean "customer_id"?'),
        (["--key", "outcome"], "customers.parquet", 2, "is the label"),
        (["--key", "region"], "customers.parquet", 3, "is not unique"),
        (["--key", "customer_id", "--key", "age"], "customers.parquet", 3, "is NULL in some rows"),
        (["--group", "outcome"], "customers.parquet", 2, "is the label"),
        (["--group", "customer"], "customers.parquet", 3, "which --group needs"),
        (["--group", "region"], "customers.parquet", 3, 'in 3 groups of "region" are too few'),
        (["--time", "region"], "customers.parquet", 3, 'holds "north", but --time needs'),
        (["--time", "age"], "customers.parquet", 3, "is empty in"),
        (["--members", "boosted"], "customers.parquet", 2, "are for forests"),
        (["--score", "absent.parquet"], "customers.parquet", 2, "Check the path of --score"),
        (["--score", "wh.duckdb"], "customers.parquet", 2, "--score-table"),
        (["--score", "churn/*.parquet"], "customers.parquet", 2, "would become part of"),
        (["--label", "spend"], "customers.parquet", 3, "distinct values"),
    ],
)
def test_train_refuses_and_writes_nothing(here, arguments, data, code, message):
    result = train(*arguments, data=data)
    assert message in result.stderr
    assert (result.exit_code, (here / "churn").exists()) == (code, False)


@pytest.mark.parametrize(
    ("data", "output"), [("calibration.parquet", "."), ("*.parquet", "."), (".", "churn"), ("**/*.parquet", "a/b")]
)
def test_train_never_writes_into_its_own_input(here, data, output):
    (here / "customers.parquet").rename("calibration.parquet")
    assert "would become part of" in train("-o", output, "--force", data=data).stderr
    assert [(file.name, len(pl.read_parquet(file))) for file in here.iterdir()] == [("calibration.parquet", 400)]
    assert train(data="*.parquet").exit_code == 0


def test_the_row_labels_of_pandas_are_no_feature(here):
    customers(400).to_pandas().sample(300, random_state=0).to_parquet("customers.parquet")
    assert json.loads(train("--key", "customer_id", "--json").stdout)["features"] == [*FEATURES, "region"]


@pytest.mark.slow
def test_a_made_key_numbers_the_rows_and_takes_no_columns_name(here):
    add_columns(Row_Number=pl.col("age"))
    train()
    assert command("run", "churn/job.toml").exit_code == 0
    test, _ = held_out()
    assert test["row_number_2"].to_list() == test["customer_id"].to_list()
    assert query("SELECT rows_labelled FROM evaluations") == [{"rows_labelled": len(test)}]


@pytest.mark.slow
def test_score_names_a_source_with_partitions_and_no_labels(here):
    Path("nights").mkdir()
    customers(400).drop("outcome")[:30].write_csv("nights/2027-01-01.csv")
    trained = train("--key", "customer_id", "--score", "nights/{partition}.csv")
    assert "Next: batchcredal run churn/job.toml --pending" in trained.stdout
    assert "labels" not in tomllib.loads(Path("churn/job.toml").read_text())
    assert "scored 30 rows" in command("run", "churn/job.toml", "--pending").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop("spend"), 'no column "spend"'),
        (lambda rows: rows.drop("customer_id"), 'no column "customer_id"'),
        (lambda rows: rows.with_columns(spend=date(2027, 1, 1)), "needs a number"),
    ],
)
def test_a_source_that_cannot_be_scored_is_refused_before_training(here, change, message):
    change(customers(400)).write_parquet("tonight.parquet")
    result = train("--key", "customer_id", "--score", "tonight.parquet")
    assert (result.exit_code, message in result.stderr, "Training" in result.stderr) == (3, True, False)


@pytest.mark.slow
def test_a_kept_job_is_checked_against_the_new_rows(here):
    train()
    assert 'now have the key "customer_id"' in train("--force", "--key", "customer_id").stderr
    job = here / "churn/job.toml"
    job.write_text(job.read_text().replace("test_rows.parquet", "../customers.parquet"))
    assert "It scores the training table" in train("--force").stderr


@pytest.mark.parametrize("step", ["export_model", "pq.write_table", "save_model"])
def test_a_full_disk_leaves_the_earlier_model_with_its_own_rows(here, monkeypatch, step):
    def contents():
        return {file: file.read_bytes() for file in Path("churn").rglob("*") if file.is_file()}

    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    train()
    before = contents()
    monkeypatch.setattr(f"{folder.__name__}.{step}", fail)
    assert train("--force", "--seed", "1").exit_code == 75
    assert contents() == before


@pytest.mark.slow
def test_an_interruption_after_the_model_is_saved_leaves_it_with_the_new_rows(here, monkeypatch):
    def save_and_stop(*arguments, save=folder.save_model):
        assert not list(Path("churn").glob("*.parquet")), "A kill at this point would leave the files mixed."
        save(*arguments)
        raise OSError(errno.EIO, "Input/output error")

    train("--seed", "1", "-o", "expected")
    train()
    monkeypatch.setattr(folder, "save_model", save_and_stop)
    assert train("--force", "--seed", "1").exit_code == 2
    for name in ("model/manifest.json", "calibration.parquet", "test_rows.parquet"):
        assert Path("churn", name).read_bytes() == Path("expected", name).read_bytes()


@pytest.mark.parametrize("model", [["--trees", "5"], pytest.param(["--members", "boosted"], marks=pytest.mark.slow)])
def test_a_new_category_is_scored_as_a_missing_one(here, model):
    command("train", "customers.parquet", "--label", "outcome", "-o", "churn", *model)
    scorer = batchcredal.Scorer.from_job("churn/job.toml")
    new, missing = (customers(400).with_columns(region=pl.lit(value, pl.String)) for value in ("east", None))
    assert scorer.score(new).equals(scorer.score(missing))


def test_sparse_codes_and_dates_are_left_out(here):
    days = pl.Series([date(2027, 1, 1) + timedelta(row % 9) for row in range(400)])
    sometimes = pl.when(pl.col("customer_id") % 10 == 0)
    add_columns(
        coupon=sometimes.then(pl.format("c{}", "customer_id")),
        plan=sometimes.then(pl.lit("gold")),
        joined=days,
        renewed=days.dt.strftime("%d.%m.%Y"),
    )
    printed = train("--key", "customer_id").stdout
    assert "region, plan\nLeft out, since they are neither numbers nor categories: coupon\n" in printed
    assert "dates or times: joined, renewed. To learn from one" in printed


@pytest.mark.parametrize(
    ("columns", "options", "warning"),
    [
        ({"serial": pl.col("customer_id") * 2}, [], 'The feature "serial" looks like an id'),
        ({"householdId": pl.col("customer_id") // 4}, [], "give --group householdId"),
        ({"shop_id": pl.col("customer_id") // 4}, ["--exclude", "shop_id"], "give --group shop_id"),
        ({"refund": pl.col("outcome").rank("dense") * 2.5}, [], 'The feature "refund" alone gives the label away'),
        ({"shop_id": pl.col("customer_id") // 4}, ["--group", "shop_id"], None),
        ({"paid": pl.col("customer_id") // 4}, [], None),
    ],
)
def test_suspect_columns_are_warned_of(here, columns, options, warning):
    add_columns(**columns)
    warnings = [line for line in train("--key", "customer_id", *options).stderr.splitlines() if "Warning" in line]
    assert [warning in line for line in warnings] == [True] * (warning is not None)
