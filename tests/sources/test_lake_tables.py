"""What is particular to reading Delta and Iceberg tables: their logs, their schemas, S3 and their failures."""

import os
import socket
from datetime import UTC, datetime

import lakes
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3_proxy
import s3_server
from projects import command
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import BucketTransform, DayTransform, HourTransform, MonthTransform
from pyiceberg.types import LongType

import batchcredal
from batchcredal.db.instance import start_duckdb
from batchcredal.job.locations import Location
from batchcredal.job.settings import Runtime
from batchcredal.sources.column_uses import EVERY_COLUMN, ColumnUses
from batchcredal.sources.open import reader_for
from batchcredal.sources.partition_column import OneOf
from batchcredal.sources.spooled import iceberg_pieces
from batchcredal.sources.spooled.iceberg import IcebergSnapshot
from batchcredal.sources.spooled.snapshot import Request

pytestmark = pytest.mark.slow

UNCALIBRATED = {"calibration": None, "credal": {"discard": 0.4}}


@pytest.fixture
def delta(tmp_path):
    return lakes.Delta(tmp_path)


@pytest.fixture
def iceberg(tmp_path, monkeypatch):
    return lakes.Iceberg(tmp_path, monkeypatch)


@pytest.fixture
def db():
    with start_duckdb(Runtime.model_validate({})) as started:
        yield started


def rows_of(reader, db, partition=None, uses=EVERY_COLUMN):
    with reader.open(db, partition, uses) as table:
        return table.relation.pl()


def test_a_run_keeps_to_the_version_that_it_stamped_and_copies_only_what_it_uses(tmp_path, delta, iceberg, db):
    for lake in (delta, iceberg):
        reader = reader_for(Location(**lake.write("t", pa.table({"id": [1, 2], "other": [3, 4]}))), tmp_path)
        stamp = reader.stamp(db, None)
        version = lake.version("t")
        lake.delete("t", "id", [1])
        with reader.open(db, None, ColumnUses(key=["ID"])) as table:
            assert (table.relation.fetchall(), table.version) == ([(1,), (2,)], version)
        assert len(rows_of(reader, db, uses=ColumnUses(key=["id"], most_rows=1))) == 1
        with start_duckdb(Runtime.model_validate({})) as later:
            assert not reader.stamp(later, None).proves(stamp.value)
            assert rows_of(reader, later).rows() == [(2, 4)]
        # The deleted row is still in its file, where a reader of files would find it.
        assert pq.read_table(lake.files("t")).num_rows == 2


def test_many_delta_files_come_in_the_same_order_each_time(tmp_path, delta):
    table = delta.write("t", pa.table({"id": range(200_000), "part": [row % 16 for row in range(200_000)]}), "part")
    orders = []
    for _ in range(4):
        with start_duckdb(Runtime.model_validate({})) as db:
            orders.append(rows_of(reader_for(Location(**table), tmp_path), db)["id"])
    assert all(order.equals(orders[0]) for order in orders)


def test_delta_columns_are_found_by_their_logical_names_and_an_empty_text_is_no_partition(tmp_path, delta, db, caplog):
    rows = pa.table({"my id": [1, 2, 3], "the.shop": ["a%20b/c", "", "d"]})
    table = delta.write("t", rows, "the.shop", **{"delta.columnMapping.mode": "name"})
    assert "my id" not in pq.read_schema(delta.files("t")[0]).names
    reader = reader_for(Location(**table, partition_column="the.shop"), tmp_path)
    assert sorted(reader.partitions(db)) == ["a%20b/c", "d"]
    assert "belong to no partition" in caplog.text
    assert rows_of(reader, db, "a%20b/c").rows() == [(1, "a%20b/c")]
    assert reader.stamp(db, "a%20b/c").value not in (None, reader.stamp(db, "d").value)


