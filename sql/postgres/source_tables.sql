-- The tables, views and foreign tables that a job's `table` may name.
SELECT
    pg_class.oid::bigint AS oid,
    nspname::text AS schema,
    relname::text AS name,
    pg_table_is_visible(pg_class.oid) AS is_on_path
FROM pg_catalog.pg_class JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname NOT IN ('pg_catalog', 'information_schema')
