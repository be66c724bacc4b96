import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import FEATURES

import batchcredal

FROM_DATABASE = {"path": None, "database": "wh.duckdb"}


@pytest.fixture(scope="module")
def expected(template, tmp_path_factory):
    project = template.copy_to(tmp_path_factory.mktemp("expected"))
    project.run()
    return project.predictions()


@pytest.mark.parametrize("path", ["by region", "by region/*/*.parquet", "**/0*.parquet"])
def test_a_hive_folder_or_glob_gives_the_files_result(project, expected, path):
    for (region,), rows in project.source.group_by("region"):
        (folder := project.folder / f"by region/region={region}").mkdir(parents=True)
        rows.drop("region").write_parquet(folder / "0.parquet")
    (project.folder / "by region/_SUCCESS").touch()
    project.run(source={"path": path, "keep": ["region"]})
    assert_frame_equal(project.predictions().drop("region"), expected)
    assert project.predictions()["region"].equals(project.source["region"])


@pytest.mark.parametrize(
    "location",
    [
        {"table": "Customers"},
        {"table": "sales.all of them"},
        {"query": "FROM customers WHERE region <> 'é;é' ORDER BY spend; -- any order"},
    ],
)
def test_a_duckdb_table_view_or_query_gives_the_files_result(project, expected, location):
    project.execute(
        """CREATE TABLE customers AS FROM 'customers.parquet'; CREATE SCHEMA sales;
        CREATE VIEW sales."all of them" AS FROM wh.main.customers""",
        "wh.duckdb",
    )
    project.run(source=FROM_DATABASE | location)
    assert_frame_equal(project.predictions(), expected)


def test_features_are_bound_by_name_in_any_order_case_and_numeric_type(project, expected):
    source = project.source.with_columns(pl.col("age").cast(pl.Decimal(9, 1)), pl.col("spend").cast(pl.Float32))
    project.write_source(source[source.columns[::-1]].rename({"visits": "VISITS", "customer_id": "Customer_ID"}))
    project.run()
    assert_frame_equal(project.predictions(), expected)


def test_an_integer_column_in_one_file_does_not_round_the_next_files_decimals(project):
    whole = project.source[:100].with_columns(pl.col(FEATURES).cast(pl.Int64))
    whole.write_parquet(project.folder / "part-1.parquet")
    project.source[100:].write_parquet(project.folder / "part-2.parquet")
    project.run(source={"path": "part-*.parquet"})
    rows = pl.concat([whole, project.source[100:]], how="vertical_relaxed")[FEATURES].to_numpy()
    stored = project.predictions()["probabilities"].list.to_array(4).to_numpy()
    assert stored == pytest.approx(project.forest.predict_proba(rows), abs=1e-6)


def test_a_file_that_lacks_a_feature_is_not_read_as_nulls(project):
    project.source[:100].write_parquet(project.folder / "part-1.parquet")
    project.source[100:].drop("spend").write_parquet(project.folder / "part-2.parquet")
    with pytest.raises(batchcredal.DataError, match=r'part-2\.parquet has no column "spend"'):
        project.run(source={"path": "part-*.parquet"})


def test_odd_characters_in_paths_are_only_text(template, tmp_path, expected):
    project = template.copy_to(tmp_path / "it's [1] age=5 {x}")
    shutil.copy(project.folder / "customers.parquet", project.folder / "c[1].parquet")
    project.source[:5].write_parquet(project.folder / "c1.parquet")
    project.run(source={"path": "c[1].parquet"})
    assert_frame_equal(project.predictions(), expected)


def test_folders_above_the_job_give_no_columns(template, tmp_path, expected):
    project = template.copy_to(tmp_path / "age=5")
    project.run()
    assert_frame_equal(project.predictions(), expected)
    (project.folder / "day=1").mkdir()
    shutil.copy(project.folder / "customers.parquet", project.folder / "day=1")
    with pytest.raises(batchcredal.UsageError, match='would replace the column "age"'):
        project.run(source={"path": "day=1"})


def test_without_a_key_rows_are_numbered_in_order(project):
    project.run(source={"key": None, "keep": ["customer_id"]}, runtime={"chunk_rows": 64})
    numbered = project.sql("SELECT row_number, customer_id FROM predictions ORDER BY 1")
    assert numbered == list(enumerate(project.source["customer_id"], 1))


def test_keys_and_kept_columns_come_back_exactly(project):
    columns = {
        "big": "customer_id + 9007199254740992",
        "huge": "customer_id::HUGEINT - 170141183460469231731687303715884105727",
        "uuid": "md5(customer_id::VARCHAR)::UUID",
        "moment": "to_timestamp(customer_id + 0.5)",
        "nanos": "make_timestamp_ns(customer_id)",
        "money": "(customer_id / 8)::DECIMAL(30, 3)",
        "holey": "CASE WHEN customer_id % 2 = 0 THEN customer_id + 9007199254740993 END",
        "span": "to_months(customer_id::INTEGER) - INTERVAL 3 MICROSECONDS",
        "nested": "{'ids': [uuid], 'text': 'it''s, [x]'}",
        "pair": "[spend, NULL]::DOUBLE[2]",
        "bytes": "encode(region)",
        "select; --": "region",
    }
    made = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
    project.execute(f"CREATE TABLE customers AS SELECT *, {made} FROM 'customers.parquet'", "wh.duckdb")
    names = list(columns)
    source = FROM_DATABASE | {"table": "customers", "key": names[:6], "keep": [*names[6:], "spend"]}
    project.run(source=source, output={"database": "wh.duckdb"})
    shown = ", ".join(f'"{name}"::VARCHAR, typeof("{name}")' for name in [*names, "spend"])
    stored, original = (
        project.sql(f"SELECT {shown} FROM {table} ORDER BY big", "wh.duckdb") for table in ("predictions", "customers")
    )
    assert stored == original


def test_each_partition_is_selected_and_shown_with_its_own_labels(project):
    nights = "FROM 'customers.parquet' NATURAL JOIN 'outcomes.parquet', (VALUES ('mon'), ('t''ue')) n(day)"
    project.execute(f"CREATE TABLE nights AS {nights} WHERE day = 'mon' OR customer_id <= 900", "wh.duckdb")
    source = FROM_DATABASE | {"query": "FROM nights WHERE day = $partition"}
    labels = {"database": "wh.duckdb", "table": "nights", "label": "outcome", "partition_column": "day"}
    for partition in ("mon", "t'ue", "mon"):
        project.run(partition, source=source, labels=labels)
    assert project.sql("SELECT partition_id, run_id, count(*) FROM predictions GROUP BY ALL ORDER BY 1") == [
        ("mon", 3, 300),
        ("t'ue", 2, 100),
    ]
    assert project.sql("SELECT DISTINCT partition_id, labelled FROM coverage WHERE class IS NULL ORDER BY 1") == [
        ("mon", 300),
        ("t'ue", 100),
    ]


def test_labels_must_say_to_which_partition_they_belong(project):
    labels = {"path": "outcomes.parquet", "label": "outcome"}
    with pytest.raises(batchcredal.UsageError, match="partition_column"):
        project.run("mon", labels=labels)
    project.run("mon", labels=labels | {"timeless": True})
    assert project.sql("SELECT max(labelled) FROM coverage") == [(300,)]


@pytest.mark.parametrize(
    ("partition", "error"),
    [("*", batchcredal.TryLaterError), ("../x", batchcredal.UsageError), (None, batchcredal.UsageError)],
)
def test_a_partition_is_neither_a_glob_nor_a_way_out(project, partition, error):
    with pytest.raises(error):
        project.run(partition, source={"path": "{partition}.parquet"})
