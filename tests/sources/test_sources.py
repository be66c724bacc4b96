import shutil
from datetime import date, datetime

import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from projects import FEATURES, Project, command, customers
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.db.instance import start_duckdb
from batchcredal.job.settings import Runtime
from batchcredal.sources.keys import check_key

FROM_DATABASE = {"path": None, "database": "wh.duckdb"}


@pytest.fixture(scope="module")
def expected(template, tmp_path_factory):
    project = template.copy_to(tmp_path_factory.mktemp("expected"))
    project.run()
    return project.predictions()


@pytest.mark.slow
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
    project.run(source={"path": "day=1"})
    assert_frame_equal(project.predictions(), expected)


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


@pytest.mark.slow
def test_each_partition_is_selected_and_shown_with_its_own_labels(project):
    nights = "FROM 'customers.parquet' NATURAL JOIN 'outcomes.parquet', (VALUES ('mon'), ('t''ue')) n(day)"
    project.execute(f"CREATE TABLE nights AS {nights} WHERE day = 'mon' OR customer_id <= 900", "wh.duckdb")
    source = FROM_DATABASE | {"query": "FROM nights WHERE day = $partition"}
    labels = {"database": "wh.duckdb", "table": "nights", "label": "outcome", "partition_column": "day"}
    for partition in ("mon", "t'ue", "mon"):
        project.run(partition, force=True, source=source, labels=labels)
    assert project.sql("SELECT partition_id, run_id, count(*) FROM predictions GROUP BY ALL ORDER BY 1") == [
        ("mon", 3, 300),
        ("t'ue", 2, 100),
    ]
    assert project.sql(
        "SELECT DISTINCT partition_id, labelled FROM coverage WHERE class IS NULL AND slice_column IS NULL ORDER BY 1"
    ) == [("mon", 300), ("t'ue", 100)]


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


def test_columns_that_differ_only_in_case_are_never_taken_for_each_other(project):
    project.write_source(project.source.select(-pl.col("age").alias("AGE"), pl.all()))
    project.execute("CREATE TABLE t AS FROM 'holdout.parquet'", "wh.duckdb")
    for source in ({}, FROM_DATABASE | {"query": 'SELECT -age AS "AGE", * FROM t'}):
        with pytest.raises(batchcredal.DataError, match='"AGE", "age", which SQL cannot tell apart'):
            project.run(source=source)


@pytest.mark.slow
@pytest.mark.parametrize("path", ["f", "f/**", "f/**/*.parquet", "f/*/*.parquet"])
def test_unfinished_files_are_not_read_however_the_path_is_written(project, path):
    for folder in ("f/day=1", "f/_temporary/0", "f/_day=2", "f/.day=3"):
        (project.folder / folder).mkdir(parents=True)
        shutil.copy(project.folder / "customers.parquet", project.folder / folder)
    assert project.run(source={"path": path, "key": None}).rows_scored == 300
    assert project.run(source={"path": "f/_temporary/*/*", "key": None}).rows_scored == 300
    assert project.run("2", source={"path": "f/_day={partition}", "key": None}).rows_scored == 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mark", "kind"),
    [
        ("_delta_log/00000000000000000000.json", "a Delta table"),
        ("metadata/00001-9c12d441.metadata.json", "an Iceberg table"),
        ("metadata/v3.gz.metadata.json", "an Iceberg table"),
        (".hoodie/hoodie.properties", "a Hudi table"),
    ],
)
def test_no_file_of_a_lake_table_is_read_as_plain_parquet(project, monkeypatch, mark, kind):
    table = project.folder / "t"
    for file in (table / mark, table / "data/day=1/a.parquet"):
        file.parent.mkdir(parents=True)
        shutil.copy(project.folder / "holdout.parquet", file)
    (project.folder / "link").symlink_to(table / "data")
    (project.folder / "link.parquet").symlink_to(table / "data/day=1/a.parquet")
    whole = [] if "Delta" in kind else ["t"]  # The folder of a Delta table is read as that table.
    for path in (*whole, "t/data", "t/**/*.parquet", "t/data/day=1/a.parquet", "link", "link.parquet"):
        for section in ("source", "calibration"):
            with pytest.raises(batchcredal.DataError, match=f"/t is {kind}"):
                project.run(**{section: {"path": path}})
    monkeypatch.chdir(table / "data")
    assert kind in command("train", "day=1", "--label", "outcome", "-o", project.folder / "new").stderr


@pytest.mark.slow
def test_5000_small_files_of_several_types_are_scored_in_a_few_chunks(project, expected):
    (folder := project.folder / "many").mkdir()
    rows = pl.concat([project.source] * 17)[:5000].with_columns(customer_id=pl.int_range(5000)).to_arrow()
    for number in range(5000):
        row = rows.slice(number, 1)
        pq.write_table(row.drop_columns("region") if number % 2 else row, folder / f"{number}.parquet")
    project.store = "directory"
    project.run(source={"path": "many"})
    assert project.predictions()["credal_set"].equals(pl.concat([expected["credal_set"]] * 17)[:5000])
    assert len(list(project.folder.glob("scores/predictions/**/*.parquet"))) <= 3


@pytest.mark.slow
def test_many_small_parts_are_imported_within_the_default_memory_limit(project):
    notes = {f"note_{number}": pl.col("region") for number in range(12)}
    project.write_source(pl.concat([project.source] * 170).with_columns(**notes))
    project.run(source={"key": None, "keep": list(notes)}, runtime={"chunk_rows": 10, "threads": 2})
    assert project.sql("SELECT count(*), count(note_11) FROM predictions") == [(51_000, 51_000)]