@pytest.mark.parametrize("transform", [DayTransform(), HourTransform(), MonthTransform(), BucketTransform(2)], ids=str)
def test_icebergs_hidden_partitions_give_the_days_of_a_time(tmp_path, iceberg, db, transform):
    times = [datetime(2027, 1, day, hour, tzinfo=UTC) for day, hour in [(1, 0), (1, 23), (2, 0)]]
    table = iceberg.write("t", pa.table({"id": [1, 2, 3], "seen": times}), "seen", transform)
    reader = reader_for(Location(**table, partition_column="seen"), tmp_path)
    if isinstance(transform, DayTransform | HourTransform):  # The manifests alone tell of the second day.
        next(file for file in iceberg.files("t") if "2027-01-02" in str(file)).unlink()
    assert sorted(reader.partitions(db)) == ["2027-01-01", "2027-01-02"]
    assert sorted(rows_of(reader, db, "2027-01-01")["id"]) == [1, 2]

    # Once several partitions have been asked about, their files are found in another way, which must agree.
    days = [f"2027-01-0{day}" for day in (1, 2, 3, 4)]
    stamps = [reader.stamp(db, day) for day in [*days, *days]]
    assert stamps[:4] == stamps[4:]
    iceberg.write("t", pa.table({"id": [4], "seen": times[1:2]}))
    with start_duckdb(Runtime.model_validate({})) as later:
        is_same = [reader.stamp(later, day) == stamp for day, stamp in zip(days[::-1], stamps[::-1], strict=False)]
    assert is_same == [True, True, True, False]


def test_iceberg_files_are_opened_one_at_a_time_and_follow_the_tables_schema(tmp_path, iceberg, db, monkeypatch):
    for number in range(4):
        table = iceberg.write("t", pa.table({"old": pa.array([number], pa.int32())}))
    with iceberg.table("t").update_schema() as schema:
        schema.rename_column("old", "new")
    snapshot = IcebergSnapshot(Location(**table), tmp_path, None)
    opened = []
    new_input = PyArrowFileIO.new_input
    monkeypatch.setattr(PyArrowFileIO, "new_input", lambda io, file: opened.append(file) or new_input(io, file))
    values = []
    for batch in snapshot.read(Request(("new",), frozenset(), None, None)).batches:
        values += batch["new"].to_pylist()
        assert sum(file.endswith(".parquet") for file in opened) == len(values)
    assert sorted(values) == [0, 1, 2, 3]


def test_a_large_iceberg_file_is_read_in_pieces_that_give_what_pyiceberg_gives(tmp_path, iceberg, monkeypatch):
    ids = range(30_000)
    columns = {
        "id": pa.array(ids, pa.int32()),
        "token": pa.array([row.to_bytes(16) for row in ids], pa.uuid()),
        "tags": [[str(row)] for row in ids],
        "week": [row % 3 for row in ids],
        "dropped": ids,
    }
    table = iceberg.write("t", pa.table(columns))
    iceberg.delete("t", "id", [0, 8190, 8193, 29_997])
    iceberg.delete("t", "id", [3, 8193])
    with iceberg.table("t").update_schema() as schema:
        schema.rename_column("tags", "notes").update_column("id", LongType()).delete_column("dropped")
    with iceberg.table("t").update_schema() as schema:
        schema.add_column("dropped", LongType())
    names = ("id", "token", "notes", "dropped")
    expected = iceberg.table("t").scan("week = 0", names).to_arrow().to_pylist()
    assert (len(expected), expected[0]["id"], expected[0]["dropped"]) == (9995, 6, None)

    monkeypatch.setattr(iceberg_pieces, "PIECE_BYTES", 1000)
    snapshot = IcebergSnapshot(Location(**table), tmp_path, None)
    batches = list(snapshot.read(Request(names, frozenset(), OneOf("week", (0,)), None)).batches)
    assert (len(batches), pa.Table.from_batches(batches).to_pylist()) == (4, expected)
    only_new = snapshot.read(Request(("dropped",), frozenset(), None, None)).batches
    assert sum(batch[0].null_count for batch in only_new) == 29_995


