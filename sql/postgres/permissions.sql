-- What the role may do in the database, and in a schema. The last two are NULL if there is no such schema.
SELECT
    pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean,
    has_database_privilege(current_database(), 'TEMPORARY'),
    has_database_privilege(current_database(), 'CREATE'),
    (SELECT has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = {schema}),
    (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = {schema})