def test_a_folder_named_metadata_makes_no_iceberg_table(project):
    (project.folder / "metadata").mkdir()
    (project.folder / "metadata/model.metadata.json").write_text("{}")
    assert project.run().rows_scored == 300


@pytest.mark.slow
@pytest.mark.parametrize("path", ["scores", "scores/predictions", "scores/predictions/**/*.parquet"])
def test_the_files_of_a_store_of_ours_are_not_read_as_plain_parquet(project, path):
    project.run(output={"directory": "scores"})
    with pytest.raises(batchcredal.DataError, match=r"part of a batchcredal store.*catalog\.duckdb"):
        project.run(source={"path": path})
    shutil.copy(project.folder / "customers.parquet", project.folder / "scores")
    assert project.run(source={"path": "scores/customers.parquet"}).rows_scored == 300


def test_folder_names_give_typed_columns_but_never_replace_a_files_own(project, expected):
    for rows, name in [
        (project.source[:100], "zip=007/n=1/day=2027-01-01"),
        (project.source[100:], "zip=a%2Fb/n=NULL/day=2027-01-02"),
    ]:
        (folder := project.folder / "f/store=10/age=0/region=x" / name).mkdir(parents=True)
        rows.write_parquet(folder / "0.parquet")
    kept = ["store", "zip", "n", "day", "region"]
    project.run("10", source={"path": "f/store={partition}", "keep": kept})
    assert_frame_equal(project.predictions().drop(*kept, "partition_id"), expected.drop("partition_id"))
    assert project.sql(
        "SELECT store, zip, n, day, region FROM predictions WHERE customer_id IN (801, 1100) ORDER BY day"
    ) == [("10", "007", 1, date(2027, 1, 1), "west"), ("10", "a/b", None, date(2027, 1, 2), "south")]


def test_a_key_is_not_rounded_to_suit_another_files_floats(project):
    project.source[:100].with_columns(pl.col("customer_id") + 2**53).write_parquet(project.folder / "part-1.parquet")
    project.source[100:].cast({"customer_id": pl.Float64}).write_parquet(project.folder / "part-2.parquet")
    with pytest.raises(batchcredal.DataError, match=r"is BIGINT in .*part-1.parquet, but other files make it DOUBLE"):
        project.run(source={"path": "part-*.parquet"})


@pytest.mark.parametrize("value", ["1::VARIANT", "row(1, 2)", "[union_value(a := 1)]"])
def test_a_kept_type_that_cannot_be_stored_is_refused(project, value):
    project.execute("CREATE TABLE t AS FROM 'customers.parquet'", "wh.duckdb")
    with pytest.raises(batchcredal.DataError, match="Cast it in a query"):
        project.run(source=FROM_DATABASE | {"query": f"SELECT *, {value} AS odd FROM t", "keep": ["odd"]})


def test_label_keys_of_another_type_join_only_their_own_row(project, caplog):
    keys = ["801", "0801", "803.0", "802.4", "guest"]
    pl.DataFrame({"customer_id": keys, "outcome": "stays", "day": datetime(2027, 1, 31)}).write_parquet(
        project.folder / "outcomes.parquet"
    )
    labels = {"path": "outcomes.parquet", "label": "outcome", "partition_column": "day"}
    project.run("2027-01-31", labels=labels)
    assert project.sql(
        "SELECT DISTINCT scored, labelled FROM coverage WHERE class IS NULL AND slice_column IS NULL"
    ) == [(300, 2)]
    assert "No label joins" not in caplog.text
    pl.DataFrame({"customer_id": ["guest"], "outcome": "stays"}).write_parquet(project.folder / "outcomes.parquet")
    project.run(labels={"path": "outcomes.parquet", "label": "outcome"})
    assert "No label joins" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("class_type", "label_type"),
    [(pl.String, pl.Float64), (pl.String, pl.Boolean), (pl.Int64, pl.String), (pl.Float64, pl.Int8)],
)
def test_labels_match_their_class_in_any_type_for_calibration_and_coverage_alike(tmp_path, class_type, label_type):
    table = customers(400).with_columns(outcome=(pl.col("outcome") == "stays").cast(pl.Int64))
    project = Project.create(
        tmp_path, table.cast({"outcome": class_type}), FEATURES, (200, 100), RandomForestClassifier(5, random_state=0)
    )
    labels, query = (
        {"path": "outcomes.parquet", "label": "outcome"},
        "SELECT * EXCLUDE (run_id) FROM coverage ORDER BY ALL",
    )
    project.run(labels=labels)
    before = project.table(query)
    table[200:300].cast({"outcome": label_type}).write_parquet(tmp_path / "holdout.parquet")
    table[300:].cast({"outcome": label_type}).write_parquet(tmp_path / "outcomes.parquet")
    project.run(labels=labels)
    assert_frame_equal(project.table(query), before)


@pytest.mark.slow
def test_the_key_of_a_large_duckdb_table_is_checked_within_the_memory_limit():
    with start_duckdb(Runtime(threads=1)) as db, db.connect() as connection:
        connection.execute("CREATE TABLE customers AS SELECT i * 7919 % 6000011 AS id FROM range(6000012) AS _(i)")
        with pytest.raises(batchcredal.DataError, match="2 rows have the value 0"):
            check_key(connection, connection.table("customers"), ["id"], "customers")