def test_a_table_that_cannot_be_read_says_why_with_the_right_exit_code(project, delta, iceberg, monkeypatch):
    def outcome(source):
        result = command("run", project.job(source=source, **UNCALIBRATED), "--partition", "north")
        assert "hunter2" not in result.output
        return f"{result.exit_code} {result.stderr}"

    by_region = {"partition_column": "region"}
    assert outcome({"path": "later"} | by_region).startswith("75 Error: There is no Delta table at")
    assert outcome(by_region).startswith("2 Error: partition_column is for Delta, Iceberg and database tables")
    table = delta.write("features", project.source)
    assert "partition_column takes dates, times, integers or text" in outcome(table | {"partition_column": "age"})
    assert 'holds integers, and the partition "north" is none' in outcome(table | {"partition_column": "customer_id"})
    assert 'Did you mean "region"' in outcome(table | {"partition_column": "regoin"})
    delta.files("features")[0].unlink()
    assert outcome(table).startswith("75 Error: Cannot read the Delta table features")
    (project.folder / "features/_delta_log" / f"{1:020}.json").write_text("not JSON")
    assert outcome(table).startswith("3 Error: Cannot open the Delta table")

    table = iceberg.write("features", project.source)
    assert "Give catalog.namespace.table" in outcome(table | {"iceberg": "features"})
    assert outcome(table | {"iceberg": "lake.ml.featurs"}).startswith(
        '2 Error: The Iceberg catalog "lake" has no table'
    )
    assert outcome(table | {"iceberg": "pond.ml.features"}).startswith('2 Error: pyiceberg knows no catalog "pond"')
    iceberg.delete("features", "customer_id", [801], DataFileContent.EQUALITY_DELETES)
    assert outcome(table).startswith("3 Error: Cannot read the Iceberg table lake.ml.features: it has equality deletes")
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", "mistyped://me:hunter2@")
    assert outcome(table).startswith("2 Error: Cannot load the Iceberg table")
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{project.folder}/other.db")
    assert outcome(table).startswith("2 Error: Cannot load the Iceberg table lake.ml.features: no such table")
    assert not (project.folder / "other.db").read_bytes()
    with socket.socket() as closed:  # It has a port, but does not listen on it.
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}")
        assert outcome(table).startswith("75 Error: Cannot load the Iceberg table")


def test_tables_on_s3_are_read_through_the_jobs_own_endpoint_and_never_written(project, s3, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    keys = {"access-key-id": s3_server.ACCESS_KEY, "secret-access-key": s3_server.SECRET_KEY}
    settings = {f"s3.{name}": value for name, value in (keys | {"endpoint": endpoint, "region": "us-east-1"}).items()}
    iceberg = lakes.Iceberg(project.folder, monkeypatch, f"{project.url}/iceberg", **settings)
    lakes.Delta(project.folder).write("features", project.source, "region")
    folder = project.folder / "features"
    files = {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    s3_server.upload(f"{project.url}/my #1", files)
    tables = [{"path": f"{project.url}/my #1"}, iceberg.write("features", project.source, "region")]

    with s3_proxy.in_front_of(endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        for table in tables:
            proxy.requests.clear()
            job = project.job(source=table | {"partition_column": "region"}, **UNCALIBRATED)
            assert batchcredal.run_job(job, "west").rows_scored == 100
            fetched = {str(request) for request in proxy.requests if ".parquet" in request.path}
            assert fetched and all("region=west" in request for request in fetched)
            assert {request.method for request in proxy.requests} == {"GET", "HEAD"}
            for reply, exit_code in [
                (s3_proxy.error(403, "AccessDenied"), 2),
                (s3_proxy.error(400, "RequestTimeout"), 75),
            ]:
                proxy.answer = lambda request, reply=reply: (
                    reply if ".parquet" in request.path else proxy.forward(request)
                )
                assert command("run", job, "--partition", "south").exit_code == exit_code
            proxy.answer = proxy.forward

        # A catalog's own settings for S3 take the place of the environment's.
        proxy.requests.clear()
        for name, value in settings.items():
            monkeypatch.setenv(f"PYICEBERG_CATALOG__LAKE__{name.upper().replace('.', '__').replace('-', '_')}", value)
        assert (batchcredal.run_job(job, "south").rows_scored, proxy.requests) == (100, [])
