"""Reading the tables that DuckDB cannot open: those of Delta, Iceberg, PostgreSQL and other ADBC drivers.

Their rows come as a stream that can be read only once. `reader` copies the columns and rows that a step needs to a
temporary Parquet file, which is then opened as any Parquet table is. Each kind of table implements `snapshot.Snapshot`.
"""
