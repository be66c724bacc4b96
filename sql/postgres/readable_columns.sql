-- The columns of a table that this role may select. A grant may cover only some of them.
SELECT attname::text AS name
FROM pg_catalog.pg_attribute
WHERE attrelid = '{table}'::oid AND attnum > 0 AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT')
ORDER BY attnum
