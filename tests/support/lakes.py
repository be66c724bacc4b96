"""Delta, Iceberg and PostgreSQL tables for tests, behind one interface.

Neither deltalake nor pyiceberg writes deletes that leave a data file in place, so those are written here by hand, as
the two formats' specifications describe them.
"""

import json
import struct
import uuid
import zlib
from pathlib import Path
from urllib.parse import unquote

import polars as pl
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from adbc_driver_postgresql import dbapi
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import EqualTo
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
)
from pyiceberg.transforms import IdentityTransform

NO_PATH = {"path": None}  # takes the usual job's path out


def _arrow(rows):
    """polars would hand over its text as views, which pyiceberg refuses."""
    return rows.to_arrow() if isinstance(rows, pl.DataFrame) else rows


class Delta:
    """Tables in a folder. `delete` writes deletion vectors, and removes no file."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, rows, partition_by=None, **properties):
        properties = {"delta.enableDeletionVectors": "true"} | properties
        is_new = not (self.folder / name).exists()
        options = {"partition_by": partition_by, "configuration": properties} if is_new else {}
        write_deltalake(self.folder / name, _arrow(rows), mode="append", **options)
        return {"path": name}

    def replace(self, name, rows, column, value):
        write_deltalake(self.folder / name, _arrow(rows), mode="overwrite", predicate=f"{column} = '{value}'")

    def version(self, name):
        return str(DeltaTable(self.folder / name).version())

    def files(self, name):
        return [Path(uri) for uri in DeltaTable(self.folder / name).file_uris()]

    def delete(self, name, column, values):
        """Each file may be deleted from once."""
        folder = self.folder / name
        log = folder / "_delta_log"
        lines = [json.loads(line) for file in sorted(log.glob("*.json")) for line in file.read_text().splitlines()]
        current = set(self.files(name))
        actions = []
        for add in (line["add"] for line in lines if "add" in line):
            file = folder / unquote(add["path"])
            if file in current and (positions := _positions(file, column, values)):
                actions.append({"remove": {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}})
                actions.append({"add": add | {"deletionVector": _deletion_vector(folder, positions)}})
        commit = log / f"{int(self.version(name)) + 1:020}.json"
        commit.write_text("".join(json.dumps(action) + "\n" for action in actions))


def _deletion_vector(folder, positions):
    """Write a file with one 64-bit roaring bitmap of positions below 2^16, and return its descriptor."""
    magic, without_runs, header_bytes = 1681511377, 12346, 16
    bitmap = struct.pack("<IQI", magic, 1, 0)
    bitmap += struct.pack(f"<IIHHI{len(positions)}H", without_runs, 1, 0, len(positions) - 1, header_bytes, *positions)
    file = folder / f"deletion_vector_{uuid.uuid4()}.bin"
    file.write_bytes(b"\x01" + struct.pack(">I", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    place = {"storageType": "p", "pathOrInlineDv": file.as_uri(), "offset": 1}
    return place | {"sizeInBytes": len(bitmap), "cardinality": len(positions)}


def _positions(file, column, values):
    own = pq.ParquetFile(file).read([column])[0]
    return pc.indices_nonzero(pc.is_in(own, pa.array(values, own.type))).to_pylist()


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


class Iceberg:
    """Tables in a SQLite catalog named "lake". `delete` writes position deletes, and removes no file."""

    def __init__(self, folder, monkeypatch, warehouse=None, **properties):
        uri = f"sqlite:///{folder}/catalog.db"
        monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", uri)
        self.folder = folder
        self.catalog = SqlCatalog("lake", uri=uri, warehouse=warehouse or str(folder / "iceberg"), **properties)
        self.catalog.create_namespace_if_not_exists("ml")

    def table(self, name):
        return self.catalog.load_table(f"ml.{name}")

    def write(self, name, rows, partition_by=None, transform=None):
        rows = _arrow(rows)
        if not self.catalog.table_exists(f"ml.{name}"):
            table = self.catalog.create_table(f"ml.{name}", rows.schema)
            if partition_by:
                with table.update_spec() as spec:
                    spec.add_field(partition_by, transform or IdentityTransform())
        self.table(name).append(rows)
        return NO_PATH | {"iceberg": f"lake.ml.{name}"}

    def replace(self, name, rows, column, value):
        self.table(name).overwrite(_arrow(rows), EqualTo(column, value))

    def version(self, name):
        return str(self.table(name).current_snapshot().snapshot_id)

    def files(self, name):
        return [Path(task.file.file_path) for task in self.table(name).scan().plan_files()]

    def delete(self, name, column, values, content=DataFileContent.POSITION_DELETES):
        table = self.table(name)
        deletes = []
        for data in (task.file for task in table.scan().plan_files()):
            if positions := _positions(data.file_path, column, values):
                file = self.folder / f"deletes-{uuid.uuid4()}.parquet"
                pq.write_table(pa.table({"file_path": [data.file_path] * len(positions), "pos": positions}), file)
                facts = {"record_count": len(positions), "file_size_in_bytes": file.stat().st_size}
                place = {"file_path": str(file), "file_format": FileFormat.PARQUET, "partition": data.partition}
                deletes.append(DataFile.from_args(content=content, **facts, **place))
                deletes[-1].spec_id = data.spec_id
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as commit:
            commit._manifests = lambda: [_delete_manifest(table, commit, deletes), *commit._existing_manifests()]


def _delete_manifest(table, commit, deletes):
    output = commit.new_manifest_output()
    with _DeleteManifestWriter(table.spec(), table.schema(), output, commit.snapshot_id, "null") as writer:
        for file in deletes:
            writer.add(
                ManifestEntry.from_args(
                    status=ManifestEntryStatus.ADDED, snapshot_id=commit.snapshot_id, data_file=file
                )
            )
    return writer.to_manifest_file()


class Postgres:
    """Tables in the database at a URI."""

    def __init__(self, uri):
        self.uri = uri

    def execute(self, script, values=None):
        with psycopg.connect(self.uri, autocommit=True) as connection:
            cursor = connection.execute(script, values)
            return cursor.fetchall() if cursor.description else None

    def write(self, name, rows, partition_by=None):
        with dbapi.connect(self.uri, autocommit=True) as connection, connection.cursor() as cursor:
            cursor.adbc_ingest(name, _arrow(rows), "create_append")
        return self.table(name)

    def table(self, name):
        return NO_PATH | {"database": self.uri, "table": name}

    def query(self, text):
        return NO_PATH | {"database": self.uri, "query": text}

    def replace(self, name, rows, column, value):
        self.execute(f"DELETE FROM {name} WHERE {column} = '{value}'")
        self.write(name, rows)

    def version(self, name):
        return None

    def delete(self, name, column, values):
        self.execute(f"DELETE FROM {name} WHERE {column} = ANY(%s)", [list(values)])
