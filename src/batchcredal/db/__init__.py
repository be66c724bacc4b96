"""Running DuckDB, and writing SQL for it."""
