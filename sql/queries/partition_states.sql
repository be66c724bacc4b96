-- For each partition, its latest finished run, and what tells whether its other rows have changed. A running attempt
-- does not count until it ends, and pruning is no change.
WITH attempts AS (
    SELECT
        partition_id,
        max(run_id) FILTER (status = 'finished') AS run_id,
        md5(string_agg(concat_ws(' ', run_id, status, partition_time), ',' ORDER BY run_id)) AS attempts_checksum
    FROM _runs
    WHERE status <> 'running'
    GROUP BY partition_id
),
fired AS (
    SELECT run_id, md5(string_agg(alert::VARCHAR, ',' ORDER BY alert::VARCHAR)) AS alerts_checksum
    FROM alert_history AS alert
    GROUP BY run_id
)
SELECT
    attempts.partition_id,
    run_id,
    model_id,
    calibration_id,
    coalesce(rows_read, 0) AS rows_read,
    coalesce(withdrawn_at, finished_at) AS published_at,
    withdrawn_at IS NOT NULL AS is_withdrawn,
    pruned_at IS NOT NULL AS is_pruned,
    evaluated_at,
    alerts_checksum,
    attempts_checksum
FROM attempts
LEFT JOIN _runs USING (run_id)
LEFT JOIN _evaluations USING (run_id)
LEFT JOIN fired USING (run_id)
ORDER BY partition_time, run_id, attempts.partition_id;
