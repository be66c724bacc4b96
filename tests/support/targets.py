"""Targets for the tests to deliver to, each read by another client than the one that writes it."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from batchcredal.job.destinations import Deliver

USUAL_TABLES = Deliver(delta="lake").delivered
# In a target, these are as they were when the partition was last delivered.
_OF_THE_STORE_ALONE = {"pruned_at", "vertices_pruned_at"}


class Target:
    def contents(self, tables=USUAL_TABLES):
        return {table: _comparable(self.rows(table)) for table in tables}

    def assert_mirrors(self, project, tables=USUAL_TABLES):
        """Every value of every row is the store's, and only the columns that move with other partitions are missing."""
        with project.connect() as store:
            for table in tables:
                moving = () if table in ("partitions", "runs", "predictions") else ("is_latest", "partition_time")
                condition = "run_id IN (SELECT run_id FROM partitions)" if table == "adapt_history" else "true"
                stored = store.sql(f"FROM {table} WHERE {condition}").to_arrow_table().to_pylist()
                assert _comparable(self.rows(table)) == _comparable(stored, moving), table

    def counts(self, table="predictions"):
        """The rows of each partition and run."""
        runs = [(row["partition_id"], row["run_id"]) for row in self.rows(table)]
        return {run: runs.count(run) for run in set(runs)}


class PostgresSchema(Target):
    def __init__(self, uri, schema="churn"):
        self.uri = uri
        self.schema = schema
        self.settings = {"database": uri, "schema": schema}

    def sql(self, query, *values):
        with psycopg.connect(self.uri, autocommit=True) as connection:
            connection.execute("SELECT set_config('search_path', quote_ident(%s), false)", [self.schema])
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description else None

    def rows(self, table):
        with psycopg.connect(self.uri, row_factory=psycopg.rows.dict_row) as connection:
            query = psycopg.sql.SQL("SELECT * FROM {}").format(psycopg.sql.Identifier(self.schema, table))
            return connection.execute(query, binary=True).fetchall()

    def meaning(self, table, column):
        query = (
            "SELECT col_description(attrelid, attnum) FROM pg_attribute WHERE attrelid = %s::regclass AND attname = %s"
        )
        return self.sql(query, table, column)[0][0]

    def version(self):
        """Changes whenever the receipts are written."""
        return self.sql("SELECT sum(xmin::text::bigint) FROM _batchcredal_receipts")

    def drop(self, table):
        self.sql(f"DROP TABLE {table}")

    def create_foreign(self, table):
        self.sql(f"CREATE SCHEMA IF NOT EXISTS {self.schema}; CREATE TABLE {table} AS SELECT 1 AS mine")


class DeltaFolder(Target):
    def __init__(self, folder):
        self.folder = str(folder)
        self.settings = {"delta": self.folder}

    def table(self, name):
        options = {"allow_http": "true"} if self.folder.startswith("s3:") else None
        return DeltaTable(f"{self.folder}/{name}", storage_options=options)

    def rows(self, table):
        return self.table(table).to_pyarrow_dataset().to_table(use_threads=False).to_pylist()

    def meaning(self, table, column):
        return next(field.metadata["comment"] for field in self.table(table).schema().fields if field.name == column)

    def version(self):
        return self.table("_batchcredal_receipts").version()

    def drop(self, table):
        shutil.rmtree(Path(self.folder) / table)

    def create_foreign(self, table):
        write_deltalake(f"{self.folder}/{table}", pa.table({"mine": [1]}))


def _comparable(rows, left_out=()):
    def plain(name, value):
        if isinstance(value, datetime) and value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)
        return (
            json.dumps(json.loads(value) if isinstance(value, str) else value, sort_keys=True)
            if name in ("settings", "versions")
            else value
        )

    unwanted = _OF_THE_STORE_ALONE.union(left_out)
    return sorted(
        repr(sorted((name, plain(name, value)) for name, value in row.items() if name not in unwanted)) for row in rows
    )
