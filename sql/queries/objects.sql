-- The name and kind of each table and view in one schema of the current database.
SELECT lower(table_name), 'TABLE'
FROM duckdb_tables()
WHERE database_name = current_database() AND lower(schema_name) = lower($schema)
UNION ALL
SELECT lower(view_name), 'VIEW'
FROM duckdb_views()
WHERE database_name = current_database() AND lower(schema_name) = lower($schema);
