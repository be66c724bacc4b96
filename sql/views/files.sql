-- Runs of a directory store whose files have the same columns.
SELECT {columns}
FROM read_parquet(
    flatten(list_transform([{runs}], lambda _run: list_transform(range(_run[2]), lambda _number:
        coalesce(getvariable('batchcredal_directory'), {root}) || '/' || _run[1] || _number || '.parquet'
    ))),
    hive_partitioning = true,
    hive_types = {{{partition_type}'run_id': 'INTEGER'}}
) AS _files
