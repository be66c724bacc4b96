-- Whatever has one of these names in a schema, with its comment, its columns, and what the role may do to it.
SELECT
    relname::text,
    CASE WHEN relkind = 'r' THEN obj_description(pg_class.oid, 'pg_class') END,
    coalesce(names, ARRAY[]::text[]),
    coalesce(types, ARRAY[]::text[]),
    (
        SELECT bool_and(has_table_privilege(pg_class.oid, privilege))
        FROM unnest(ARRAY['SELECT', 'INSERT', 'DELETE']) AS privilege
    ),
    pg_has_role(relowner, 'USAGE')
FROM pg_class
JOIN pg_namespace ON pg_namespace.oid = relnamespace
CROSS JOIN LATERAL (
    SELECT
        array_agg(attname::text ORDER BY attnum) AS names,
        array_agg(format_type(atttypid, atttypmod) ORDER BY attnum) AS types
    FROM pg_attribute
    WHERE attrelid = pg_class.oid AND attnum > 0 AND NOT attisdropped
) AS columns
WHERE nspname = {schema} AND relname IN ({names})
