-- Runs of a directory store whose files have the same columns. Text is far quicker to bind than a long list.
SELECT {columns}
FROM read_parquet(
    flatten(list_transform(
        list_zip(string_split({prefixes}, ' '), string_split({counts}, ' ')::INTEGER[]),
        lambda _run: list_transform(range(_run[2]), lambda _number:
            coalesce(getvariable('batchcredal_directory'), {root}) || '/' || _run[1] || _number || '.parquet'
        )
    )),
    hive_partitioning = true,
    hive_types = {{{partition_type}'run_id': 'INTEGER'}}
) AS _files
