CREATE OR REPLACE VIEW runs AS
SELECT
    * EXCLUDE (input_stamp),
    status = 'finished'
    AND pruned_at IS NULL
    AND run_id = max(run_id) FILTER (status = 'finished') OVER (PARTITION BY partition_id) AS is_current,
    coalesce(
        CASE
            WHEN regexp_matches(partition_id, '^\d\d\d\d-\d\d-\d\d') THEN TRY_CAST(partition_id AS TIMESTAMP)
            WHEN regexp_full_match(partition_id, '\d\d\d\d-\d\d') THEN try_strptime(partition_id, '%Y-%m')
            WHEN regexp_full_match(partition_id, '(19|20)\d\d\d\d\d\d') THEN try_strptime(partition_id, '%Y%m%d')
        END,
        started_at
    ) AS partition_time
FROM _runs;
