CREATE OR REPLACE VIEW runs AS
SELECT
    * EXCLUDE (input_stamp, input_features, rows_automated, withdrawn_at, input_version),
    status = 'finished'
    AND pruned_at IS NULL
    AND run_id = max(run_id) FILTER (status = 'finished') OVER (PARTITION BY partition_id) AS is_current,
    CASE WHEN status = 'finished' THEN coalesce(rows_automated, 0) END AS rows_automated,
    input_version
FROM _runs;
