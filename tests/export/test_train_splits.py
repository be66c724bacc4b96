"""How `train` divides rows by group and by time."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from projects import answer, command

import batchcredal
from batchcredal.export.train.comparison import validation_of
from batchcredal.export.train.labelled_rows import Roles, read_labelled_rows
from batchcredal.export.train.split_columns import splitter_for
from batchcredal.job.locations import Location

KEY = ["--key", "customer_id", "--key", "month"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def snapshots(customers, months=(1, 2, 3, 4), seed=0):
    """A row for each customer and month. A customer's label stays the same, and the features hardly change."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(customers, 4))
    labels = np.where(traits[:, 0] + rng.normal(size=customers) > 0.7, "leaves", "stays")
    values = np.repeat(traits, len(months), axis=0)
    return pl.DataFrame(values + 0.02 * rng.normal(size=values.shape), schema=list("abcd")).with_columns(
        customer_id=np.repeat(np.arange(customers), len(months)),
        month=pl.Series(list(months) * customers),
        label=np.repeat(labels, len(months)),
    )


def read(table, file="rows.parquet", **roles):
    (table.write_csv if file.endswith("csv") else table.write_parquet)(file)
    return read_labelled_rows(Location(path=file), Roles("label", **roles))


def parts_of(table, file="rows.parquet", **roles):
    splitter = splitter_for(read(table, file, **roles))
    return [table[part] for part in splitter.split(np.arange(len(table)), [0.25, 0.15], np.random.default_rng(0))]


def are_disjoint(parts, column):
    return sum(part[column].n_unique() for part in parts) == pl.concat(parts)[column].n_unique()


@pytest.mark.parametrize(
    ("name", "times"),
    [
        ("at", [date(2027, 1, day) for day in range(1, 31)]),
        ("at", [f"2027-01-{day:02}" for day in range(1, 31)]),
        ("at", [20270100 + day for day in range(1, 31)]),
        ("month", list(range(30))),
        ("at", ["Jan", "Feb", "Mar"]),
        ("at", [1, 2, 3]),
    ],
)
def test_the_entity_is_told_from_the_snapshot_in_either_order(name, times):
    table = snapshots(24, times).rename({"month": name, "customer_id": "who"})
    for key in (["who", name], [name, "who"]):
        assert splitter_for(read(table, key=key)).group_columns == ["who"]


def test_accounts_are_split_by_their_owner_and_regions_are_no_entity(caplog):
    table = snapshots(90).with_columns(account_id="customer_id", customer_id=pl.col("customer_id") // 3)
    assert splitter_for(read(table, key=["account_id", "customer_id", "month"])).group_columns == ["customer_id"]
    assert splitter_for(read(snapshots(5, range(50)), key=["customer_id", "month"])).group_columns == []
    assert "Give --group COL or --time COL" in caplog.text


def test_groups_stay_whole_and_each_part_has_its_share_of_a_class():
    table = snapshots(400)
    parts = parts_of(table, group=["customer_id"])
    assert are_disjoint(parts, "customer_id")
    shares = [len(part.filter(label="leaves")) / len(table.filter(label="leaves")) for part in parts]
    assert shares == pytest.approx([0.6, 0.25, 0.15], abs=0.01)


def test_the_test_rows_have_one_row_of_each_customer_and_the_calibration_rows_all():
    snapshots(2000).write_parquet("rows.parquet")
    result = answer("train", "rows.parquet", "--label", "label", *KEY, "--trees", 2, "-o", "out")
    test, calibration = (pl.read_parquet(f"out/{name}.parquet") for name in ("test_rows", "calibration"))
    assert [len(part) / part["customer_id"].n_unique() for part in (test, calibration)] == [1, 4]
    assert (result["group"], result["unused_rows"], test["month"].n_unique()) == (["customer_id"], 3 * len(test), 4)


@pytest.mark.parametrize("file", ["rows.parquet", "rows.csv"])
@pytest.mark.parametrize(
    "months",
    [
        [8, 9, 10, 11],
        ["8", "9", "10", "11"],
        ["2026-9", "2026-10", "2026-11", "2027-1"],
        ["2026-W8", "2026-W9", "2026-W10", "2027-W1"],
    ],
)
def test_the_latest_rows_are_held_out(file, months):
    parts = parts_of(snapshots(10, months).sample(fraction=1, shuffle=True, seed=0), file, time="month")
    assert [set(part["month"]) for part in parts] == [set(months[:2]), {months[2]}, {months[3]}]


def test_with_a_group_and_a_time_held_out_rows_are_new_and_late_and_so_are_validation_rows():
    table = snapshots(300, range(10))
    rows = read(table, key=["customer_id", "month"], time="month")
    splitter = splitter_for(rows)
    rng = np.random.default_rng(0)
    training, calibration, test = splitter.split(np.arange(len(table)), [0.25, 0.15], rng)
    validation = validation_of(splitter, training, rng)
    parts = [table[part] for part in (validation.fitting, validation.measuring, calibration, test)]
    assert {*validation.fitting, *validation.measuring} <= set(training)
    assert are_disjoint(parts, "customer_id")
    assert all(parts[number]["month"].max() < parts[number + 1]["month"].min() for number in range(3))


def test_a_class_and_a_category_that_come_late_do_not_stop_the_first_run():
    is_last = pl.col("month") == 4
    snapshots(100).with_columns(
        label=pl.when(is_last, pl.col("customer_id") < 2).then(pl.lit("moves")).otherwise("label"),
        plan=pl.when(is_last, pl.col("customer_id") > 90).then(pl.lit("gold")),
    ).write_parquet("rows.parquet")
    options = ["--label", "label", "--time", "month", "--exclude", "customer_id", "--trees", 5, "-o", "out"]
    trained = command("train", "rows.parquet", *options)
    assert ("1 of the later rows are trained on" in trained.stderr, "month" in trained.stdout.split("\n")[0]) == (
        True,
        False,
    )
    assert command("run", "out/job.toml").exit_code == 0


@pytest.mark.slow
def test_coverage_on_new_customers_is_within_two_points_of_its_target():
    def coverage(seed, *options):
        new = snapshots(3000, seed=100 + seed)
        snapshots(4000, seed=seed).write_parquet("rows.parquet")
        command("train", "rows.parquet", "--label", "label", *KEY, "--trees", 100, "--force", "-o", "out", *options)
        sets = pl.DataFrame(batchcredal.Scorer.from_job("out/job.toml").score(new))["conformal_set"]
        covered = new.select("label", covered=pl.lit(sets).list.contains(pl.col("label")))
        return covered.group_by("label").mean().sort("label")["covered"].to_list()

    assert np.mean([coverage(seed) for seed in range(5)], axis=0) == pytest.approx([0.9, 0.9], abs=0.02)
    assert min(coverage(0, "--group", "customer_id", "--group", "month")) < 0.7  # which is a split by row


@pytest.mark.slow
def test_cross_validation_keeps_a_customer_in_one_fold():
    noise = pl.col("customer_id") % 2
    snapshots(60).with_columns(label=noise).write_parquet("rows.parquet")
    measured = answer("train", "rows.parquet", "--label", "label", *KEY, "--trees", 5, "--cross-validate")
    assert measured["cross_validation"]["measures"]["accuracy"] < 0.7
